"""Brings MLflow up to date with a run folder. It can be repeated, or cut short, without duplicates."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

from pydantic import BaseModel, ValidationError

from runner.spec.base import digest
from runner.store.files import locked, write_atomically
from runner.store.records import Result, RunRecord, with_parts
from runner.store.sessionlog import Conversation
from runner.tracking import names, pending, summary
from runner.tracking.artifacts import artifacts
from runner.tracking.charges import Charge
from runner.tracking.destination import DESCRIPTION_TAG, NAME_TAG, Destination, OnProgress, RemoteRun, Values
from runner.tracking.embedded import SqliteDestination
from runner.tracking.file_upload import FileUpload, OnLeft
from runner.tracking.links import sweep_views
from runner.tracking.metrics import run_metrics
from runner.tracking.problems import MAX_FAILURES, Problems
from runner.tracking.run_reader import RunReader
from runner.tracking.target import Target
from runner.tracking.traces import Trace, Work, trace_id

STATUSES = {"succeeded": "FINISHED", "failed": "FAILED", "interrupted": "KILLED", "waiting": "SCHEDULED"}
STATUSES |= {"skipped": "FINISHED"}


class Layout(BaseModel):
    # Whether the names of a sweep's runs start with the swept key, and whether its charts group them by arm.
    keys_first: bool
    by_arm: bool


class UploadState(BaseModel):
    """mlflow.json."""

    shown_uri: str
    experiment_id: str | None = None
    run_id: str | None = None
    metrics: list[str] = []
    # A digest of the metrics last logged. A server that keeps its runs in files would append them a second time.
    metrics_digest: str | None = None
    traces: list[str] = []
    # Whether the server was too old for traces when it was last tried.
    no_traces: bool = False
    # Whether a trace may have gone up without being recorded above.
    unsure: bool = False
    status: str = "RUNNING"
    # The description that was last written. Format 1 did not record it.
    description: str | None = None
    # Whether the user has deleted it there.
    deleted: bool = False
    # For a sweep: the name that it was last given, and how its runs are shown.
    name: str | None = None
    layout: Layout | None = None
    # While the run is being replaced: first whether its successor may exist, then the id of the one to delete.
    is_replacing: bool = False
    replaced: str | None = None


def upload(reader: RunReader, target: Target, progress: OnProgress, on_left: OnLeft) -> Upload:
    """Upload all but a server's large files, which the result can send."""
    with locked(reader.folder.path / ".upload.lock"):
        started = Upload(reader, target, _destination(target, progress), progress, on_left)
        started.run()
        return started


def _destination(target: Target, progress: OnProgress) -> Destination:
    """Choose the quickest way to reach the store."""
    if target.database and (embedded := SqliteDestination.at(target.database)):
        return embedded
    from runner.tracking.client import ClientDestination

    return ClientDestination(target.uri, progress)


