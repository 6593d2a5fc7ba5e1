"""One command's jobs: every combination of its swept values, times its repeats."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from operator import attrgetter

from hydra.types import RunMode

from runner.config.agents import NO_SKILLS
from runner.config.build import Builder
from runner.config.compose import SKILL_KEYS, Config
from runner.config.overrides import Override
from runner.errors import UserError, unknown
from runner.graph.definition import run_definition
from runner.limits import JOBS
from runner.spec.base import digest
from runner.spec.run import Job, RunSpec
from runner.spec.settings import SCORE

# One value of these must hold for all jobs.
SWEEP_WIDE = ("concurrency", "mlflow", "executor", "objective", "budget.sweep", "stop", "tolerance")


def read_arguments(
    builder: Builder, arguments: Sequence[str], *, multirun: bool
) -> tuple[Config, list[Override], bool]:
    """Return the config with Hydra's settings, the overrides plus `hydra.sweeper.params`, and whether to sweep."""
    composer, typed = builder.composer, [Override.parse(argument) for argument in arguments]
    for_hydra = [each for each in typed if composer.is_for_hydra(each)]
    axes = [each.sweep(composer.options) for each in for_hydra]
    for axis in axes:
        if len(axis) > 1 and axis[0].key.startswith("hydra"):
            raise UserError(f"{axis[0].key} cannot be swept. Give it one value, in quotes if that has commas.")
    try:
        config = composer.compose([str(axis[0]) for axis in axes])
    except UserError as error:
        if plugin := re.search(r"Could not find 'hydra/\w+/(optuna|joblib|submitit)(_local|_slurm)?'", str(error)):
            raise UserError(f"Hydra's {plugin[1]} plugin is missing: pip install 'dsh-runner[{plugin[1]}]'") from error
        raise
    if not multirun and config.hydra.mode != RunMode.MULTIRUN:
        return config, typed, False
    params = [Override.parse(f"{key}={value}") for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    return config, [*(each for each in params if all(each.key != other.key for other in typed)), *typed], True


def is_grid(config: Config) -> bool:
    return str(config.hydra.sweeper._target_).endswith(".BasicSweeper")


def grid_jobs(builder: Builder, overrides: Sequence[Override], *, multirun: bool) -> list[Job]:
    axes = [each.sweep(builder.composer.options) if multirun else [each] for each in overrides]
    check_job_count(math.prod(map(len, axes)))
    swept = [number for number, axis in enumerate(axes) if len(axis) > 1]
    arms = [arm_job(builder, chosen, [chosen[number] for number in swept]) for chosen in product(*axes)]
    check_sweep_settings([job.spec for job in arms])
    return with_repeats(arms)


def arm_job(builder: Builder, overrides: Sequence[Override], swept: Sequence[Override]) -> Job:
    job = builder.job([str(each) for each in overrides])
    return replace(job, spec=job.spec.model_copy(update={"arm": {each.key: _label(each) for each in swept}}))


def _label(swept: Override) -> str:
    if swept.key.rpartition(".")[2] in SKILL_KEYS and isinstance(swept.value, list):
        return "+".join(map(str, swept.value)) or NO_SKILLS
    return swept.as_text


def with_repeats(arms: list[Job], identical: Counter[str] | None = None) -> list[Job]:
    """Repeat the arms in rounds. Each starts one arm later, so that neither time nor a provider's cache favours one.

    `identical` counts the jobs that tasks cannot tell apart, over all calls for one sweep.
    """
    check_job_count(sum(job.spec.settings.repeats for job in arms))
    is_alone, identical = identical is None and len(arms) == 1, Counter() if identical is None else identical
    samples = []
    for job in arms:
        definition = "" if is_alone else digest(run_definition(job.spec, settings=False))
        samples.append(identical[definition])
        identical[definition] += 1
    jobs = []
    for repeat in range(max(job.spec.settings.repeats for job in arms)):
        for offset in range(len(arms)):
            job = arms[index := (repeat + offset) % len(arms)]
            if repeat < job.spec.settings.repeats:
                jobs.append(replace(job, spec=job.spec.model_copy(update={"repeat": repeat, "sample": samples[index]})))
    return jobs


def check_job_count(count: int) -> None:
    if count > JOBS:
        raise UserError(f"this sweep has over {JOBS:,} runs, which is the limit. Sweep fewer values.")


def check_sweep_settings(specs: list[RunSpec]) -> None:
    _check_objectives(specs)
    for key in SWEEP_WIDE:
        if len({attrgetter(key)(spec.settings) for spec in specs}) > 1:
            raise UserError(f"{key} holds for a whole sweep, so it cannot be swept. Give it one value.")
    if len({spec.scripted for spec in specs if spec.agents}) > 1:
        raise UserError("scripted and live results never mix. Sweep model=demo by itself.")


def _check_objectives(specs: list[RunSpec]) -> None:
    scores = [{name for task in spec.pipeline.tasks.values() for name in task.all_scores} for spec in specs]
    all_scores = set[str]().union(*scores)
    for spec, own in zip(specs, scores, strict=True):
        for name in set(spec.settings.lower_is_better) - all_scores:
            raise UserError(f"lower_is_better: {unknown('score', name, all_scores)}")
        for objective in spec.settings.objective:
            if objective.startswith(SCORE) and objective.removeprefix(SCORE) not in own:
                raise UserError(f"objective: in {spec.name}, {unknown('score', objective.removeprefix(SCORE), own)}")
            if objective == "cost" and any(agent.model.known_price is None for agent in spec.agents.values()):
                raise UserError("objective=cost needs a price for every model. Add one, or use objective=tokens.")
