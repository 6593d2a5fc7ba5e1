"""Brings MLflow up to date with a run folder. It can be repeated, or cut short, without duplicates."""

from contextlib import suppress
from functools import cached_property, lru_cache

from pydantic import BaseModel, ValidationError

from runner.spec.run import RunSpec
from runner.store.files import locked, write_atomically
from runner.store.folder import RunFolder
from runner.store.records import Result, RunRecord
from runner.store.sessionlog import Conversation
from runner.tracking import pending, summary
from runner.tracking.artifacts import artifacts
from runner.tracking.destination import NOTE, Destination, Progress, RemoteRun, Values
from runner.tracking.embedded import Embedded
from runner.tracking.target import Target
from runner.tracking.traces import Trace, trace_id

STATUSES = {"succeeded": "FINISHED", "failed": "FAILED", "interrupted": "KILLED", "waiting": "SCHEDULED"}
TRACES_PER_CALL = 20


class Uploaded(BaseModel):
    """mlflow.json."""

    shown_uri: str
    experiment_id: str | None = None
    run_id: str | None = None
    params: dict[str, str] = {}
    traces: list[str] = []
    # Whether a trace may have gone up without being noted above.
    unsure: bool = False
    status: str = "RUNNING"
    # The description that was last written. Format 1 did not note it.
    description: str | None = None
    # Whether the user has deleted it there.
    deleted: bool = False


def upload(folder: RunFolder, target: Target, progress: Progress) -> None:
    with locked(folder.path / ".upload.lock"):
        Upload(folder, target, _destination(target, progress), progress).run()


def _destination(target: Target, progress: Progress) -> Destination:
    """Choose the quickest way to reach the store."""
    if target.database and (embedded := Embedded.at(target.database)):
        return embedded
    from runner.tracking.client import Client

    return Client(target.uri, progress)