class Upload:
    def __init__(
        self,
        reader: RunReader,
        target: Target,
        store: Destination,
        progress: OnProgress,
        on_left: OnLeft = lambda _: None,
    ) -> None:
        self._reader = reader
        self._folder = folder = reader.folder
        self._target = target
        self._store = store
        self._progress = progress
        self._on_left = on_left
        self._files: FileUpload | None = None
        self.problems = Problems(lambda: store.get_run(self._state.run_id or ""))
        self._read = cache(
            lambda log: Conversation.read(log).shortened()
        )  # for its trace, and again for its transcript
        self._own_logs = f"{folder.sessions.relative_to(folder.project.root)}/"
        self._tried_before = folder.tracking.exists()
        self._state = UploadState(shown_uri=target.display_uri)
        self._remote = RemoteRun(False, {}, {})
        with suppress(FileNotFoundError, ValidationError):  # without it, the run is found by its tag
            stored = UploadState.model_validate_json(folder.tracking.read_bytes())
            # The store may be another one, or the same one moved, or a new one at the same place.
            remote = store.get_run(stored.run_id) if stored.run_id else None
            if remote and not (remote.is_deleted and target.even_if_deleted):
                self._state, self._remote = stored.model_copy(update={"deleted": remote.is_deleted}), remote

    @cached_property
    def record(self) -> RunRecord:
        return self._reader.read()

    @cached_property
    def _parts(self) -> Mapping[str, Result]:
        return self._reader.parts(self.record)

    @cached_property
    def _params(self) -> dict[str, str]:
        return summary.params(self.record, self._reader.spec)

    @property
    def _experiment(self) -> str:
        assert self._state.experiment_id
        return self._state.experiment_id

    def _save_state(self) -> None:
        self._state.shown_uri = self._target.display_uri
        write_atomically(self._folder.tracking, self._state.model_dump_json())
        self._progress()

    def run(self) -> None:
        run_id, record = self._state.run_id or self._create(), self.record
        if self._state.deleted:
            self._delete_replaced()
            self._save_state()
        elif record.is_open:
            run_id = self._with_true_params(run_id)
            self._log_values(run_id, {})
            self._log_traces(run_id, self._reader.take_finished())
            self._set_status(run_id, "RUNNING")
        else:
            run_id = self._with_true_params(run_id)
            self._folder.add_tracking(record)
            self._log_values(run_id, run_metrics(record))
            self._set_status(run_id, STATUSES.get(record.status, "KILLED"))
            if record.runs:
                views = sweep_views(run_id, by_arm=self._layout().by_arm)
                with self.problems.attempt("the sweep's views"):
                    self._store.set_experiment_tags(self._experiment, views)
            self._log_small_files(run_id)
            self._on_left(" and ".join(filter(None, ["traces", self.large_files])))
            self._delete_superseded(current=self._log_traces(run_id, record.results))
        self._settle(is_whole=not self.large_files)

    @property
    def large_files(self) -> str:
        """What is left for `send_large_files`, in words."""
        return self._files.large_in_words if self._files else ""

    def notes(self) -> list[str]:
        """Return what the user should know of parts that the server will never take."""
        return [] if self.record.is_open else self.problems.notes(self._folder.id)

    def send_large_files(self) -> None:
        assert self._files
        self._files.send_large(self._progress, self._on_left)
        self._settle(is_whole=True)

    def _settle(self, *, is_whole: bool) -> None:
        if not self.record.is_open and self._folder.refresh(self.record):
            if is_whole and not self.problems.errors:
                pending.unmark(self._folder)
            else:  # a run that was named to `sync` has no marker yet
                pending.mark(self._folder, replace(self._target, even_if_deleted=False))

    def _log_small_files(self, run_id: str) -> None:
        with self.problems.attempt("files"):
            files = artifacts(self._folder, self.record, self._reader.spec, self._read, inputs=self._target.log_inputs)
            self._files = FileUpload(self._folder, self._store, run_id, files, self.problems)
        if self._files and self._target.database:
            self._files.copy(self._progress)
        elif self._files:
            self._files.send_small(self._progress, lambda files: self._on_left(f"traces and {files}"))

    def _create(self) -> str:
        record, state = self.record, self._state
        tags, keys_first = summary.tags(record), True
        if parent := self._folder.parent:
            with locked(parent.path / ".upload.lock"):
                sweep = Upload(RunReader(parent), self._target, self._store, self._progress)
                tags["mlflow.parentRunId"] = sweep._state.run_id or sweep._create()
                keys_first = sweep._layout().keys_first
            if sweep._state.deleted:
                state.deleted = True
                return ""
            state.experiment_id = sweep._state.experiment_id
        else:
            default = (record.project or record.pipeline) + (" (scripted)" if record.scripted else "")
            state.experiment_id = self._store.experiment(self._target.experiment or default)
        # mlflow.json may have been lost since an earlier upload.
        may_exist = self._tried_before or record.mlflow_run_id or self._reader.starts > 1
        if may_exist and (found := self._store.find_run(self._experiment, summary.RUN_TAG, record.id)):
            state.run_id, state.unsure, self._remote = found, True, self._store.get_run(found) or self._remote
        else:
            write_atomically(self._folder.tracking, state.model_dump_json())  # a later try will look for it first
            name = names.arm_name(record, keys_first=keys_first)
            state.run_id = self._store.create_run(self._experiment, name, int(record.created * 1000), tags)
        self._save_state()
        return state.run_id

    def _layout(self) -> Layout:
        """Decide how a sweep's runs are shown: once, so that all are named alike."""
        if self._state.layout is None:
            runs = []
            for run_id in self.record.runs or ():
                with suppress(ValidationError):  # a damaged run must not keep its siblings out
                    runs.append(RunRecord(id=run_id, dir="", **self._folder.child(run_id).created()))
                self._progress()
            has_repeats = any(run.arm and run.repeat for run in runs)
            self._state.layout = Layout(keys_first=names.keys_fit_first(runs), by_arm=has_repeats)
            self._save_state()
        return self._state.layout

    def _with_true_params(self, run_id: str) -> str:
        """Return the id of a run whose params say what made the results. MLflow's params cannot change."""
        self._delete_replaced()
        while self._state.is_replacing or summary.is_other_work(self._remote.params, self._params):
            run_id = self._replace(run_id)
            self._delete_replaced()
        return run_id

    def _replace(self, old: str) -> str:
        """Go over to a new run, which has the old one's name, parent, description and user's tags."""
        self._state.is_replacing = True
        self._save_state()
        if (new := self._store.find_run(self._experiment, summary.REPLACES_TAG, old)) is None:
            own = ("runner.", summary.RESUMED)
            tags = {name: value for name, value in self._remote.tags.items() if not name.startswith(own)}
            tags |= {**summary.tags(self.record), summary.REPLACES_TAG: old}
            name = tags.pop(NAME_TAG, self.record.name)
            new = self._store.create_run(self._experiment, name, int(self.record.created * 1000), tags)
        self._remote = self._store.get_run(new) or RemoteRun(False, {}, {})
        kept = self._state.model_dump(include={"shown_uri", "experiment_id", "description"})
        self._state = UploadState(**kept, run_id=new, replaced=old)
        self._save_state()
        return new

    def _delete_replaced(self) -> None:
        """Delete the run that this one has replaced, and its traces, which the Dashboard would go on counting."""
        if old := self._state.replaced:
            with self.problems.attempt("deleting the replaced run's traces") as attempt:
                self._store.delete_traces(self._experiment, self._store.trace_ids(self._experiment, old))
            if (remote := self._store.get_run(old)) and not remote.is_deleted:
                self._store.delete_run(old)
            self._state.replaced = None if attempt.succeeded or self.problems.no_traces else old
            self._save_state()

    def _log_values(self, run_id: str, metrics: dict[str, float]) -> None:
        params, logged = self._params, self._remote.params
        new = {name: value for name, value in params.items() if name not in logged}
        if not metrics and not new:
            return
        # These are settings, which change no result.
        changed = {f"{summary.RESUMED}{k}"[:250]: value for k, value in params.items() if logged.get(k, value) != value}
        tags = {**summary.tags(self.record), **changed, **self._description(), **self._name()} if metrics else {}
        # MLflow cannot delete a metric, so one that a resume has left without a value becomes NaN.
        gone = dict.fromkeys(self._state.metrics if metrics else (), math.nan)
        ended = int((self.record.ended or 0) * 1000)
        is_logged = (measured := digest([metrics, ended])) == self._state.metrics_digest
        self._store.log_values(run_id, Values(new, tags, {} if is_logged else gone | metrics, ended))
        if metrics:
            self._state.metrics, self._state.metrics_digest = list(metrics), measured
        self._save_state()

    def _description(self) -> dict[str, str]:
        """Return the description tag, if it changes. The runner's text is replaced, and the user's is kept."""
        ours, there = summary.description(self.record), self._remote.tags.get(DESCRIPTION_TAG, "")
        written = summary.generated_part(there) if self._state.description is None else self._state.description
        text = ours if not there else there.replace(written, ours, 1) if written else there
        self._state.description = ours if ours in text else ""
        return {DESCRIPTION_TAG: text} if text != there and len(text) <= summary.MAX_TAG_CHARS else {}

    def _name(self) -> dict[str, str]:
        """Return the tag that puts a sweep's verdict in its name, unless the user has renamed it."""
        if self.record.runs is None:
            return {}
        ours = names.sweep_name(self.record, summary.description(self.record))
        if self._remote.tags.get(NAME_TAG, ours) not in (ours, self.record.name, self._state.name):
            return {}
        self._state.name = ours
        return {NAME_TAG: ours}

    def _delete_superseded(self, current: set[str]) -> None:
        """Delete the traces of results that a resume has replaced, removed or scored since."""
        if superseded := [each for each in self._state.traces if each not in current]:
            with self.problems.attempt("deleting replaced traces"):
                self._store.delete_traces(self._experiment, superseded)
                self._state.traces = [each for each in self._state.traces if each in current]
            self._save_state()

    def _log_traces(self, run_id: str, results: list[Result]) -> set[str]:
        """Upload the traces that are missing, and return the ids of all that these results have."""
        state, step = self._state, self._store.traces_per_call
        wanted = {trace_id(run_id, r, self._charges(r)): r for r in results if r.status not in ("waiting", "skipped")}
        if state.no_traces and self.record.is_open:  # it is tried again at the end
            return set(wanted)
        uploaded, is_retry, is_clean = set(state.traces), state.unsure, True
        if is_retry and not self.record.is_open:  # what went up unrecorded may have been superseded since
            with self.problems.attempt("deleting replaced traces") as attempt:
                strays = {*self._store.trace_ids(self._experiment, run_id)} - uploaded - wanted.keys()
                self._store.delete_traces(self._experiment, sorted(strays))
            is_clean = attempt.succeeded
        results = [result for each, result in wanted.items() if each not in uploaded]
        limit = len(self.problems.errors) + MAX_FAILURES

        def send(batch: list[Result], *, is_retry: bool) -> bool:
            if self.problems.no_traces or len(self.problems.errors) >= limit:
                return False
            with self.problems.attempt(f"the trace of {batch[0].unit}", is_last=len(batch) == 1) as attempt:
                traces = [Trace(self.record, run_id, self._work(result), self._reader.spec) for result in batch]
                self._store.log_traces(self._experiment, traces, is_retry=is_retry)
                state.traces += [trace.id for trace in traces]
                self._progress()
            return attempt.succeeded

        for start in range(0, len(results), step):
            if not state.unsure:
                state.unsure = True
                self._save_state()
            if not send(batch := results[start : start + step], is_retry=is_retry):
                # One bad trace must not keep the others out, and a request may just have been too large.
                alone = [send([result], is_retry=True) for result in batch] if len(batch) > 1 else [False]
                is_clean &= all(alone)
        if state.unsure:
            state.unsure, state.no_traces = not is_clean or (is_retry and self.record.is_open), self.problems.no_traces
            self._save_state()
        return set(wanted)

    def _charges(self, result: Result) -> list[Charge]:
        return [charge for each in with_parts([result], self._parts) for charge in self._reader.charges[each.unit]]

    def _work(self, result: Result) -> Work:
        """Read the conversations that this run had for a result. What came from the cache has none here."""
        root, parts = self._folder.project.root, [self._parts[unit] for unit in result.parts if unit in self._parts]
        theirs = {log for part in parts for log in part.sessions.values()}
        own = {
            role: root / log
            for role, log in result.sessions.items()
            if log.startswith(self._own_logs) and log not in theirs
        }
        conversations = {role: self._read(log) for role, log in own.items() if log.is_file() and log.stat().st_size}
        return Work(result, conversations, self._reader.charges[result.unit], [*map(self._work, parts)])

    def _set_status(self, run_id: str, status: str) -> None:
        if status != "RUNNING" or self._state.status != status:
            end = None if status == "RUNNING" else int((self.record.ended or 0) * 1000)
            self._store.set_status(run_id, status, end)
            self._state.status = status
            self._save_state()
