"""What the scheduler asks of any kind of workspace."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from runner.engine.services import Services
from runner.engine.workspaces.folder import Folder
from runner.spec.base import Manifest
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.records import Result
from runner.store.snapshots import placed


class Workspaces(ABC):
    # Whether a result depends on nothing but what its fingerprint covers.
    cacheable: bool

    def __init__(self, services: Services, spec: RunSpec) -> None:
        self.services = services
        self.spec = spec
        self.base: Manifest = dict(spec.workspace.files) if spec.workspace else {}
        for name, source in spec.files.items():
            self.base |= placed(name, source)
        self.base.pop(".", None)

    @abstractmethod
    def fingerprint(self, task: str) -> str:
        """A hash of the files that the task starts with. Its needs have finished."""

    @abstractmethod
    def lease(self, task: str, *, writes: bool) -> AbstractAsyncContextManager[Folder]:
        """The folder for one attempt."""

    @abstractmethod
    def revisit(self, result: Result) -> AbstractAsyncContextManager[Folder] | None:
        """A folder as it was when this kept result was made. None if later work has changed it for good."""

    def accept(self, result: Result) -> None:  # noqa: B027
        """An attempt has succeeded, and still holds its lease."""

    def finished(self, task: str, results: list[Result]) -> None:  # noqa: B027
        """A task has succeeded or been skipped by its condition, so later tasks may run."""

    async def close(self, folder: RunFolder) -> None:  # noqa: B027
        """The run is over."""
