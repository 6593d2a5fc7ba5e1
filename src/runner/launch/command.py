"""What one command runs, and which of Hydra's plugins take part."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.config.build import Builder
from runner.config.compose import Config
from runner.config.jobs import grid_jobs, is_grid, read_arguments
from runner.errors import UserError
from runner.launch.stop_check import check_early_stop
from runner.launch.study import Study
from runner.spec.run import Job
from runner.spec.settings import Limits

LAUNCHER = "hydra/launcher"


@dataclass(frozen=True)
class Command:
    # With a study, the first round.
    jobs: Sequence[Job]
    sweep: bool = False
    # The config that names a Hydra launcher, if the jobs go to one.
    hydra_config: Config | None = None
    study: Study | None = None

    @classmethod
    def of(cls, builder: Builder, arguments: Sequence[str], *, multirun: bool) -> Command:
        config, overrides, multirun = read_arguments(builder, arguments, multirun=multirun)
        study = Study(builder, config, overrides) if multirun and not is_grid(config) else None
        jobs = study.ask() if study else grid_jobs(builder, overrides, multirun=multirun)
        sweep = multirun or len(jobs) > 1
        if sweep and (stop := jobs[0].spec.settings.stop) != "never":
            if study:
                raise UserError(
                    f"stop={stop} needs all arms at once, and hydra/sweeper draws them in turn. Remove one."
                )
            check_early_stop(builder, [job.spec for job in jobs])
        return cls(jobs, sweep, _for_launcher(config, jobs) if sweep else None, study)

    @classmethod
    def resumed(cls, builder: Builder, jobs: Sequence[Job], *, sweep: bool) -> Command:
        """Make the command for a resume. A sweep goes back to its launcher, and a study asks for no more trials."""
        if len({tuple(job.spec.arm.items()) for job in jobs}) > 1 and jobs[0].spec.settings.stop != "never":
            check_early_stop(builder, [job.spec for job in jobs])
        is_composed = sweep and jobs[0].config is not None
        config = _for_launcher(builder.composer.compose(jobs[0].spec.overrides), jobs) if is_composed else None
        return cls(jobs, sweep, config)


def _for_launcher(config: Config, jobs: Sequence[Job]) -> Config | None:
    """Return the config if it names a launcher that can run these jobs. `basic`, the default, must be asked for."""
    is_typed = any(each.key == LAUNCHER for each in config.overrides)
    if not is_typed and config.hydra.launcher._target_.endswith(".BasicLauncher"):
        return None
    for spec in (job.spec for job in jobs):
        if spec.settings.budget.sweep != Limits():
            raise UserError(
                f"budget.sweep cannot be enforced across the processes of a Hydra launcher. Remove {LAUNCHER}, "
                "or bound each run with budget.usd, budget.tokens or budget.time."
            )
        if spec.settings.stop != "never":
            raise UserError(f"stop={spec.settings.stop} needs all runs in one process. Remove {LAUNCHER}, or use Ray.")
        if spec.in_place is not None:
            raise UserError(
                f"runs in one workspace.path must take turns, which they cannot under {LAUNCHER}. Remove it."
            )
        if spec.settings.executor.kind != "local":
            raise UserError(f"executor and {LAUNCHER} both say where runs go. Remove one.")
    return config
