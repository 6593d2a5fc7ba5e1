"""Compares a replay with the run that it replayed."""

import re
from itertools import zip_longest

from runner.store.folder import RunFolder
from runner.store.records import Result
from runner.store.sessionlog import Conversation

# Workspaces, temporary folders and skills lie somewhere new in each run. Tools show them by an alias.
_SCRATCH = re.compile(r"/[^\s\"'<>]*dsh-runner-\w+(/[a-z]+-\d{6})?|/dsh/(tmp|run)\b")


def divergences(recorded: RunFolder, replay: RunFolder) -> list[str]:
    """Say, for each unit whose outcome is not the same, what differs and where that began."""
    before, after = _results(recorded), _results(replay)
    found = []
    for unit in dict.fromkeys([*before, *after]):
        old, new = before.get(unit), after.get(unit)
        if old is None or new is None:
            found.append(f"{unit}: it ran only in the {'replay' if new else 'recorded run'}")
        elif difference := _difference(old, new):
            step = _first_different_step(recorded, old, new)
            found.append(f"{unit}: {difference}" + (f". It first diverged at {step}" if step else ""))
    return found


def _results(folder: RunFolder) -> dict[str, Result]:
    return {result.unit: result for result in folder.read().all_results}


def _difference(old: Result, new: Result) -> str | None:
    if old.status != new.status:
        return f"it {old.status}, and in the replay it {new.status}" + (f" ({new.error})" if new.error else "")
    before, after = {**old.files, **old.outputs}, {**new.files, **new.outputs}
    if names := sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name)):
        return f"{', '.join(names[:5])} {'differs' if len(names) == 1 else 'differ'}"
    if old.data != new.data:
        return "its data differs"
    if _anywhere(old.text) != _anywhere(new.text):
        return "its text differs"
    # A job that is replayed without its sweep gets no pairwise scores.
    differs = any(name not in old.scores or old.scores[name].score != each.score for name, each in new.scores.items())
    if differs:
        return "its scores differ"
    return "it was asked something else" if _anywhere(old.prompt) != _anywhere(new.prompt) else None


def _first_different_step(folder: RunFolder, old: Result, new: Result) -> str | None:
    if _anywhere(old.prompt) != _anywhere(new.prompt):
        return "its prompt"
    for role in (role for role in old.sessions if role in new.sessions):
        logs = [Conversation.read(folder.project.root / result.sessions[role]) for result in (old, new)]
        steps = [[call for call in log.calls if not call.error] for log in logs]
        for number, (before, after) in enumerate(zip_longest(*steps), 1):
            if before is None or after is None:
                return f"step {number} of the {role}, which only one of them has"
            for was, now in zip(before.tools, after.tools, strict=False):
                if _anywhere(was.result or "") != _anywhere(now.result or ""):
                    gave = f"{was.name} gave {was.result!r:.200}, and now {now.result!r:.200}"
                    return f"step {number} of the {role}: {gave}"
    return None


def _anywhere(text: str) -> str:
    return _SCRATCH.sub(".", text)
