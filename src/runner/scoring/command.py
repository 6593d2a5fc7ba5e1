"""`run`: a command whose exit code, or last line, is the score."""

import json
import os
import re
from contextlib import suppress
from typing import Any, Literal

from runner.engine.checks import Work, as_verdict
from runner.errors import CheckError
from runner.graph.definition import SCRIPT_SUFFIXES
from runner.spec.base import Argv
from runner.spec.task import Check, Uses
from runner.store.records import Verdict
from runner.tasks.processes import Exit, run_command

# How shells and interpreters name what they cannot start.
_CANNOT_START = re.compile(
    r"(?:No module named|Cannot find module|can't open file|cannot open) '?(?P<after>[^\s':]+)"
    r"|(?<![^\s:])(?P<before>[^\s:]+): (?:(?:command )?not found|No such file|Permission denied|Exec format error)"
)
_WORD = re.compile(r"""(?:\{\{.*?\}\}|[^\s;&|<>()'"=])+""")
_CONSTANTS = {"true": True, "false": False}


class CommandCheck(Check):
    unsupported_keys = ("file",)

    run: Argv
    score_from: Literal["exit", "stdout"] | None = None

    @property
    def uses(self) -> Uses:
        return Uses(commands=True)

    @property
    def named_paths(self) -> list[str]:
        words = [word for part in self.run for word in (part, *_WORD.findall(part))]
        # A path with a template in it may be any file in the folder that it starts with.
        paths = [
            os.path.dirname(word.partition("{{")[0]) if "{{" in word else word.partition("::")[0] for word in words
        ]
        paths += [word.replace(".", "/") + ".py" for word in words]  # as for python -m
        return [path for path in map(os.path.normpath, paths) if path != "."]

    async def evaluate(self, work: Work) -> Verdict:
        argv = [await work.render(part) for part in self.run]
        done = await run_command(work.attempt, argv)
        # The arguments of a hidden check may be its tests, or name them.
        command = "its command" if self.has_own_folder else f"`{' '.join(argv)}`"
        if problem := _start_failure(work, argv, done):
            raise CheckError(f"{command} cannot start: {problem}. A script must be among the check's `files`.")
        line = done.stdout.strip().rpartition("\n")[2].strip()
        printed = done.data if isinstance(done.data, dict) else _value_of(line)
        is_object = isinstance(printed, dict) and "score" in printed
        if self.score_from == "stdout":
            if done.code:
                raise CheckError(f"{command} gave no score. It failed with {done.failure_text}")
            if not is_object and not isinstance(printed, int | float):
                raise CheckError(
                    f'the last line of {command} is {line[:80]!r}, not a number, true, false or {{"score": ...}}'
                )
            return as_verdict(printed, f"{command} printed {line}")
        if self.score_from is None and is_object and not done.code:
            return as_verdict({"passed": True, **printed}, "")
        # A check only passes or fails, and there the exit code has always decided.
        if self.score_from is None and work.is_score and isinstance(printed, int | float):
            raise CheckError(
                f"{command} printed {line[:40]} last, which may or may not be its score. Add `score_from: stdout` to "
                "read the last line, or `score_from: exit` to go by the exit code."
            )
        return Verdict.of(not done.code, f"{command} failed with {done.failure_text}")


def _value_of(line: str) -> Any:
    """Read a line as JSON, or as Python prints a number or a boolean."""
    for parse in (json.loads, float):
        with suppress(ValueError, RecursionError):
            return parse(line)
    return _CONSTANTS.get(line.lower())


def _start_failure(work: Work, argv: list[str], done: Exit) -> str | None:
    """Say why the command's own program or script did not start, unless that was the agent's to provide."""
    if not done.code or "Traceback (most recent call last)" in done.stderr:
        return None
    words = {os.path.basename(word): word for part in argv for word in _WORD.findall(part)}
    for line in (line[:500].strip() for line in done.stderr.splitlines()[-20:]):
        found = _CANNOT_START.search(line)
        word = words.get(os.path.basename(found["after"] or found["before"])) if found else None
        # A missing file of any other kind is one that the agent has not written.
        is_code = word and (done.code in (126, 127) or "No module named" in line or word.endswith(SCRIPT_SUFFIXES))
        if word and is_code and not _is_agents(work, word, is_on_path=done.code == 127 and "/" not in word):
            return line
    return None


def _is_agents(work: Work, word: str, *, is_on_path: bool) -> bool:
    """Whether the agent was asked for this file or module, or has removed or spoilt it."""
    attempt, path = work.attempt, os.path.normpath(word)
    if is_on_path and not word.endswith(SCRIPT_SUFFIXES):
        return False
    names = [path] if "/" in word or word.endswith(SCRIPT_SUFFIXES) else [f"{path}.py", f"{path}/"]
    if any(name in attempt.workspace.manifest for name in names):
        return not any(map(attempt.workspace.file, names))
    return any(name in attempt.prompt or name in attempt.outputs or attempt.workspace.file(name) for name in names)
