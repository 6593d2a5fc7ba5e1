"""What one command runs, and which of Hydra's plugins take part."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.config.build import Builder
from runner.config.hydra_launcher import HydraLauncher
from runner.config.jobs import grid_jobs, is_grid, read_arguments
from runner.config.study import Study
from runner.spec.run import Job


@dataclass(frozen=True)
class Command:
    # With a study, the first round.
    jobs: Sequence[Job]
    sweep: bool
    launcher: HydraLauncher | None = None
    study: Study | None = None

    @classmethod
    def of(cls, builder: Builder, arguments: Sequence[str], *, multirun: bool) -> "Command":
        config, overrides, multirun = read_arguments(builder, arguments, multirun=multirun)
        study = Study(builder, config, overrides) if multirun and not is_grid(config) else None
        jobs = study.ask() if study else grid_jobs(builder, overrides, multirun=multirun)
        sweep = multirun or len(jobs) > 1
        return cls(jobs, sweep, HydraLauncher.chosen(config, [job.spec for job in jobs]) if sweep else None, study)

    @classmethod
    def resumed(cls, builder: Builder, jobs: Sequence[Job], *, sweep: bool) -> "Command":
        """A sweep goes back to its launcher. A study asks for no further trials."""
        if not sweep or jobs[0].config is None:
            return cls(jobs, sweep)
        config = builder.composer.compose(jobs[0].spec.overrides)
        return cls(jobs, sweep, HydraLauncher.chosen(config, [job.spec for job in jobs]))
