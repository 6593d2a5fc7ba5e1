"""Brings MLflow up to date with a run folder. It can be repeated, or cut short, without duplicates."""

import math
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
from runner.tracking.destination import DESCRIPTION_TAG, Destination, OnProgress, RemoteRun, Values
from runner.tracking.embedded import SqliteDestination
from runner.tracking.metrics import run_metrics
from runner.tracking.target import Target
from runner.tracking.traces import Trace, trace_id

STATUSES = {"succeeded": "FINISHED", "failed": "FAILED", "interrupted": "KILLED", "waiting": "SCHEDULED"}
TRACES_PER_CALL = 20


class UploadState(BaseModel):
    """mlflow.json."""

    shown_uri: str
    experiment_id: str | None = None
    run_id: str | None = None
    params: dict[str, str] = {}
    metrics: list[str] = []
    traces: list[str] = []
    # Whether a trace may have gone up without being recorded above.
    unsure: bool = False
    status: str = "RUNNING"
    # The description that was last written. Format 1 did not record it.
    description: str | None = None
    # Whether the user has deleted it there.
    deleted: bool = False


def upload(folder: RunFolder, target: Target, progress: OnProgress) -> None:
    with locked(folder.path / ".upload.lock"):
        Upload(folder, target, _destination(target, progress), progress).run()


def _destination(target: Target, progress: OnProgress) -> Destination:
    """Choose the quickest way to reach the store."""
    if target.database and (embedded := SqliteDestination.at(target.database)):
        return embedded
    from runner.tracking.client import ClientDestination

    return ClientDestination(target.uri, progress)


