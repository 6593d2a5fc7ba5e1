"""The files that a finished run has in MLflow."""

import os
from collections.abc import Callable
from pathlib import Path

from runner.spec.run import RunSpec
from runner.store.blobs import Blobs, hashes
from runner.store.folder import RunFolder
from runner.store.records import RunRecord
from runner.store.sessionlog import Conversation
from runner.tracking.destination import Files
from runner.tracking.summary import DESCRIPTION_FILE, TABLE, results_table

# File contents by hash, from which `rerun` rebuilds a run on another machine.
OBJECTS = "objects"
NOT_UPLOADED = ("mlflow.json", "run.json", DESCRIPTION_FILE)
TEAM_PAGES = ("board.md", "timeline.md")


def artifacts(
    folder: RunFolder, record: RunRecord, spec: RunSpec | None, read: Callable[[Path], Conversation], *, inputs: bool
) -> Files:
    logs = _files_under(folder.sessions)
    # The logs of what came from the cache lie with another run. A rescored run leaves them all with its source.
    for result in () if record.manifest.get("rescore_of") else record.all_results:
        paths = [folder.project.root / log for log in result.sessions.values()]
        # A loop names the log of its last round.
        logs |= {
            f"{result.unit}/{log.name}": log for log in paths if log.is_file() and str(log.parent).endswith(result.unit)
        }
    files: Files = {path.name: path for path in folder.path.glob("[!.]*.*") if path.name not in NOT_UPLOADED}
    for prefix, found in (
        ("config", _files_under(folder.path / ".hydra")),
        ("outputs", _files_under(folder.artifacts)),
        ("sessions", logs),
        ("team", {name: path for name, path in _files_under(folder.path / "team").items() if path.name in TEAM_PAGES}),
    ):
        files |= {f"{prefix}/{name}": path for name, path in found.items()}
    for name, log in logs.items():
        if log.stat().st_size:
            files[f"transcripts/{name.removesuffix('.jsonl')}.md"] = read(log).transcript()
    files["run.json"] = record.model_dump_json(indent=1)
    if record.sources:
        files["sources.txt"] = "".join(f"{source}\n" for source in record.sources)
    if spec:
        files[TABLE] = results_table(record)
        manifests = [*spec.agent_files, *(source.files for source in spec.sources if inputs)]
        blobs = Blobs(folder.project.state)
        folder.project.add_keys(spec.key_variables)
        stored = {f"{OBJECTS}/{name}": blobs.path(name) for manifest in manifests for name in hashes(manifest)}
        files |= {name: path for name, path in stored.items() if not folder.project.redact.secret_in(path)}
    return {name: source for name, source in files.items() if name not in record.withheld}


def _files_under(root: Path) -> dict[str, Path]:
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names]
    return {path.removeprefix(f"{root}/"): Path(path) for path in paths if os.path.isfile(path)}
