"""A user's project: a folder whose files add to the shipped ones and shadow them."""

import io
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from runner.errors import UserError
from runner.redaction import Redactor
from runner.text import read_text

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the defaults inside the package; a checkout has them at its top.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped/conf").is_dir() else _PACKAGE.parent.parent
RECORDS = ("outputs", "sessions", "mlartifacts", "mlflow.db", "mlflow.db-wal", "mlflow.db-shm", "mlflow.db-journal")

# A process has one environment, and threads may work on projects with different `.env` files.
_environment_lock = threading.RLock()
_exported: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class ProjectDir:
    root: Path
    redact: Redactor
    # The process's variables with the project's `.env`, as they were when it was opened.
    environ: dict[str, str] = field(default_factory=dict)
    _dotenv: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, root: Path | str = ".") -> ProjectDir:
        """Open the folder and load its `.env`. Variables that are already set win."""
        folder = Path(root).resolve()
        if not folder.is_dir():
            raise UserError(f"the project folder {folder} does not exist.")
        declared = _read_dotenv(folder / ".env")
        with _environment_lock:
            _export(declared)
            environ = dict(os.environ)
        redact = Redactor(environ)
        redact.add_variables(declared)  # those that were already set too
        return cls(folder, redact, environ, declared)

    @contextmanager
    def export_dotenv(self) -> Iterator[None]:
        """Put this project's `.env` in `os.environ`, for libraries that read it inside the block."""
        with _environment_lock:
            _export(self._dotenv)
            yield

    def add_keys(self, variables: Iterable[str]) -> None:
        """Treat the values of these variables as secrets, whatever they are called."""
        for name in variables:
            self.redact.add_key(name, self.environ.get(name, ""))

    @property
    def roots(self) -> list[Path]:
        return list(dict.fromkeys([self.root, SHIPPED]))

    @property
    def outputs(self) -> Path:
        return self.root / "outputs"

    @property
    def sessions(self) -> Path:
        return self.root / "sessions"

    @property
    def state(self) -> Path:
        """The folder of what runs share: file contents, the cache and the list of pending uploads."""
        return self.outputs / ".store"

    def private_paths(self) -> list[Path]:
        """Return the paths of secrets and records, which no task is given."""
        secrets = [path for path in self.root.glob(".env*") if is_dotenv(path.name)]
        return [path.resolve() for path in (self.root / ".env", *secrets, *(self.root / name for name in RECORDS))]

    def locate(self, path: str) -> Path:
        """Resolve a path from config. Shipped pipelines keep their sample data under `pipelines/`."""
        own = self.root / os.path.expanduser(path)
        if not own.exists() and path.startswith("pipelines/") and (SHIPPED / path).exists():
            return SHIPPED / path
        return own

    def display_path(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)


def _export(declared: dict[str, str]) -> None:
    """Replace the last `.env`'s variables: a notebook reopens projects, and must see an edited file."""
    for name, value in list(_exported.items()):
        if os.environ.get(name) != value or declared.get(name) != value:
            del _exported[name]
            if os.environ.get(name) == value:
                del os.environ[name]
    _exported.update({name: value for name, value in declared.items() if not os.environ.get(name)})
    os.environ.update(_exported)


def is_dotenv(name: str) -> bool:
    return name == ".env" or (name.startswith(".env.") and not name.endswith(("example", "sample", "template")))


def _read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    text = read_text(path)
    for line in parse_stream(io.StringIO(text)):
        if line.error or (line.key and (line.value is None or not re.fullmatch(r"[\w.-]+", line.key, re.ASCII))):
            blank = len(line.original.string) - len(line.original.string.lstrip("\n"))
            raise UserError(f".env, line {line.original.line + blank}: write it as NAME=value, with plain quotes.")
    values = dotenv_values(stream=io.StringIO(text))
    # As UTF-8 whatever the locale, which in a container may be ASCII.
    return {name: os.fsdecode(value.encode(errors="surrogateescape")) for name, value in values.items() if value}
