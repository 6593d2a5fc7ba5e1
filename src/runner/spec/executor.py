"""The `executor` group: where a command's runs execute."""

from typing import Annotated

from pydantic import AfterValidator

from runner.errors import unknown
from runner.executors import EXECUTORS
from runner.spec.base import Duration, Names, Spec


def _known(kind: str) -> str:
    if kind not in EXECUTORS:
        raise ValueError(unknown("executor", kind, EXECUTORS))
    return kind


class ExecutorSettings(Spec):
    kind: Annotated[str, AfterValidator(_known)] = "local"
    # The head of the Ray cluster. Without it: RAY_ADDRESS, or the cluster that `ray start` joined on this machine.
    address: str | None = None
    # How long runs wait when the cluster has no node for them.
    wait: Duration = 300
    # Files and folders of the project that its functions or MCP servers read, for the nodes to have too.
    files: Names = ()
