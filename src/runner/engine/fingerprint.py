"""Hashes what decides a unit's result, and each of its scores. Resume and the cache both go by these hashes."""

from dataclasses import replace

from runner.engine.unit import Unit
from runner.graph.definition import task_definition
from runner.harness.runtime import runtime_version
from runner.spec.base import digest


async def with_fingerprints(unit: Unit) -> Unit:
    """Return the unit with its fingerprint and the hash of each of its scorers. Its needs have finished."""
    run = unit.run
    if unit.name not in run.task_hashes:
        definition = task_definition(run.spec, unit.name, run.finished)
        sample = [run.spec.repeat, run.spec.sample]
        work = digest([unit.name, definition["work"], _starting_files(unit), runtime_version(), sample])
        run.task_hashes[unit.name] = work, {name: digest([name, each]) for name, each in definition["scores"].items()}
    work, scorers = run.task_hashes[unit.name]
    fingerprint = digest([work, unit.key, unit.item, await unit.task.fingerprint(unit)])
    return replace(unit, fingerprint=fingerprint, scorers=scorers)


def _starting_files(unit: Unit) -> list[str]:
    """Hash the files that the task starts with. In the user's own folder, the work that went before stands for them."""
    run = unit.run
    before = [run.lineage[need] for need in run.graph.needs[unit.name] if run.spec.in_place is not None]
    return [run.workspaces.fingerprint(unit.name), *before]
