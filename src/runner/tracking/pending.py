"""The runs that MLflow does not have in full yet. Each has a marker file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from runner.project_dir import ProjectDir
from runner.redaction import without_password
from runner.store.files import write_atomically
from runner.store.folder import RunFolder
from runner.tracking.target import Target, absolute_uri


def _marker(folder: RunFolder) -> Path:
    return folder.project.state / "unsynced" / f"{folder.path.parent.name}_{folder.id}"


def mark(folder: RunFolder, target: Target) -> None:
    # From the project's root, so that a project can be moved.
    uri = target.display_uri.replace(f"sqlite:///{folder.project.root}/", "sqlite:///")
    write_atomically(_marker(folder), json.dumps(asdict(replace(target, uri=uri))))


def unmark(folder: RunFolder) -> None:
    _marker(folder).unlink(missing_ok=True)


def pending(project: ProjectDir) -> Iterator[tuple[RunFolder, Target]]:
    current = project.environ.get("MLFLOW_TRACKING_URI", "")
    for marker in sorted((project.state / "unsynced").glob("[0-9]*")):
        folder = RunFolder(project, project.outputs.joinpath(*marker.name.split("_", 1)))
        if not folder.journal.exists():
            marker.unlink(missing_ok=True)
            continue
        # Another command may just have uploaded it. One whose marker is damaged can still be named to `sync`.
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            stored = json.loads(marker.read_bytes())
            uri = current if without_password(current) == stored["uri"] else stored["uri"]
            yield folder, replace(Target(**stored), uri=absolute_uri(project, uri))
