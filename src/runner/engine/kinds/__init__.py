"""One module for each kind of task that works in a workspace."""

from collections.abc import Awaitable, Callable

from runner.engine.kinds import call, command, prompt, team
from runner.engine.unit import Answer, Attempt

KINDS: dict[str, Callable[[Attempt], Awaitable[Answer]]] = {
    "prompt": prompt.perform,
    "run": command.perform,
    "call": call.perform,
    "team": team.perform,
}
