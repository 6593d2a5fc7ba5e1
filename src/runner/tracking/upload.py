"""Brings MLflow up to date with a run folder. It can be repeated, or cut short, without duplicates."""

from collections.abc import Callable

from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracing.client import TracingClient
from pydantic import BaseModel

from runner.store.files import locked, write_atomically
from runner.store.folder import RunFolder
from runner.store.records import Result
from runner.store.sessionlog import Conversation
from runner.tracking import pending, summary
from runner.tracking.artifacts import log_artifacts
from runner.tracking.connection import connect, experiment_id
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


def upload(folder: RunFolder, target: Target, progress: Callable[[], None]) -> None:
    with locked(folder.path / ".upload.lock"):
        _Upload(folder, target, progress).run()


class _Upload:
    def __init__(self, folder: RunFolder, target: Target, progress: Callable[[], None]) -> None:
        self._folder = folder
        self._target = target
        self._progress = progress
        self._client = connect(target.uri)
        self._record = folder.read()
        self._spec = folder.spec() if self._record.runs is None else None
        self._tried_before = folder.tracking.exists()
        self._done = Uploaded(shown_uri=target.shown)
        if self._tried_before:
            stored = Uploaded.model_validate_json(folder.tracking.read_bytes())
            self._done = stored if self._is_there(stored) else self._done

    def _is_there(self, stored: Uploaded) -> bool:
        """The store may be another one, or the same one moved, or a new one at the same place."""
        try:
            return bool(stored.run_id and self._client.get_run(stored.run_id).info.lifecycle_stage == "active")
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def _note(self) -> None:
        self._done.shown_uri = self._target.shown
        write_atomically(self._folder.tracking, self._done.model_dump_json())
        self._progress()

    def run(self) -> None:
        run_id = self._done.run_id or self._create()
        if self._record.is_open:
            self._log_values(run_id, {})
            self._log_traces(run_id, [r for r in self._folder.state.results.values() if r.status == "succeeded"])
            self._set_status(run_id, "RUNNING")
            return
        self._record = record = self._folder.read()  # now with its MLflow ids
        self._log_values(run_id, summary.metrics(record))
        self._log_traces(run_id, list(self._folder.state.results.values()))
        log_artifacts(
            self._client,
            run_id,
            self._folder,
            record,
            self._spec,
            inputs=self._target.log_inputs,
            progress=self._progress,
        )
        self._set_status(run_id, STATUSES.get(record.status, "KILLED"))
        if self._folder.refresh(record):
            pending.unmark(self._folder)

    def _create(self) -> str:
        record, done = self._record, self._done
        tags = summary.tags(record)
        if parent := self._folder.parent:
            with locked(parent.path / ".upload.lock"):
                sweep = _Upload(parent, self._target, self._progress)
                tags["mlflow.parentRunId"] = sweep._done.run_id or sweep._create()
            done.experiment_id = sweep._done.experiment_id
        else:
            default = (record.project or record.pipeline) + (" (scripted)" if record.scripted else "")
            done.experiment_id = experiment_id(self._target.uri, self._target.experiment or default)
        assert done.experiment_id
        query = f"tags.`{summary.RUN_TAG}` = '{record.id}'"
        if self._tried_before and (found := self._client.search_runs([done.experiment_id], query, max_results=1)):
            done.run_id, done.params, done.unsure = found[0].info.run_id, dict(found[0].data.params), True
        else:
            write_atomically(self._folder.tracking, done.model_dump_json())  # a later try will look for it first
            done.run_id = self._client.create_run(
                done.experiment_id, int(record.created * 1000), tags, record.name
            ).info.run_id
        self._note()
        return str(done.run_id)

    def _log_values(self, run_id: str, metrics: dict[str, float]) -> None:
        params, logged = summary.params(self._record, self._spec), self._done.params
        new = {name: value for name, value in params.items() if name not in logged}
        if not metrics and not new:
            return
        # MLflow's params cannot change, and a resume's overrides can.
        changed = {f"resumed.{name}"[:250]: value for name, value in params.items() if logged.get(name, value) != value}
        tags = {**summary.tags(self._record), **changed} if metrics else {}
        moment = int((self._record.ended or 0) * 1000)
        self._client.log_batch(
            run_id,
            [Metric(name, value, moment, 0) for name, value in metrics.items()],
            [Param(name, value) for name, value in new.items()],
            [RunTag(name, value) for name, value in tags.items()],
        )
        logged.update(new)
        self._note()

    def _log_traces(self, run_id: str, results: list[Result]) -> None:
        done, tracing = self._done, TracingClient(self._target.uri)
        assert done.experiment_id
        noted, check_first = set(done.traces), done.unsure
        results = [r for r in results if r.status != "waiting" and trace_id(run_id, r) not in noted]
        tags = {"runner.scripted": str(self._record.scripted).lower()}
        for start in range(0, len(results), TRACES_PER_CALL):
            if not done.unsure:
                done.unsure = True
                self._note()
            traces = [
                Trace(run_id, r, self._conversations(r), self._record.created)
                for r in results[start:][:TRACES_PER_CALL]
            ]
            if check_first:  # its feedback would be added a second time
                tracing.delete_traces(done.experiment_id, trace_ids=[trace.id for trace in traces])
            for trace in traces:
                tracing.start_trace(trace.info(done.experiment_id, tags))
                self._progress()
            tracing.log_spans(done.experiment_id, [span for trace in traces for span in trace.spans])
            done.traces += [trace.id for trace in traces]
        if done.unsure:
            done.unsure = False
            self._note()

    def _conversations(self, result: Result) -> dict[str, Conversation]:
        """A cache hit made no calls. Its tag names the run that did."""
        logs = {} if result.cached else {role: self._folder.project.root / log for role, log in result.sessions.items()}
        return {role: Conversation.read(log) for role, log in logs.items() if log.is_file() and log.stat().st_size}

    def _set_status(self, run_id: str, status: str) -> None:
        if status != "RUNNING":
            self._client.set_terminated(run_id, status, int((self._record.ended or 0) * 1000))
        elif self._done.status != status:
            self._client.update_run(run_id, status)
        else:
            return
        self._done.status = status
        self._note()
