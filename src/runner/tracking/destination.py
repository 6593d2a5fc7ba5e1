"""What an upload needs of an MLflow store, and the quickest way to reach a given one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from runner.tracking.target import Target
from runner.tracking.traces import Trace

# Artifact name -> a file, or its text.
Files = dict[str, Path | str]
Progress = Callable[[], None]


@dataclass(frozen=True)
class Values:
    params: dict[str, str]
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    # The time of the metrics. All times here are in milliseconds.
    moment: int = 0


class Destination(Protocol):
    def experiment(self, name: str) -> str:
        """Its id. It is created or restored if need be."""

    def has_run(self, run_id: str) -> bool: ...

    def find_run(self, experiment: str, tag: str, value: str) -> tuple[str, dict[str, str]] | None:
        """Its id and params."""

    def create_run(self, experiment: str, name: str, start: int, tags: dict[str, str]) -> str: ...

    def log_values(self, run_id: str, values: Values) -> None: ...

    def log_traces(self, experiment: str, traces: list[Trace], *, again: bool) -> None:
        """With `again`, some may be there already, in whole or in part."""

    def log_files(self, run_id: str, files: Files) -> None: ...

    def set_status(self, run_id: str, status: str, end: int | None) -> None: ...


def destination(target: Target, progress: Progress) -> Destination:
    from runner.tracking.embedded import Embedded

    if target.database and (embedded := Embedded.at(target.database)):
        return embedded
    from runner.tracking.client import Client

    return Client(target.uri, progress)
