"""Finds the knowledge bases that tasks read, and indexes them before a run, within its budget."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from runner.engine.budget import Meter, price_call
from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.run import RunSpec
from runner.store.records import Tokens, Usage

if TYPE_CHECKING:
    from runner.knowledge.base import Base

QUIET_SECONDS = 3


def bases_of(project: ProjectDir, spec: RunSpec, task: str) -> dict[str, Base]:
    """Open the bases in the task's `context`, and the project's. An agent with no tools gets only the former."""
    if not spec.knowledge or not (uses := spec.pipeline.tasks[task].uses).agent:
        return {}
    from runner.knowledge.base import Base

    names = [each.knowledge for each in uses.attachments if each.knowledge]
    if spec.settings.project and spec.agent(task).plugins.tools != ():
        names += spec.settings.project.knowledge
    return {name: Base(project, name, spec.knowledge[name]) for name in names if name in spec.knowledge}


async def sync_bases(project: ProjectDir, specs: Sequence[RunSpec], spent: Usage) -> None:
    """Bring every base that these runs can read up to date, which also tries its embedding model.

    What that costs is added to `spent`.
    """
    # Repeats share their parts.
    reading = {
        id(spec.knowledge): spec for spec in specs if spec.knowledge and not (spec.replay_of or spec.rescore_of)
    }.values()
    bases = {}
    for spec in reading:
        for base in (base for _, own, task in spec.walk() for base in bases_of(project, own, task).values()):
            if spec.scripted:
                base.check_free()
            bases[base.name, base.spec] = base
    for base in bases.values():
        budget = specs[0].settings.budget
        limits = {"budget.sweep": budget.sweep} | ({"budget": budget} if len(specs) == 1 else {})
        report_spending(base, spent.add)
        await in_thread(base, partial(_sync, [Meter(each, key, spent, 0) for key, each in limits.items()]))


def report_spending(base: Base, note: Callable[[Usage], None]) -> None:
    """Tell `note` what each of the base's paid calls costs."""
    price = base.spec.embedding.price if base.spec.embedding else None
    base.on_spent = lambda tokens, estimated: note(price_call(Tokens(input=tokens), price, estimated=estimated))


async def in_thread[T](base: Base, work: Callable[[Base], T]) -> T:
    """Run work on a base in a thread. Cancelling this stops the work too, or the process could not end."""
    try:
        return await asyncio.to_thread(work, base)
    except asyncio.CancelledError:
        base.stop.set()
        raise


def _sync(meters: list[Meter], base: Base) -> None:
    """Sync a base, and log long waits and unread files, since no run exists yet to journal them."""
    log, next_word = logging.getLogger(__name__), time.monotonic() + QUIET_SECONDS

    def progress(doing: str, done: int, total: int) -> None:
        nonlocal next_word
        if base.stop.is_set():
            raise asyncio.CancelledError
        for budget in meters if doing == "embedding" else ():
            if budget.exhausted:
                raise UserError(
                    f"indexing it has used up {budget.key}, at {budget.spent.tokens.total:,} tokens. That work is "
                    f"kept. Run again with a higher {budget.key}, or finish it with: kb sync {base.name}"
                )
        if time.monotonic() > next_word:
            log.warning("knowledge base %r: %s%s", base.name, doing, f" {done:,} of {total:,}" if total else "")
            next_word = time.monotonic() + 5 * QUIET_SECONDS

    if base.sync(progress).total() and (failed := sum(file.state == "failed" for file in base.status().files)):
        log.warning("knowledge base %r cannot read %d of its files. `kb status` says why.", base.name, failed)
