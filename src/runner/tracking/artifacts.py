"""The files that a finished run has in MLflow."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient

from runner.spec.run import RunSpec
from runner.store.blobs import Blobs, hashes
from runner.store.folder import RunFolder
from runner.store.records import RunRecord
from runner.store.sessionlog import Conversation
from runner.tracking.summary import DESCRIPTION, TABLE, results_table

# File contents by hash, from which `rerun` rebuilds a run on another machine.
OBJECTS = "objects"
NOT_UPLOADED = ("mlflow.json", "run.json", DESCRIPTION)
TEAM_NOTES = ("board.md", "timeline.md")


def log_artifacts(
    client: MlflowClient,
    run_id: str,
    folder: RunFolder,
    record: RunRecord,
    spec: RunSpec | None,
    *,
    inputs: bool,
    progress: Callable[[], None],
) -> None:
    generated = {"run.json": record.model_dump_json(indent=1)}
    files = {path.name: path for path in folder.path.glob("[!.]*.*") if path.name not in NOT_UPLOADED}
    for prefix, root in (
        ("config", folder.path / ".hydra"),
        ("outputs", folder.artifacts),
        ("sessions", folder.sessions),
    ):
        files |= {f"{prefix}/{path.relative_to(root)}": path for path in root.rglob("*") if path.is_file()}
    team_notes = (path for name in TEAM_NOTES for path in (folder.path / "team").rglob(name) if path.is_file())
    files |= {str(path.relative_to(folder.path)): path for path in team_notes}
    for result in (result for task in record.tasks.values() for result in task.results if result.cached):
        logs = [folder.project.root / log for log in result.sessions.values()]
        files |= {f"sessions/{result.unit}/{log.name}": log for log in logs if log.is_file()}
    for name, path in files.items():
        if name.startswith("sessions/") and path.stat().st_size:
            generated[f"transcripts/{name.removeprefix('sessions/').removesuffix('.jsonl')}.md"] = Conversation.read(
                path
            ).transcript()
    if record.sources:
        generated["sources.txt"] = "".join(f"{source}\n" for source in record.sources)
    if spec:
        generated[TABLE] = results_table(record)
        manifests = [*spec.agent_files, *(source.files for source in spec.sources if inputs)]
        blobs = Blobs(folder.project.state)
        files |= {f"{OBJECTS}/{name}": blobs.path(name) for manifest in manifests for name in hashes(manifest)}
    with TemporaryDirectory() as staging:
        for number, (name, text) in enumerate(generated.items()):
            files[name] = Path(staging, str(number), Path(name).name)
            files[name].parent.mkdir()
            files[name].write_text(text, encoding="utf-8", errors="replace")
        for name, path in files.items():
            client.log_artifact(run_id, str(path), name.rpartition("/")[0] or None)
            progress()