class Upload:
    def __init__(self, folder: RunFolder, target: Target, store: Destination, progress: Progress) -> None:
        self._folder = folder
        self._target = target
        self._store = store
        self._progress = progress
        self._read = lru_cache(TRACES_PER_CALL)(Conversation.read)
        self._tried_before = folder.tracking.exists()
        self._done = Uploaded(shown_uri=target.shown)
        self._remote: RemoteRun | None = None
        with suppress(FileNotFoundError, ValidationError):  # without it, the run is found by its tag
            stored = Uploaded.model_validate_json(folder.tracking.read_bytes())
            # The store may be another one, or the same one moved, or a new one at the same place.
            remote = store.get_run(stored.run_id) if stored.run_id else None
            if remote and not (remote.is_deleted and target.even_if_deleted):
                self._done, self._remote = stored.model_copy(update={"deleted": remote.is_deleted}), remote

    @cached_property
    def _record(self) -> RunRecord:
        return self._folder.read()

    @cached_property
    def _spec(self) -> RunSpec | None:
        return self._folder.spec() if self._record.runs is None else None

    def _note(self) -> None:
        self._done.shown_uri = self._target.shown
        write_atomically(self._folder.tracking, self._done.model_dump_json())
        self._progress()

    def run(self) -> None:
        run_id, record = self._done.run_id or self._create(), self._record
        if self._done.deleted:
            self._note()
        elif record.is_open:
            self._log_values(run_id, {})
            results = self._folder.state.results.values()
            self._log_traces(run_id, [each for each in results if each.status == "succeeded" and not each.unscored])
            self._set_status(run_id, "RUNNING")
        else:
            self._folder.add_tracking(record)
            self._log_values(run_id, summary.metrics(record))
            self._log_traces(run_id, list(self._folder.state.results.values()))
            self._delete_superseded(run_id)
            files = artifacts(self._folder, record, self._spec, self._read, inputs=self._target.log_inputs)
            self._store.log_files(run_id, files)
            self._set_status(run_id, STATUSES.get(record.status, "KILLED"))
        if not record.is_open and self._folder.refresh(record):
            pending.unmark(self._folder)

    def _create(self) -> str:
        record, done = self._record, self._done
        tags = summary.tags(record)
        if parent := self._folder.parent:
            with locked(parent.path / ".upload.lock"):
                sweep = Upload(parent, self._target, self._store, self._progress)
                tags["mlflow.parentRunId"] = sweep._done.run_id or sweep._create()
            if sweep._done.deleted:
                done.deleted = True
                return ""
            done.experiment_id = sweep._done.experiment_id
        else:
            default = (record.project or record.pipeline) + (" (scripted)" if record.scripted else "")
            done.experiment_id = self._store.experiment(self._target.experiment or default)
        assert done.experiment_id
        if self._tried_before and (found := self._store.find_run(done.experiment_id, summary.RUN_TAG, record.id)):
            (done.run_id, done.params), done.unsure = found, True
        else:
            write_atomically(self._folder.tracking, done.model_dump_json())  # a later try will look for it first
            done.run_id = self._store.create_run(done.experiment_id, record.name, int(record.created * 1000), tags)
        self._note()
        return done.run_id

    def _log_values(self, run_id: str, metrics: dict[str, float]) -> None:
        if not metrics and self._done.params:
            return
        params, logged = summary.params(self._record, self._spec), self._done.params
        new = {name: value for name, value in params.items() if name not in logged}
        # MLflow's params cannot change, and a resume's overrides can.
        changed = {f"resumed.{name}"[:250]: value for name, value in params.items() if logged.get(name, value) != value}
        tags = {**summary.tags(self._record), **changed, **self._description()} if metrics else {}
        self._store.log_values(run_id, Values(new, tags, metrics, int((self._record.ended or 0) * 1000)))
        if new or NOTE in tags:
            logged.update(new)
            self._note()

    def _description(self) -> dict[str, str]:
        """Only what the runner wrote is replaced. What the user wrote, beside it or in its place, stays."""
        ours, there = summary.description(self._record), self._remote.description if self._remote else ""
        written = summary.generated_part(there) if self._done.description is None else self._done.description
        text = ours if not there else there.replace(written, ours, 1) if written else there
        self._done.description = ours if ours in text else ""
        return {NOTE: text} if text != there and len(text) <= summary.MAX_TAG_CHARS else {}

    def _delete_superseded(self, run_id: str) -> None:
        """The traces of results that a resume has replaced, or has scored since."""
        assert self._done.experiment_id
        current = {trace_id(run_id, result) for result in self._folder.state.results.values()}
        if superseded := [each for each in self._done.traces if each not in current]:
            self._store.delete_traces(self._done.experiment_id, superseded)
            self._done.traces = [each for each in self._done.traces if each in current]
            self._note()

    def _log_traces(self, run_id: str, results: list[Result]) -> None:
        done = self._done
        assert done.experiment_id
        noted, again = set(done.traces), done.unsure
        results = [r for r in results if r.status != "waiting" and trace_id(run_id, r) not in noted]
        for start in range(0, len(results), TRACES_PER_CALL):
            if not done.unsure:
                done.unsure = True
                self._note()
            batch = results[start : start + TRACES_PER_CALL]
            traces = [Trace(self._record, run_id, result, self._conversations(result)) for result in batch]
            self._store.log_traces(done.experiment_id, traces, again=again)
            done.traces += [trace.id for trace in traces]
            self._progress()
        if results:
            done.unsure = False
            self._note()

    def _conversations(self, result: Result) -> dict[str, Conversation]:
        """A cache hit made no calls. Its tag names the run that did."""
        logs = {} if result.cached else {role: self._folder.project.root / log for role, log in result.sessions.items()}
        return {role: self._read(log) for role, log in logs.items() if log.is_file() and log.stat().st_size}

    def _set_status(self, run_id: str, status: str) -> None:
        if status != "RUNNING" or self._done.status != status:
            end = None if status == "RUNNING" else int((self._record.ended or 0) * 1000)
            self._store.set_status(run_id, status, end)
            self._done.status = status
            self._note()
