import re
import sys
from argparse import ArgumentParser, Namespace

from runner.chat.turns import Chat
from runner.cli.attend import attend
from runner.cli.outcome import report
from runner.config.compose import TOP_KEYS
from runner.errors import UserError
from runner.limits import CONTEXT_BYTES, MB
from runner.project import Project
from runner.sweep.sitting import Sitting
from runner.text import decode

_OVERRIDE = re.compile(r"[+~]{0,2}[A-Za-z_][\w./@-]*=.*", re.DOTALL | re.ASCII)
_PAST_TASK = re.compile(r"(last|\d{1,6}(-[0-9a-f]*)?)(\.\d+)?:.+")


def arguments(parser: ArgumentParser) -> None:
    parser.usage = "dsh-runner ask [TASK] [--session-id NAME] [--workspace DIR] [--json] [KEY=VALUE ...]"
    parser.epilog = "With no TASK, or with -, the task is read from stdin."
    parser.add_argument("--session-id", metavar="NAME", help="continue this conversation, or a past task's as RUN:TASK")
    parser.add_argument("--workspace", metavar="DIR", help="the folder that the agent writes in (workspace/)")
    parser.add_argument("--json", action="store_true", help="print run.json instead of the reply")


def main(project: Project, options: Namespace) -> int:
    words = [word for word in options.overrides if not _is_override(word)]
    overrides = [word for word in options.overrides if word not in words]
    if len(words) > 1:
        raise UserError(f"'{words[1]}' is neither the task nor a known KEY=VALUE. Put the whole task in quotes.")
    message = words[0] if words and words != ["-"] else _from_stdin()

    async def ask(sitting: Sitting) -> None:
        async with sitting.launcher() as launcher:
            await Chat(launcher).turn(
                message,
                session=options.session_id,
                overrides=overrides,
                workspace=options.workspace,
                follow_up=bool(_PAST_TASK.fullmatch(options.session_id or "")),
                on_start=lambda folder: setattr(sitting, "top", folder),
            )

    return report(attend(project, ask), as_json=options.json)


def _is_override(word: str) -> bool:
    """A task may well begin `x=3, so`. An override's key is known, or marked with + or ~."""
    key = word.partition("=")[0]
    return bool(_OVERRIDE.fullmatch(word)) and (key[0] in "+~" or key.partition(".")[0] in TOP_KEYS)


def _from_stdin() -> str:
    if sys.stdin.isatty():
        raise UserError('give the task, as in: ask "Summarise README.md", or pipe it in.')
    data = sys.stdin.buffer.read(CONTEXT_BYTES + 1)
    if len(data) > CONTEXT_BYTES:
        raise UserError(f"the task is over the limit of {CONTEXT_BYTES // MB} MB. Put it in a file, and name that.")
    return decode(data, "the task")
