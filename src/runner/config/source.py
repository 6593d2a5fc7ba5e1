"""Shows a project to Hydra: its own files before the shipped ones, and `pipelines/` as the group `pipeline`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, ClassVar

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.interpolation import describe_error, protect_text
from runner.config.layout import group_names, location, option_file, option_names
from runner.errors import UserError, unknown
from runner.project_dir import ProjectDir
from runner.text import read_text
from runner.yamlfile import parse_yaml

# An option of every group, whose only key has this name. It shows what other files add to that group.
PLACEHOLDER = "_placeholder_"


def _is_placeholder(config_path: str) -> bool:
    return PurePath(config_path).stem == PLACEHOLDER


def is_plain(path: Path) -> bool:
    """Whether an option's file gives its group's node and nothing else."""
    content, text = load(path)
    return "defaults" not in content and "@package" not in text[:512]


def has_computed_defaults(project: ProjectDir) -> bool:
    """Whether any config file may work out its `defaults` from the names of other choices."""
    files = (path for root in project.roots for top in ("conf", "pipelines") for path in (root / top).rglob("*.y*ml"))
    candidates = (path for path in files if path.is_file() and re.search(rb"(?s)defaults.*\$|\0", path.read_bytes()))
    with suppress(UserError):  # a file that cannot be read may be anything
        return any("${" in str(load(path)[0].get("defaults")) for path in candidates)
    return True


def load(path: Path) -> tuple[dict[str, Any], str]:
    """Return the file's keys and values, and its text."""
    text = read_text(path)
    content = parse_yaml(text, path)
    if not isinstance(content, dict | None):
        wide_colon = " Write ': ' after a key, not '：'." if "：" in text else ""
        raise UserError(f"{path} must hold keys and values, such as `name: value`.{wide_colon}")
    return protect_text(content or {}), text


def _with_choices(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Turn a top-level key such as `model: glm` into a choice of that option, as on the command line."""
    chosen = {}
    for group, name in content.items():
        options = [option for root in ProjectSearchPath.roots for option in option_names(root, group)]
        if isinstance(name, str) and options:
            if name not in options:
                raise UserError(f"{path}: {group}: {unknown(group, name, set(options))}")
            chosen[group] = name
    defaults = content.get("defaults", ["_self_"])
    if not chosen or not isinstance(defaults, list):
        return content
    overrides = [{f"override /{group}": name} for group, name in chosen.items()]
    return {key: value for key, value in content.items() if key not in chosen} | {"defaults": [*defaults, *overrides]}


class ProjectSource(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "project"

    def load_config(self, config_path: str) -> ConfigResult:
        if _is_placeholder(config_path):
            return ConfigResult(self.provider, self.full_path(), OmegaConf.create({PLACEHOLDER: 1}), {"package": None})
        path = option_file(Path(self.path), config_path)
        assert path, "Hydra asks only for what is_config has confirmed"
        content, text = load(path)
        header = self._get_header_dict(text[:512])
        if path.relative_to(self.path).with_suffix("").parts[:2] in (("conf", "config"), ("conf", "experiment")):
            content, header = _with_choices(content, path), {**header, "package": header["package"] or "_global_"}
        try:
            config = OmegaConf.create(content)
        except OmegaConfBaseException as error:
            raise UserError(f"{path}: {describe_error(error)}") from error
        return ConfigResult(self.provider, self.full_path(), config, header)

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return location(Path(self.path), config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return _is_placeholder(config_path) or option_file(Path(self.path), config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        root = Path(self.path)
        groups = group_names(root, config_path)
        names = [] if results_filter == ObjectType.GROUP else option_names(root, config_path)
        return sorted({*names, *([] if results_filter == ObjectType.CONFIG else groups)})


class ProjectSearchPath(SearchPathPlugin):
    """Registered here and not under hydra_plugins, so that it never touches another Hydra app."""

    roots: ClassVar[list[Path]] = []

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for root in reversed(self.roots):
            search_path.prepend("dsh-runner", f"{ProjectSource.scheme()}://{root}")


@contextmanager
def project_search_path(project: ProjectDir) -> Iterator[None]:
    """Make a Hydra that is set up in this block search the project. Hydra is global, so threads take turns."""
    with project.export_dotenv():
        Plugins.instance().register(ProjectSource)
        Plugins.instance().register(ProjectSearchPath)
        # The caller may be a Hydra app itself, or one of Hydra's launchers.
        before = GlobalHydra.instance().hydra, ProjectSearchPath.roots
        GlobalHydra.instance().hydra, ProjectSearchPath.roots = None, project.roots
        try:
            yield
        finally:
            GlobalHydra.instance().hydra, ProjectSearchPath.roots = before
