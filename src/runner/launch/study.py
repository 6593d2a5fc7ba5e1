"""Asks a Hydra sweeper, such as Optuna's, for one round of trials after another."""

import logging
import queue
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import OmegaConf

from runner.config.build import Builder
from runner.config.compose import Config
from runner.config.hydra_plugin import plugin_context, run_in_daemon_thread
from runner.config.interpolation import escape
from runner.config.jobs import arm_job, check_job_count, check_sweep_settings, with_repeats
from runner.config.overrides import Override, quote
from runner.errors import TaskError, UserError
from runner.spec.run import Job
from runner.spec.settings import Settings

KEY = "hydra/sweeper"
RELAY = "hydra_plugins.dsh_runner_relay.Relay"
Trials = Sequence[Sequence[str]]


class Study:
    def __init__(self, builder: Builder, config: Config, overrides: Sequence[Override]) -> None:
        self._builder = builder
        spaces = {each: _space(each, builder) for each in overrides}
        self._fixed = [each for each, (_, values) in spaces.items() if len(values) == 1]
        swept = [space for space in spaces.values() if len(space[1]) > 1]
        # Each swept key, and what the sweeper may choose for it.
        self.space = {each.key: each.text or "" for each, (_, values) in spaces.items() if len(values) > 1}
        # Every choice and both ends of every range, so that a bad one shows before anything is paid for.
        firsts = [values[0] for _, values in swept]
        varied = [[*firsts[:n], each, *firsts[n + 1 :]] for n, (_, values) in enumerate(swept) for each in values[1:]]
        self.probes = [arm_job(builder, [*self._fixed, *each], each) for each in (firsts, *varied)]
        check_sweep_settings([job.spec for job in self.probes])
        if not (settings := self.probes[0].spec.settings).objective:
            raise UserError(f"{KEY} needs a value to tune for. Add objective=score/NAME, objective=cost or time.")
        self._twins: Counter[str] = Counter()
        self._asked: queue.SimpleQueue[Trials] = queue.SimpleQueue()
        self._told: queue.SimpleQueue[list[JobReturn]] = queue.SimpleQueue()
        # The current round's trials, by their swept values.
        self.trials: list[dict[str, str]] = []
        with plugin_context(config, KEY) as (self._master, context):
            _configure(self._master.hydra, settings)
            self.size: int | None = self._master.hydra.sweeper.get("n_trials")
            if builder.snapshots.blobs.dry and "storage" in self._master.hydra.sweeper:
                self._master.hydra.sweeper.storage = None  # a check must add no trial to a stored study
            sweeper = Plugins.instance().instantiate_sweeper(
                hydra_context=context, task_function=self._exchange, config=self._master
            )
        logging.getLogger("optuna").setLevel(logging.WARNING)
        self._sweeping = run_in_daemon_thread(lambda: sweeper.sweep([argument for argument, _ in swept]))
        self._sweeping.add_done_callback(lambda _: self._asked.put([]))

    def _exchange(self, trials: Trials) -> list[JobReturn]:
        self._asked.put(trials)
        return self._told.get()

    def ask(self) -> list[Job]:
        """Return the next round's jobs, or none when the sweeper is done. Raises UserError when it gives up."""
        if not (trials := self._asked.get()) and (error := self._sweeping.exception()):
            raise UserError(f"{KEY} stopped: {self._cause(error)}")
        chosen = [[Override.parse(each) for each in trial] for trial in trials]
        arms = [arm_job(self._builder, [*self._fixed, *each], each) for each in chosen]
        self.trials = [job.spec.arm for job in arms]
        return with_repeats(arms, self._twins) if arms else []

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, TaskError):
            return f"{error}. To go on after failed trials, set hydra.sweeper.max_failure_rate=1."
        if isinstance(error, AssertionError) and self._master.hydra.sweeper.get("storage"):
            return "Optuna 2, which Hydra's plugin needs, cannot use SQLAlchemy 2. Remove hydra.sweeper.storage."
        return f"{type(error).__name__}: {error}"

    def tell(self, values: Sequence[object], folder: Path) -> None:
        """Give the sweeper a value or a TaskError for each trial. It leaves its own summary in `folder`."""
        self._master.hydra.sweep.dir = escape(str(folder))
        returns = []
        for trial, value in zip(self.trials, values, strict=True):
            status = JobStatus.FAILED if isinstance(value, TaskError) else JobStatus.COMPLETED
            returns.append(JobReturn([f"{key}={text}" for key, text in trial.items()], status=status))
            returns[-1].return_value = value
        self._told.put(returns)


def _space(override: Override, builder: Builder) -> tuple[str, list[Override]]:
    """Return the override in Hydra's strict grammar, and the values that are worth checking."""
    parsed = override.sweep_function
    if parsed and (parsed.is_interval_sweep() or parsed.is_range_sweep()):
        value: Any = parsed.value()
        # Unlike Hydra's own sweeper, Optuna counts a range's stop in.
        ends = (value.start, value.end if parsed.is_interval_sweep() else value.stop)
        return str(override), [Override(override.prefix, override.key, quote(end)) for end in ends]
    values = override.sweep(builder.composer.options)
    return f"{override.prefix}{override.key}={','.join(quote(each.value) for each in values)}", values


def _configure(hydra: Any, settings: Settings) -> None:
    OmegaConf.update(hydra, "launcher", {"_target_": RELAY}, merge=False)
    sweeper = hydra.sweeper
    if "params" in sweeper:
        sweeper.params = None  # they are among the arguments by now
    if "n_trials" in sweeper:
        if min(sweeper.n_trials, sweeper.get("n_jobs", 1)) < 1:
            raise UserError("hydra.sweeper.n_trials and hydra.sweeper.n_jobs must be at least 1.")
        check_job_count(sweeper.n_trials * settings.repeats)
    # Optuna's own default, the only direction that is no text, would minimise a score.
    if isinstance(sweeper.get("direction"), Enum):
        sweeper.direction = ["minimize" if settings.minimises(each) else "maximize" for each in settings.objective]
