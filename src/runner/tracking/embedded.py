"""A SQLite store, written row by row as MLflow would.

MLflow takes two seconds to import and a tenth of a second for each run, which is more than the runs themselves take.
This serves only the one schema that tests/tracking compares with MLflow's own rows. MLflow creates the store.
"""

import json
import math
import shutil
import sqlite3
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from runner.tracking.destination import NAME_TAG, Files, RemoteRun, Values, deleted_experiment_name
from runner.tracking.relocate import BUSY_TIMEOUT
from runner.tracking.target import ARTIFACTS
from runner.tracking.traces import COST, NO_SCORE, OWN_TAG, RUN_KEY, SESSION_KEY, SOURCE, SPANS_IN_STORE, Trace, as_json

SCHEMA_VERSION = "a8f7c2d654e9"
# Anything else is left to MLflow: another schema, artifacts that are not local files, or its optional roll-up tables.
IS_SUPPORTED = """
select not exists (select 1 from experiments where artifact_location not like 'file:///%'
                                               and artifact_location not like '/%')
   and not exists (select 1 from sql_trace_metric_daily_rollups)
"""
CACHE_KIB = 64 * 1024
Row = dict[str, Any]


class SqliteDestination:
    # Each commit rewrites much of every index, so few large ones cost far less than many small ones.
    traces_per_call = 500

    def __init__(self, database: Path) -> None:
        self._artifacts = database.with_name(ARTIFACTS)
        self._connection = sqlite3.connect(database, timeout=BUSY_TIMEOUT, isolation_level=None)
        self._connection.execute("pragma foreign_keys = on")
        self._connection.execute(f"pragma cache_size = -{CACHE_KIB}")

    @classmethod
    def at(cls, database: Path) -> Self | None:
        """Open the store, if it exists and has the known schema."""
        if not database.is_file():
            return None
        store = cls(database)
        has_version = store._scalar("select 1 from sqlite_master where name = 'alembic_version'")
        version = has_version and store._scalar("select version_num from alembic_version")
        return store if version == SCHEMA_VERSION and store._scalar(IS_SUPPORTED) else None

    def _scalar(self, query: str, *values: object) -> Any:
        with closing(self._connection.execute(query, values)) as rows:
            return next(rows, [None])[0]

    def _insert(self, table: str, rows: list[Row], on_conflict: str = "abort") -> None:
        if rows:
            columns, values = ", ".join(f'"{name}"' for name in rows[0]), ", ".join(f":{name}" for name in rows[0])
            self._connection.executemany(f"insert or {on_conflict} into {table} ({columns}) values ({values})", rows)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._connection:
            self._connection.execute("begin immediate")
            yield

    def experiment(self, name: str) -> str:
        query = "select {} from experiments where workspace = 'default' and name = ?"
        with self._transaction():
            now, stage = int(time.time() * 1000), self._scalar(query.format("lifecycle_stage"), name)
            if stage == "deleted":
                found = self._scalar(query.format("experiment_id"), name)
                renamed = deleted_experiment_name(name, found)
                self._connection.execute("update experiments set name = ? where experiment_id = ?", (renamed, found))
            if stage != "active":
                row = {"name": name, "artifact_location": self._artifacts.as_uri(), "lifecycle_stage": "active"}
                self._insert("experiments", [{**row, "creation_time": now, "last_update_time": now}])
            return str(self._scalar(query.format("experiment_id"), name))

    def set_experiment_tags(self, experiment: str, tags: dict[str, str]) -> None:
        with self._transaction():
            self._insert("experiment_tags", _key_value_rows(tags, experiment_id=experiment), "replace")

    def get_run(self, run_id: str) -> RemoteRun | None:
        if (stage := self._scalar("select lifecycle_stage from runs where run_uuid = ?", run_id)) is None:
            return None
        params, tags = (
            dict(self._connection.execute(f"select key, value from {table} where run_uuid = ?", [run_id]))
            for table in ("params", "tags")
        )
        return RemoteRun(stage == "deleted", params, tags)

    def find_run(self, experiment: str, tag: str, value: str) -> str | None:
        query = """select run_uuid from tags join runs using (run_uuid)
                   where experiment_id = ? and lifecycle_stage = 'active' and key = ? and value = ?"""
        run_id: str | None = self._scalar(query, experiment, tag, value)
        return run_id

    def _artifact_location(self, experiment: str) -> str:
        return str(self._scalar("select artifact_location from experiments where experiment_id = ?", experiment))

    def create_run(self, experiment: str, name: str, start: int, tags: dict[str, str]) -> str:
        run_id = uuid.uuid4().hex
        row: Row = {"run_uuid": run_id, "name": name, "experiment_id": experiment, "start_time": start}
        row |= {"status": "RUNNING", "lifecycle_stage": "active", "source_type": "UNKNOWN", "user_id": "unknown"}
        row |= dict.fromkeys(["source_name", "entry_point_name", "source_version"], "")
        with self._transaction():
            self._insert("runs", [{**row, "artifact_uri": f"{self._artifact_location(experiment)}/{run_id}/artifacts"}])
            self._insert("tags", _key_value_rows({**tags, NAME_TAG: name}, run_uuid=run_id))
        return run_id

    def delete_run(self, run_id: str) -> None:
        change = "update runs set lifecycle_stage = 'deleted', deleted_time = ? where run_uuid = ?"
        self._connection.execute(change, (int(time.time() * 1000), run_id))

    def log_values(self, run_id: str, values: Values) -> None:
        metrics = _key_value_rows(values.metrics, run_uuid=run_id, timestamp=values.timestamp, step=0, is_nan=False)
        metrics = [row | {"value": 0, "is_nan": True} if math.isnan(row["value"]) else row for row in metrics]
        with self._transaction():
            self._insert("params", _key_value_rows(values.params, run_uuid=run_id), "ignore")
            self._insert("tags", _key_value_rows(values.tags, run_uuid=run_id), "replace")
            self._insert("metrics", metrics, "ignore")
            self._insert("latest_metrics", metrics, "replace")
            if name := values.tags.get(NAME_TAG):
                self._connection.execute("update runs set name = ? where run_uuid = ?", (name, run_id))

    def log_traces(self, experiment: str, traces: list[Trace], *, is_retry: bool) -> None:
        tables: dict[str, list[Row]] = defaultdict(list)
        artifacts = self._artifact_location(experiment)
        with self._transaction():
            for trace in traces:  # each is whole, or absent
                if not self._scalar("select 1 from trace_info where request_id = ?", trace.id):
                    for table, rows in _trace_rows(trace, experiment, artifacts).items():
                        tables[table] += rows
            for table, rows in tables.items():
                self._insert(table, rows)

    def trace_ids(self, experiment: str, run_id: str) -> list[str]:
        query = """select request_id from trace_request_metadata as metadata join trace_tags as tags using (request_id)
                   where metadata.key = ? and metadata.value = ? and tags.key = ?"""
        return [trace_id for (trace_id,) in self._connection.execute(query, (RUN_KEY, run_id, OWN_TAG))]

    def delete_traces(self, experiment: str, trace_ids: list[str]) -> None:
        with self._transaction():
            self._connection.executemany("delete from trace_info where request_id = ?", zip(trace_ids))

    def log_files(self, run_id: str, files: Files) -> None:
        uri = self._scalar("select artifact_uri from runs where run_uuid = ?", run_id)
        root = Path(unquote(uri.removeprefix("file://")) if uri.startswith("file://") else uri)
        for folder in sorted({name.rpartition("/")[0] for name in files}):
            (root / folder).mkdir(parents=True, exist_ok=True)
        for name, source in files.items():
            if isinstance(source, str):
                (root / name).write_text(source, encoding="utf-8", errors="replace")
            elif name.startswith("sessions/"):
                _link(source, root / name)
            else:
                shutil.copyfile(source, root / name)

    def set_status(self, run_id: str, status: str, end: int | None) -> None:
        change = "update runs set status = ?, end_time = coalesce(?, end_time) where run_uuid = ?"
        self._connection.execute(change, (status, end, run_id))


