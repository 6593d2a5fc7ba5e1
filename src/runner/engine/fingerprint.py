"""Hashes what decides a unit's result, and each of its scores. Resume and the cache both go by these hashes."""

from contextlib import suppress
from dataclasses import replace

from runner.engine.context import TaskHashes
from runner.engine.own_files import frozen_files
from runner.engine.unit import Unit
from runner.errors import TaskError
from runner.graph.definition import script_for, task_definition
from runner.graph.items import Fields, check_fields, fields_in, select, union, work_fields
from runner.harness.runtime import runtime_version
from runner.spec.base import digest
from runner.spec.task import TaskOrCheck


async def with_fingerprints(unit: Unit) -> Unit:
    """Return the unit with its fingerprint and the hash of each of its scorers. Its needs have finished."""
    work, fields = _task_hashes(unit).work
    own = [await frozen_files(unit, key) for key, part in unit.task.parts.items() if part.files and _is_work(key)]
    rounds = [] if unit.round is None else [unit.round, unit.previous_hash]
    fingerprint = digest([work, unit.key, select(unit.item, fields), await unit.task.fingerprint(unit), *own, *rounds])
    return await with_scorers(replace(unit, fingerprint=fingerprint))


def _is_work(key: str) -> bool:
    return not key.startswith("scores.")


async def with_scorers(unit: Unit) -> Unit:
    """Return the unit with the hashes of the scores that are due: the pairwise ones with a baseline, else the rest."""
    baseline, scorers = unit.run.baseline, {}
    theirs = baseline.work_hash(unit) if baseline else None
    for name, (scorer, fields) in _task_hashes(unit).scores.items():
        # A loop is scored once, as a whole.
        if (check := unit.task.scores[name]).is_pairwise == bool(baseline) and unit.round is None:
            own = []
            with suppress(TaskError):  # the score will say what it lacks
                own = await frozen_files(unit, f"scores.{name}.") if check.files else []
            scorers[name] = digest([scorer, select(unit.item, fields), theirs, *own])
    return replace(unit, scorers=scorers)


def _task_hashes(unit: Unit) -> TaskHashes:
    run, task = unit.run, unit.task

    def with_script(fields: Fields, *parts: TaskOrCheck) -> Fields:
        return union([fields, *(fields_in(script_for(run.spec, unit.name, part.uses)[1]) for part in parts)])

    if unit.name not in run.task_hashes:
        definition = task_definition(run.spec, unit.name, run.finished)
        sample = [run.spec.repeat, run.spec.sample, *run.place]
        files, *before = _starting_files(unit)
        seen = files if _may_open_files(unit) else run.workspaces.fingerprint_without_items(unit.name)
        work = digest([unit.name, definition["work"], [seen, *before], runtime_version(), sample])
        scores = {}
        for name, check in task.scores.items():
            unseen = [files] if seen != files and check.needs_workspace else []
            scorer = digest([name, definition["scores"][name], *unseen])
            scores[name] = scorer, with_script(check_fields(check), check)
        fields = with_script(work_fields(task), task, *task.checks.values())
        run.task_hashes[unit.name] = TaskHashes((work, fields), scores)
    return run.task_hashes[unit.name]


def _may_open_files(unit: Unit) -> bool:
    """Whether the work could read what the items of earlier tasks have left. An agent without tools cannot."""
    task, uses = unit.task, unit.task.uses
    if not uses.agent or uses.attachments or task.outputs or any(each.needs_workspace for each in task.checks.values()):
        return True
    agent = unit.run.spec.agent(unit.name)
    return agent.has_tools or bool(agent.plugin_files)


def _starting_files(unit: Unit) -> list[str]:
    """Hash the files that the task starts with. In the user's own folder, the work that went before stands for them."""
    run = unit.run
    before = [run.lineage[need] for need in run.graph.needs[unit.name] if run.spec.in_place is not None]
    return [run.workspaces.fingerprint(unit.name), *before]
