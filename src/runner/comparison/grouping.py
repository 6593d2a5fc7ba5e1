"""Sorts runs into arms, and says what tells the arms apart."""

import re
from collections import Counter
from collections.abc import Sequence

from runner.comparison.arms import Arm, Run, arm_name
from runner.comparison.setup import brief
from runner.errors import UserError
from runner.graph.definition import flatten_definition, run_definition
from runner.graph.templates import as_text
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder

HASH = re.compile(r"^([0-9a-f]{10})[0-9a-f]{54}")


def arms_of(chosen: Sequence[RunFolder | list[Arm]]) -> list[Arm]:
    """Group runs into arms. A sweep has its own, and so has a saved baseline, which comes as a list of them.

    Single runs of one config are repeats, unless all are alike.
    """
    groups: dict[object, Arm] = {}
    for top in chosen:
        if isinstance(top, list):
            groups |= {id(arm): arm for arm in top}
            continue
        for folder in top.runs():
            run = Run(folder, folder.read())
            key = frozenset(flat_config(run.spec).items()) if folder is top else (top.id, *run.record.arm.items())
            arm = groups.setdefault(key, Arm(arm_name(run.record.arm) or run.record.pipeline))
            if run.record.status == "skipped" and arm.runs:
                arm.skipped += 1
            else:
                arm.runs.append(run)
    arms = list(groups.values())
    _check([run for arm in arms for run in arm.runs])
    if len(chosen) > 1:
        arms = arms if len(arms) > 1 else [Arm("", [run]) for run in arms[0].runs]
        _name_by_config(arms)
    names, in_top = Counter(arm.name for arm in arms), Counter((arm.top, arm.name) for arm in arms)
    for arm in (arm for arm in arms if names[arm.name] > 1 or not arm.name):
        arm.name = f"{arm.name} {arm.top if in_top[arm.top, arm.name] == 1 else arm.runs[0].record.id}".strip()
    return arms


def versions_of_each_arm(arms: Sequence[Arm]) -> list[list[Arm]]:
    """Group the arms of several sweeps by their swept values, if later sweeps repeat some of the first's.

    An arm that only a later sweep has is put with the very first.
    """
    groups = {frozenset(arm.runs[0].record.arm.items()): [arm] for arm in arms if arm.top == arms[0].top}
    later = [(frozenset(arm.runs[0].record.arm.items()), arm) for arm in arms if arm.top != arms[0].top]
    if len(groups) < 2 or not any(values in groups for values, _ in later):
        return []
    for values, arm in later:
        groups.get(values, next(iter(groups.values()))).append(arm)
    return [group for group in groups.values() if len(group) > 1]


def _check(runs: list[Run]) -> None:
    if twice := [name for name, count in Counter(run.record.id for run in runs).items() if count > 1]:
        raise UserError(f"run {twice[0]} is named twice. Name each run, or its sweep, once.")
    if len({run.record.scripted for run in runs if run.record.calls or run.record.reused.calls}) > 1:
        raise UserError("scripted and live results never mix. Compare the runs of model=demo by themselves.")


def _name_by_config(arms: list[Arm]) -> None:
    differing = choices_diff(arms)
    for arm in arms:
        own = arm.setup.choices
        arm.name = arm_name({key: arm.runs[0].record.arm.get(key, own[key]) for key in differing if key in own})


def choices_diff(arms: Sequence[Arm]) -> dict[str, list[str | None]]:
    """List each option, input and typed key that differs, with its value in each arm."""
    keys = dict.fromkeys(key for arm in arms for key in arm.setup.choices)
    rows = {key: [arm.setup.choices.get(key) for arm in arms] for key in keys}
    return {key: values for key, values in rows.items() if len({*map(brief, values)}) > 1}


def config_diff(specs: Sequence[RunSpec]) -> dict[str, list[str | None]]:
    """List each key that differs, with its value in each spec."""
    configs = [flat_config(spec) for spec in specs]
    rows: dict[tuple[str, tuple[str | None, ...]], list[str]] = {}
    for task, key in dict.fromkeys(place for config in configs for place in config):
        values = tuple(config.get((task, key)) for config in configs)
        if len(set(values)) > 1:
            rows.setdefault((key, values), []).append(task)
    # Most tasks share an agent, so one row speaks for all of them.
    return {key + (f" ({', '.join(tasks)})" if any(tasks) else ""): list(row) for (key, row), tasks in rows.items()}


def flat_config(spec: RunSpec) -> dict[tuple[str, str], str]:
    """List, by task and key, all that decides what a run does, with the options and inputs that it was given."""
    given = {**spec.choices, **{f"inputs.{name}": value for name, value in spec.inputs.items()}}
    decided = {
        key: value for key, value in flatten_definition(run_definition(spec)).items() if not key[1].startswith("inputs")
    }
    flat = {("", key): value for key, value in given.items()} | decided
    return {place: HASH.sub(r"\1", as_text(value)) for place, value in flat.items()}
