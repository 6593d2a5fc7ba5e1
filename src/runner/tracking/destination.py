"""What an upload needs of an MLflow store."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from runner.tracking.traces import Trace

# Artifact name -> a file, or its text.
Files = dict[str, Path | str]
OnProgress = Callable[[], None]
# The tag that holds a run's description.
DESCRIPTION_TAG = "mlflow.note.content"
# Setting this one renames the run.
NAME_TAG = "mlflow.runName"


class RefusedError(Exception):
    """The store will not take this file or these traces, however often they are sent."""


class NoTracesError(Exception):
    """The server is too old to keep traces under our ids and with their feedback."""


@dataclass(frozen=True)
class Values:
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]
    # The time of the metrics. All times here are in milliseconds.
    timestamp: int


@dataclass(frozen=True)
class RemoteRun:
    is_deleted: bool
    params: dict[str, str]
    tags: dict[str, str]


def deleted_experiment_name(name: str, experiment: object) -> str:
    """Return a new name for a deleted experiment, to free its old one. Restoring it would bring its runs back."""
    return f"{name} (deleted {experiment})"


class Destination(Protocol):
    traces_per_call: int

    def experiment(self, name: str) -> str:
        """Return the experiment's id. Create the experiment if it is missing or deleted."""

    def set_experiment_tags(self, experiment: str, tags: dict[str, str]) -> None: ...

    def get_run(self, run_id: str) -> RemoteRun | None: ...

    def find_run(self, experiment: str, tag: str, value: str) -> str | None:
        """Return the id of the run that has this tag."""

    def create_run(self, experiment: str, name: str, start: int, tags: dict[str, str]) -> str: ...

    def delete_run(self, run_id: str) -> None:
        """Delete a run as the UI does, so that it can be restored."""

    def log_values(self, run_id: str, values: Values) -> None: ...

    def log_traces(self, experiment: str, traces: list[Trace], *, is_retry: bool) -> None:
        """Upload traces. With `is_retry`, some may be there already, in whole or in part."""

    def trace_ids(self, experiment: str, run_id: str) -> list[str]:
        """List the traces that the runner has uploaded for a run."""

    def delete_traces(self, experiment: str, trace_ids: list[str]) -> None: ...

    def log_files(self, run_id: str, files: Files) -> None: ...

    def set_status(self, run_id: str, status: str, end: int | None) -> None: ...
