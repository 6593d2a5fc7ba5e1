"""Hydra takes launchers from this package only. Every Hydra app imports it, so it imports nothing of ours."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher


class Relay(Launcher):
    """Stands where a sweeper expects its launcher, and passes each round of trials whole to `runner.launch.study`."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._exchange = task_function

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return list(self._exchange(job_overrides))
