"""What `Runner` asks of an executor. tests/executors/contract.py holds each one to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from runner.engine.budget_scope import Batch
from runner.engine.context import Services
from runner.engine.preflight import preflight
from runner.spec.run import Job, RunSpec
from runner.store.folder import RunFolder


@dataclass(frozen=True)
class JobSet:
    """Runs whose folders exist. `top` is their sweep, or the one run, and the caller has locked it."""

    top: RunFolder
    jobs: list[tuple[RunFolder, Job]]
    resuming: bool = False


class Executor(ABC):
    def __init__(self, services: Services) -> None:
        self.services = services

    async def check(self, specs: Sequence[RunSpec]) -> None:
        """Raise UserError for whatever would stop these runs, before they have folders or cost anything."""
        await preflight(self.services, specs)

    @abstractmethod
    async def run(self, job_set: JobSet, batch: Batch) -> None:
        """Take each run as far as it can go, and pass its events to its folder's listeners.

        Once the batch is stopped, start no further run, and return when those in progress have been journalled.
        """

    async def close(self) -> None:  # noqa: B027
        """Release what it has kept between commands."""
