"""Any MLflow store, through MLflow's own client."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient, entities
from mlflow.entities import Feedback, Metric, Param, RunTag, Span, TraceData, TraceInfo, TraceLocation, TraceState
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracing.client import TracingClient

from runner.store.files import locked, replacing
from runner.tracking.destination import (
    Files,
    NoTracesError,
    OnProgress,
    RefusedError,
    RemoteRun,
    Values,
    deleted_experiment_name,
)
from runner.tracking.target import Target
from runner.tracking.traces import NO_SCORE, OWN_TAG, RUN_KEY, SOURCE, SPANS_IN_STORE, Trace, as_json

# Few enough for a server to answer before it is taken for hung.
DELETIONS_PER_CALL = 100
NO_SPAN_TABLE = "REST OTLP span logging is not supported"
# The answers to a request that is wrong in itself. Any other may pass, also one that asks for a login.
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.REQUEST_URI_TOO_LONG)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (MlflowException, OSError) as error:
        # A file's error has the response. Others have MLflow's code, or a gateway's status in their text.
        quoted = re.search(r"failed with error code (\d+) != 200", str(error))
        status = int(quoted[1]) if quoted else getattr(getattr(error, "response", None), "status_code", None)
        if status in REFUSALS:
            raise RefusedError(f"HTTP {status}, {HTTPStatus(status).phrase}") from error
        if isinstance(error, MlflowException) and error.error_code == "INVALID_PARAMETER_VALUE":
            raise RefusedError(error.message[:100]) from error
        raise


class ClientDestination:
    traces_per_call = 20

    def __init__(self, uri: str, progress: OnProgress) -> None:
        self._uri = uri
        self._client = connect(uri)
        self._progress = progress

    def experiment(self, name: str) -> str:
        experiment = self._client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            # MLflow renames only an active experiment, and keeps the name of a deleted one taken.
            self._client.restore_experiment(deleted_id := experiment.experiment_id)
            try:
                self._client.rename_experiment(deleted_id, deleted_experiment_name(name, deleted_id))
            finally:
                self._client.delete_experiment(deleted_id)
        elif experiment:
            return str(experiment.experiment_id)
        try:
            artifacts = Target(self._uri).artifacts
            return str(self._client.create_experiment(name, artifacts.as_uri() if artifacts else None))
        except MlflowException:  # another command was quicker
            if (experiment := self._client.get_experiment_by_name(name)) is None:
                raise
            return str(experiment.experiment_id)

    def set_experiment_tags(self, experiment: str, tags: dict[str, str]) -> None:
        for name, value in tags.items():
            self._client.set_experiment_tag(experiment, name, value)

    def get_run(self, run_id: str) -> RemoteRun | None:
        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return RemoteRun(run.info.lifecycle_stage == "deleted", dict(run.data.params), dict(run.data.tags))

    def find_run(self, experiment: str, tag: str, value: str) -> str | None:
        found = self._client.search_runs([experiment], f"tags.`{tag}` = '{value}'", max_results=1)
        return str(found[0].info.run_id) if found else None

    def create_run(self, experiment: str, name: str, start: int, tags: dict[str, str]) -> str:
        return str(self._client.create_run(experiment, start, tags, name).info.run_id)

    def delete_run(self, run_id: str) -> None:
        self._client.delete_run(run_id)

    def log_values(self, run_id: str, values: Values) -> None:
        self._client.log_batch(
            run_id,
            [Metric(name, value, values.timestamp, 0) for name, value in values.metrics.items()],
            [Param(name, value) for name, value in values.params.items()],
            [RunTag(name, value) for name, value in values.tags.items()],
        )

    @_refusals()
    def log_traces(self, experiment: str, traces: list[Trace], *, is_retry: bool) -> None:
        tracing, stored = TracingClient(self._uri), []
        if is_retry:  # its feedback would be added a second time
            self.delete_traces(experiment, [trace.id for trace in traces])
        for trace in traces:
            stored.append(tracing.start_trace(_trace_info(experiment, trace)))
            if stored[-1].trace_id != trace.id:  # before 3.3, a server makes up the id and drops the feedback
                self.delete_traces(experiment, [stored[-1].trace_id])
                raise NoTracesError
            self._progress()
        spans = [[Span.from_dict(span.content) for span in trace.spans] for trace in traces]
        if not self._log_spans(tracing, experiment, [span for each in spans for span in each]):
            for info, each in zip(stored, spans, strict=True):
                files = get_artifact_repository(info.tags["mlflow.artifactLocation"], tracking_uri=self._uri)
                files.upload_trace_data(as_json(TraceData(each).to_dict()))
                self._progress()

    def _log_spans(self, tracing: TracingClient, experiment: str, spans: list[Span]) -> bool:
        """Put spans in the store's database. False if the server will look for them in each trace's artifacts."""
        try:
            tracing.log_spans(experiment, spans)
        except NotImplementedError:  # it is older than 3.4
            return False
        except MlflowException as error:
            # It keeps its runs in files, or a gateway passes on only /api.
            if error.error_code in ("NOT_IMPLEMENTED", "ENDPOINT_NOT_FOUND") or NO_SPAN_TABLE in error.message:
                return False
            raise
        self._progress()
        return SPANS_IN_STORE.items() <= tracing.get_trace_info(spans[0].trace_id).tags.items()

    def trace_ids(self, experiment: str, run_id: str) -> list[str]:
        tracing, query = TracingClient(self._uri), f"request_metadata.`{RUN_KEY}` = '{run_id}'"
        found, token = [], None
        while True:
            page = tracing.search_traces(
                locations=[experiment], filter_string=query, include_spans=False, page_token=token
            )
            found += [trace.info.trace_id for trace in page if OWN_TAG in trace.info.tags]
            self._progress()
            if not (token := page.token):
                return found

    def delete_traces(self, experiment: str, trace_ids: list[str]) -> None:
        for start in range(0, len(trace_ids), DELETIONS_PER_CALL):
            TracingClient(self._uri).delete_traces(experiment, trace_ids=trace_ids[start : start + DELETIONS_PER_CALL])
            self._progress()

    @_refusals()
    def log_files(self, run_id: str, files: Files) -> None:
        with TemporaryDirectory() as staging:
            for name, source in files.items():
                path = source if isinstance(source, Path) else Path(staging, Path(name).name)
                if isinstance(source, str):
                    path.write_text(source, encoding="utf-8", errors="replace")
                self._client.log_artifact(run_id, str(path), name.rpartition("/")[0] or None)

    def set_status(self, run_id: str, status: str, end: int | None) -> None:
        if end is None:
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status, end)


def _trace_info(experiment: str, trace: Trace) -> TraceInfo:
    totals = {"mlflow.trace.tokenUsage": as_json(trace.tokens)}
    totals |= {} if trace.cost is None else {"mlflow.trace.cost": as_json({"total_cost": trace.cost})}
    return TraceInfo(
        trace_id=trace.id,
        trace_location=TraceLocation.from_experiment_id(experiment),
        request_time=trace.start,
        execution_duration=trace.duration,
        state=TraceState(trace.state),
        request_preview=trace.request,
        response_preview=trace.response,
        trace_metadata={**trace.metadata, **totals},
        tags={**trace.tags, "mlflow.traceName": trace.name},
        assessments=[
            Feedback(
                name=each.name,
                value=each.value,
                error=entities.AssessmentError(NO_SCORE, each.reason) if each.value is None else None,
                rationale=each.reason or None,
                source=entities.AssessmentSource(*SOURCE),
                trace_id=trace.id,
                create_time_ms=trace.start + trace.duration,
                last_update_time_ms=trace.start + trace.duration,
            )
            for each in trace.feedback
        ],
    )


@cache
def connect(uri: str) -> MlflowClient:
    target = Target(uri)
    if target.database and target.artifacts and not target.database.exists():
        _create(target.database, target.artifacts)
    return MlflowClient(uri)


def _create(database: Path, artifacts: Path) -> None:
    """Create a SQLite store under a lock and a temporary name. Processes that set one up together corrupt it."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    artifacts.mkdir(parents=True, exist_ok=True)
    with locked(artifacts / ".lock"):
        if not database.exists():
            with replacing(database) as temporary:
                SqlAlchemyStore(f"sqlite:///{temporary}", artifacts.as_uri()).engine.dispose()
