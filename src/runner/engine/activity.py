"""How the agent worked, for checks that read `tools`, `tool_calls`, `steps`, `tokens`, `cost` or `seconds`."""

import asyncio
from collections.abc import Collection
from typing import Any

from runner.engine.unit import Attempt
from runner.errors import CheckError
from runner.graph.schemas import SUBMIT_TOOL
from runner.store.records import Spending, is_judge, with_parts
from runner.store.sessionlog import Conversation


async def activity(attempt: Attempt, names: Collection[str], *, is_score: bool) -> dict[str, Any]:
    """Look these variables up. A score sees the stored result, and a check the attempt so far."""
    unit = attempt.unit
    if is_score or unit.task.inner:
        work = [each for each in with_parts([unit.result], unit.run.folder.state.results) if not each.has_parts]
        spent, logs = unit.run.external.spending(unit.id, unit.result.spending), [each.sessions for each in work]
    else:
        spent, logs = Spending.of(attempt.usage, attempt.seconds), [attempt.sessions]
    if "cost" in names and spent.list_usd is None:
        raise CheckError("the model has no price, so there is no cost. Give it a price, or read `tokens`.")
    found: dict[str, Any] = {"tokens": spent.tokens.total, "cost": spent.list_usd, "seconds": spent.seconds}
    if found.keys() >= {*names}:
        return found
    paths = [unit.run.folder.project.root / log for own in logs for role, log in own.items() if not is_judge(role)]
    try:
        conversations = await asyncio.to_thread(list, map(Conversation.read, paths))
    except FileNotFoundError as error:
        raise CheckError(f"the session log {error.filename} is gone.") from error
    steps = [call for each in conversations for call in each.calls if not call.error and not call.compaction]
    calls = sorted((tool for step in steps for tool in step.tools), key=lambda tool: tool.started)
    tools = [tool.name for tool in calls if tool.name != SUBMIT_TOOL]
    return found | {"tools": tools, "tool_calls": len(tools), "steps": len(steps)}
