"""The `executor` group: where a command's runs are carried out."""

from typing import Literal

from runner.spec.base import Duration, Names, Spec


class Executor(Spec):
    kind: Literal["local", "ray"] = "local"
    # The head of the Ray cluster. Without it: RAY_ADDRESS, or the cluster that `ray start` joined on this machine.
    address: str | None = None
    # How long runs wait when the cluster has no node for them.
    wait: Duration = 300
    # Files and folders of the project that its functions or MCP servers read, for the nodes to have too.
    files: Names = ()
