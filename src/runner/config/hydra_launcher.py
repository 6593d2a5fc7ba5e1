"""Hands runs that are already set up to a Hydra launcher, such as joblib or submitit."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from omegaconf import DictConfig

from runner.config.compose import Config
from runner.config.hydra_plugin import in_background, setting_up
from runner.config.interpolation import escape
from runner.config.overrides import quote
from runner.errors import TaskError, UserError
from runner.spec.run import Limits, RunSpec

KEY = "hydra/launcher"
QUIET = ["hydra/job_logging=none", "hydra.job.chdir=false"]


class HydraLauncher:
    def __init__(self, config: Config, specs: Sequence[RunSpec]) -> None:
        self._config = config
        for spec in specs:
            if spec.settings.budget.sweep != Limits():
                raise UserError(
                    f"budget.sweep cannot be enforced across the processes of a Hydra launcher. Remove {KEY}, "
                    "or bound each run with budget.usd, budget.tokens or budget.time."
                )
            if spec.in_place is not None:
                raise UserError(
                    f"runs in one workspace.path must take turns, which they cannot under {KEY}. Remove it."
                )
            if spec.settings.executor.kind != "local":
                raise UserError(f"executor and {KEY} both say where runs go. Remove one.")

    @classmethod
    def chosen(cls, config: Config, specs: Sequence[RunSpec]) -> "HydraLauncher | None":
        """Hydra's default is `basic`, so that one counts only when it is asked for."""
        is_typed = any(override.key == KEY for override in config.overrides)
        return cls(config, specs) if is_typed or not config.hydra.launcher._target_.endswith(".BasicLauncher") else None

    def launch(self, task: Callable[[str], object], run_ids: Sequence[str], folder: Path) -> Future[None]:
        """A Hydra job for each run. `task` must survive pickling. `folder` is for the launcher's own files."""
        with setting_up(self._config, KEY) as (master, context):
            master.hydra.sweep.dir = place = escape(str(folder))
            master.hydra.overrides.hydra.extend([*QUIET, f"hydra.sweep.dir={quote(place)}"])
            launcher = Plugins.instance().instantiate_launcher(context, partial(_job, task), master)
        # An experiment may hold settings for the jobs, such as hydra.job.env_set.
        groups = [each.for_hydra() for each in self._config.overrides if each.key == "experiment"]
        first = int(run_ids[0].rpartition(".")[2])

        def work() -> None:
            for job in launcher.launch([[*groups, f"++run={quote(run_id)}"] for run_id in run_ids], first):
                # A TaskError only says that the run has no objective.
                if job.status == JobStatus.FAILED and not isinstance(job._return_value, TaskError):
                    raise job._return_value

        return in_background(work)


def _job(task: Callable[[str], object], config: DictConfig) -> object:
    return task(config.run)