def _link(log: Path, target: Path) -> None:
    """Keep one copy of a session log on disk. It is the largest file of a run, and no longer changes."""
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(log)
    except OSError:  # the store lies on another disk
        shutil.copyfile(log, target)


def _key_value_rows(values: dict[str, Any], **shared: object) -> list[Row]:
    return [{"key": key, "value": value, **shared} for key, value in values.items()]


def _trace_rows(trace: Trace, experiment: str, artifacts: str) -> dict[str, list[Row]]:
    info: Row = {"request_id": trace.id, "experiment_id": experiment, "trace_name": trace.name}
    info |= {"timestamp_ms": trace.start, "execution_time_ms": trace.duration, "status": trace.state}
    info |= {"request_preview": trace.request, "response_preview": trace.response, "db_payload_generation": 1}
    metadata = {**trace.metadata, "mlflow.trace.infoFinalized": "true"}
    info["session_id"] = metadata.pop(SESSION_KEY, None)
    place = {"mlflow.artifactLocation": f"{artifacts}/traces/{trace.id}/artifacts"}
    owner = {"trace_id": trace.id, "experiment_id": experiment}
    return {
        "trace_info": [{**info, **trace.tokens, **_trace_costs(trace)}],
        "trace_tags": _key_value_rows({**trace.tags, **SPANS_IN_STORE, **place}, request_id=trace.id),
        "trace_request_metadata": _key_value_rows(metadata, request_id=trace.id),
        "spans": [{**owner, **row} for row in _span_rows(trace)],
        "assessments": [{**owner, **row} for row in _feedback_rows(trace)],
    }


def _trace_costs(trace: Trace) -> Row:
    """Work out the costs as MLflow does when it gets spans that have any: added up from the last, and unrounded."""
    costs = [span.cost or 0.0 for span in trace.spans if COST in span.content["attributes"]]
    if not costs:
        return {"input_cost": None, "output_cost": None, "total_cost": trace.cost}
    # Not sum(), which makes up for rounding.
    return {"input_cost": 0.0, "output_cost": 0.0, "total_cost": reduce(add, reversed(costs))}


def _span_rows(trace: Trace) -> Iterator[Row]:
    for span in trace.spans:
        row = {name: span.content[name] for name in ("name", "start_time_unix_nano", "end_time_unix_nano")}
        row |= {"span_id": span.id, "parent_span_id": span.parent, "type": span.kind, "status": span.status}
        row |= {"model_name": span.model, "model_provider": span.provider, "total_cost": span.cost}
        yield {**row, "content": as_json(span.content)}


def _feedback_rows(trace: Trace) -> Iterator[Row]:
    for each in trace.feedback:
        error = {"error_code": NO_SCORE, "error_message": each.reason, "stack_trace": None}
        yield {
            "assessment_id": f"a-{uuid.uuid4().hex}",
            "name": each.name,
            "assessment_type": "feedback",
            "value": json.dumps(each.value),
            "error": json.dumps(error) if each.value is None else None,
            "rationale": each.reason or None,
            "aggregate_value": each.value,
            "is_numeric_value": isinstance(each.value, float),
            "trace_timestamp_ms": trace.start,
            "valid": True,
            **dict(zip(("source_type", "source_id"), SOURCE, strict=True)),
            **dict.fromkeys(("created_timestamp", "last_updated_timestamp"), trace.start + trace.duration),
        }
