"""Which paths and variables of this machine a confined task gets."""

import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UserError
from runner.limits import FOLDER_FILES
from runner.project_dir import ProjectDir, is_dotenv
from runner.spec.agent import Sandbox
from runner.store.snapshots import IGNORED_NAMES, is_environment

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/etc/resolv.conf")
SYSTEM_SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private", "environment", "kubernetes")
HOME_SECRETS = """
.ssh .aws .azure .gnupg .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass .env .dsh .mlflow .databrickscfg
.config .cargo/credentials .cargo/credentials.toml .cache/huggingface/token .huggingface .local/share/keyrings
.bash_history .zsh_history .bashrc .zshrc .profile .bash_profile
""".split()  # noqa: SIM905
# ~/.local also holds application data, so only its tool folders are opened.
LOCAL_TOOLS = ("bin", "lib", "share/uv/python", "share/uv/tools", "share/pipx", "pipx")
PASSED_VARIABLES = """
PATH LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME SHELL VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION
LD_LIBRARY_PATH JAVA_HOME SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS
""".split()  # noqa: SIM905
PROXY_VARIABLES = [
    name for stem in ("HTTP", "HTTPS", "ALL", "NO") for name in (f"{stem}_PROXY", f"{stem.lower()}_proxy")
]


def host_variables(project: ProjectDir, names: Iterable[str]) -> dict[str, str]:
    return {name: project.environ[name] for name in names if project.environ.get(name)}


def command_variables(project: ProjectDir, sandbox: Sandbox) -> dict[str, str]:
    # A proxy address with a password in it is a credential, so config has to ask for it.
    proxies = {name: value for name, value in host_variables(project, PROXY_VARIABLES).items() if "@" not in value}
    variables = {**host_variables(project, PASSED_VARIABLES), **proxies, **host_variables(project, sandbox.env)}
    # Last, so that `python` exists even when the runner's environment is not activated.
    variables["PATH"] = os.pathsep.join([variables.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    return variables


@dataclass(frozen=True)
class Access:
    """The paths that a task may use. Landlock cannot deny, so a folder with private files is granted in parts."""

    read: list[Path]
    write: list[Path]
    # Folders whose names may be listed although not all in them may be read.
    listable: list[Path]

    @classmethod
    def of(cls, project: ProjectDir, sandbox: Sandbox, scratch: Path) -> Access:
        home = Path.home().resolve()
        private = [*project.private_paths(), scratch, *Path(tempfile.gettempdir()).resolve().glob("dsh-runner-*")]
        private += [(home / name).resolve() for name in HOME_SECRETS] + [Path("/etc", n) for n in SYSTEM_SECRETS]
        readable = [_resolve_existing(project, path, "read") for path in sandbox.read]
        writable = [_resolve_existing(project, path, "write") for path in sandbox.write]
        for path in writable:
            check_not_project_path(project, path, "sandbox.write")
        # A project under /usr/src is no system file, and neither is a home folder.
        system = _exclude(map(Path, SYSTEM), [*private, project.root, home])
        tools = _exclude(_tool_folders(home, project.root), [*private, project.root])
        read = [piece for path in readable for piece in _exclude([path], [*private, *_dotenv_files(path, private)])]
        write = _exclude(writable, private)
        resolver = Path("/etc/resolv.conf").resolve()
        return cls(_outermost([*system, resolver, *tools, *read]), write, [p for p in readable if p not in read])


def check_not_project_path(project: ProjectDir, path: Path, key: str) -> None:
    """Refuse write access to config, pipelines, skills and modules, which later run unconfined."""
    trusted = [project.root / name for name in ("conf", "pipelines", ".dsh", ".agents")]
    trusted += [*project.private_paths(), Path(sys.prefix).resolve(), Path(__file__).resolve().parent.parent]
    if Path.home().resolve().is_relative_to(path):
        raise UserError(f"{key}: {path} holds your home folder, with its credentials. Name a folder inside it.")
    if any(path.is_relative_to(each) or each.is_relative_to(path) for each in trusted):
        raise UserError(
            f"{key}: {path} holds or lies in the project's own config, code or records, which a confined task may not "
            "write. Name a folder of its own, such as workspace/, or use a git workspace."
        )


def _dotenv_files(top: Path, private: list[Path]) -> list[Path]:
    """Find `.env` files, nearest first. Stop at a limit: the rest is a data set, too slow to walk."""
    folders, found, names = [top], [], 0
    for folder in folders:
        with suppress(OSError):
            for entry in os.scandir(folder):
                names += 1
                if is_dotenv(entry.name):
                    found.append(Path(entry.path))
                elif entry.is_dir(follow_symlinks=False) and entry.name not in (*IGNORED_NAMES, "node_modules"):
                    path = Path(entry.path)
                    folders += [] if path in private or is_environment(path) else [path]
        if names > FOLDER_FILES:
            break
    return found


def _resolve_existing(project: ProjectDir, configured: str, key: str) -> Path:
    path = project.locate(configured)
    if not path.exists():
        raise UserError(f"sandbox.{key}: {configured} does not exist. Create it, or remove it from the list.")
    return path.resolve()


def _tool_folders(home: Path, project: Path) -> list[Path]:
    """Return the folders on PATH and their installations: virtual environments, conda, pyenv, nvm."""
    folders = [Path(sys.prefix), Path(sys.base_prefix), *(home / ".local" / name for name in LOCAL_TOOLS)]
    on_path = [Path(entry) for entry in os.environ.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)]
    for folder in (*on_path, Path(sys.executable).parent):
        folders.append(folder)
        if folder.name in ("bin", "shims", "condabin"):
            folders += [folder.parent, *_link_installations(folder / "python3")]
        if folder.name == "shims":  # pyenv's versions may be links to Pythons that were installed elsewhere
            folders += [each.resolve() for each in folder.parent.glob("versions/*") if each.is_symlink()]
    shared = (home / ".local", project, Path(tempfile.gettempdir()).resolve())
    return [f for f in folders if os.path.isdir(f) and not any(each.is_relative_to(f.resolve()) for each in shared)]


def _link_installations(program: Path) -> list[Path]:
    """Return the installations that a link points into, as a virtual environment's Python does."""
    if not os.path.islink(program):
        return []
    return [(program.parent / os.readlink(program)).parent.parent, Path(os.path.realpath(program)).parent.parent]


def _exclude(paths: Iterable[Path], private: list[Path]) -> list[Path]:
    """Return the paths to grant. A folder that holds a private path is replaced by its other contents."""
    granted: list[Path] = []
    for path in paths:
        real = Path(os.path.realpath(path))
        prefix = os.path.join(real, "")
        inside = [each for each in private if f"{each}/".startswith(prefix)]
        if real in inside or not os.path.exists(real):
            continue
        if inside:  # a link needs no grant of its own: what it points to is granted or it is not
            granted += _exclude([child for child in real.iterdir() if not child.is_symlink()], inside)
        else:  # bubblewrap needs the name too: /bin is a link to /usr/bin, and scripts say /bin/sh
            granted += dict.fromkeys([real, Path(os.path.abspath(path))])
    return granted


def _outermost(paths: list[Path]) -> list[Path]:
    granted = set(paths)
    return sorted(path for path in granted if granted.isdisjoint(path.parents))
