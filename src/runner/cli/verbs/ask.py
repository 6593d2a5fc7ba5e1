import re
import shlex
import sys
from argparse import ArgumentParser, Namespace

from runner.chat.turns import Chat
from runner.cli.format import eprint, program
from runner.cli.summary import report
from runner.cli.terminal import run_with_progress
from runner.config.compose import TOP_KEYS
from runner.errors import UserError
from runner.limits import CONTEXT_BYTES, MB
from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.store.named_sessions import TASK
from runner.text import decode

_OVERRIDE = re.compile(r"\+{0,2}([A-Za-z_][\w./@-]*)=.*|~([A-Za-z_][\w./@-]*)(=.*)?", re.DOTALL | re.ASCII)
SHELL_NOTICE = "The shell's folder and variables last only while one process lives, so each `ask` starts a new shell."


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "dsh-runner ask [TASK] [-] [--session-id NAME] [--workspace DIR] [--json] [KEY=VALUE ...]"
    parser.epilog = f"With no TASK, stdin is the task. With TASK and -, stdin is added to it. {SHELL_NOTICE}"
    parser.add_argument("--session-id", metavar="NAME", help="continue this conversation, or a past task's as RUN:TASK")
    parser.add_argument("--workspace", metavar="DIR", help="the folder that the agent writes in (workspace/)")
    parser.add_argument("--json", action="store_true", help="print run.json instead of the reply")


def main(project: ProjectDir, options: Namespace) -> int:
    overrides = [word for word in options.overrides if _is_override(word)]
    words = [word for word in options.overrides if word != "-" and word not in overrides]
    if len(words) > 1:
        raise UserError(f"'{words[1]}' is neither the task nor a known KEY=VALUE. Put the whole task in quotes.")
    if "-" in options.overrides or not words:
        words.append(_read_stdin())

    def on_start(folder: RunFolder) -> None:
        if (spec := folder.spec()).history and "persistent-bash" in spec.agent(TASK).plugins.rows:
            eprint(SHELL_NOTICE)

    turn = {"session": options.session_id, "overrides": overrides, "workspace": options.workspace, "on_start": on_start}
    runner = run_with_progress(project, lambda runner: Chat(runner).turn("\n\n".join(words), **turn))
    code = report(runner, as_json=options.json)
    if runner.latest and (name := runner.latest.state.record.session) != options.session_id:
        eprint(f'Reply with: {program()} ask --session-id {shlex.quote(name or "")} "..."')
    return code


def _is_override(word: str) -> bool:
    """Whether a word is an override. A task may begin `x=3, so`, but a mistyped key must not be paid for as a task."""
    match = _OVERRIDE.fullmatch(word)
    is_one_word = word.isascii() and len(word.split()) == 1
    return bool(match and (word[0] in "+~" or match[1].partition(".")[0] in TOP_KEYS or is_one_word))


def _read_stdin() -> str:
    if not sys.stdin or sys.stdin.isatty():
        raise UserError('give the task, as in: ask "Summarise README.md", or pipe it in.')
    data = sys.stdin.buffer.read(CONTEXT_BYTES + 1)
    if len(data) > CONTEXT_BYTES:
        raise UserError(f"the task is over the limit of {CONTEXT_BYTES // MB} MB. Put it in a file, and name that.")
    return decode(data, "the task")
