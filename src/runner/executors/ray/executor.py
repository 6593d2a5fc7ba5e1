"""`executor=ray`: runs are scheduled and journalled here, and their attempts are made on Ray nodes."""

import os
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from runner.engine.budget_scope import Batch
from runner.engine.run_unit import RunAttempt, run_attempt
from runner.errors import UserError
from runner.executors.base import JobSet
from runner.executors.local import LocalExecutor
from runner.executors.ray.bundle import local_only_reason
from runner.spec.run import RunSpec

if TYPE_CHECKING:
    from runner.executors.ray.dispatcher import Dispatcher

# Ray reads these when it is imported.
RAY_SETTINGS = {
    # Under `uv run`, Ray would copy the whole project into its control store, and .env with it.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # SIGTERM is ours to handle, and no crash.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


class RayExecutor(LocalExecutor):
    @cached_property
    def _dispatcher(self) -> Dispatcher:
        """Ray is imported only for a command that has runs for it."""
        if not find_spec("ray"):
            raise UserError("executor=ray needs Ray on every machine. Install it with: pip install 'dsh-runner[ray]'")
        os.environ.update(RAY_SETTINGS)
        from runner.executors.ray.dispatcher import Dispatcher

        return Dispatcher(self.services)

    async def check(self, specs: Sequence[RunSpec]) -> None:
        await super().check([spec for spec in specs if local_only_reason(spec)])
        if sent := [spec for spec in specs if not local_only_reason(spec)]:
            await self._dispatcher.check(sent)

    def attempts_for(self, spec: RunSpec) -> RunAttempt:
        return run_attempt if local_only_reason(spec) else self._dispatcher.run_attempt

    async def run(self, job_set: JobSet, batch: Batch) -> None:
        for reason in filter(None, {local_only_reason(job.spec) for _, job in job_set.jobs}):
            job_set.top.announce({"type": "notice", "text": f"a run that {reason} stays on this machine."})
        await super().run(job_set, batch)

    async def close(self) -> None:
        if "_dispatcher" in self.__dict__:
            await self._dispatcher.close()