class Upload:
    def __init__(self, folder: RunFolder, target: Target, store: Destination, progress: OnProgress) -> None:
        self._folder = folder
        self._target = target
        self._store = store
        self._progress = progress
        self._read = lru_cache(TRACES_PER_CALL)(Conversation.read)
        self._tried_before = folder.tracking.exists()
        self._state = UploadState(shown_uri=target.display_uri)
        self._remote: RemoteRun | None = None
        with suppress(FileNotFoundError, ValidationError):  # without it, the run is found by its tag
            stored = UploadState.model_validate_json(folder.tracking.read_bytes())
            # The store may be another one, or the same one moved, or a new one at the same place.
            remote = store.get_run(stored.run_id) if stored.run_id else None
            if remote and not (remote.is_deleted and target.even_if_deleted):
                self._state, self._remote = stored.model_copy(update={"deleted": remote.is_deleted}), remote

    @cached_property
    def _record(self) -> RunRecord:
        return self._folder.read()

    @cached_property
    def _spec(self) -> RunSpec | None:
        return self._folder.spec() if self._record.runs is None else None

    def _save_state(self) -> None:
        self._state.shown_uri = self._target.display_uri
        write_atomically(self._folder.tracking, self._state.model_dump_json())
        self._progress()

    def run(self) -> None:
        run_id, record = self._state.run_id or self._create(), self._record
        if self._state.deleted:
            self._save_state()
        elif record.is_open:
            self._log_values(run_id, {})
            results = self._folder.state.results.values()
            self._log_traces(run_id, [each for each in results if each.status == "succeeded" and not each.unscored])
            self._set_status(run_id, "RUNNING")
        else:
            self._folder.add_tracking(record)
            self._log_values(run_id, run_metrics(record))
            self._log_traces(run_id, list(self._folder.state.results.values()))
            self._delete_superseded(run_id)
            files = artifacts(self._folder, record, self._spec, self._read, inputs=self._target.log_inputs)
            self._store.log_files(run_id, files)
            self._set_status(run_id, STATUSES.get(record.status, "KILLED"))
        if not record.is_open and self._folder.refresh(record):
            pending.unmark(self._folder)

    def _create(self) -> str:
        record, state = self._record, self._state
        tags = summary.tags(record)
        if parent := self._folder.parent:
            with locked(parent.path / ".upload.lock"):
                sweep = Upload(parent, self._target, self._store, self._progress)
                tags["mlflow.parentRunId"] = sweep._state.run_id or sweep._create()
            if sweep._state.deleted:
                state.deleted = True
                return ""
            state.experiment_id = sweep._state.experiment_id
        else:
            default = (record.project or record.pipeline) + (" (scripted)" if record.scripted else "")
            state.experiment_id = self._store.experiment(self._target.experiment or default)
        assert state.experiment_id
        if self._tried_before and (found := self._store.find_run(state.experiment_id, summary.RUN_TAG, record.id)):
            (state.run_id, state.params), state.unsure = found, True
        else:
            write_atomically(self._folder.tracking, state.model_dump_json())  # a later try will look for it first
            state.run_id = self._store.create_run(state.experiment_id, record.name, int(record.created * 1000), tags)
        self._save_state()
        return state.run_id

    def _log_values(self, run_id: str, metrics: dict[str, float]) -> None:
        if not metrics and self._state.params:
            return
        params, logged = summary.params(self._record, self._spec), self._state.params
        new = {name: value for name, value in params.items() if name not in logged}
        # MLflow's params cannot change, and a resume's overrides can.
        changed = {f"resumed.{name}"[:250]: value for name, value in params.items() if logged.get(name, value) != value}
        tags = {**summary.tags(self._record), **changed, **self._description()} if metrics else {}
        # MLflow cannot delete a metric, so one that a resume has left without a value becomes NaN.
        gone = dict.fromkeys(self._state.metrics if metrics else (), math.nan)
        self._store.log_values(run_id, Values(new, tags, gone | metrics, int((self._record.ended or 0) * 1000)))
        self._state.params, self._state.metrics = logged | new, list(metrics) or self._state.metrics
        self._save_state()

    def _description(self) -> dict[str, str]:
        """Return the description tag, if it changes. The runner's text is replaced, and the user's is kept."""
        ours, there = summary.description(self._record), self._remote.description if self._remote else ""
        written = summary.generated_part(there) if self._state.description is None else self._state.description
        text = ours if not there else there.replace(written, ours, 1) if written else there
        self._state.description = ours if ours in text else ""
        return {DESCRIPTION_TAG: text} if text != there and len(text) <= summary.MAX_TAG_CHARS else {}

    def _delete_superseded(self, run_id: str) -> None:
        """Delete the traces of results that a resume has replaced, or has scored since."""
        assert self._state.experiment_id
        current = {trace_id(run_id, result) for result in self._folder.state.results.values()}
        if superseded := [each for each in self._state.traces if each not in current]:
            self._store.delete_traces(self._state.experiment_id, superseded)
            self._state.traces = [each for each in self._state.traces if each in current]
            self._save_state()

    def _log_traces(self, run_id: str, results: list[Result]) -> None:
        state = self._state
        assert state.experiment_id
        uploaded, is_retry = set(state.traces), state.unsure
        results = [r for r in results if r.status != "waiting" and trace_id(run_id, r) not in uploaded]
        for start in range(0, len(results), TRACES_PER_CALL):
            if not state.unsure:
                state.unsure = True
                self._save_state()
            batch = results[start : start + TRACES_PER_CALL]
            traces = [Trace(self._record, run_id, result, self._conversations(result)) for result in batch]
            self._store.log_traces(state.experiment_id, traces, is_retry=is_retry)
            state.traces += [trace.id for trace in traces]
            self._progress()
        if results:
            state.unsure = False
            self._save_state()

    def _conversations(self, result: Result) -> dict[str, Conversation]:
        """Read the conversations that this run had for a result, by role. What came from the cache has none here."""
        logs = {role: self._folder.project.root / log for role, log in result.sessions.items()}
        own = {role: log for role, log in logs.items() if log.is_relative_to(self._folder.sessions)}
        return {role: self._read(log) for role, log in own.items() if log.is_file() and log.stat().st_size}

    def _set_status(self, run_id: str, status: str) -> None:
        if status != "RUNNING" or self._state.status != status:
            end = None if status == "RUNNING" else int((self._record.ended or 0) * 1000)
            self._store.set_status(run_id, status, end)
            self._state.status = status
            self._save_state()
