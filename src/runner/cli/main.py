"""The command line: finds the verb, and turns errors into messages and exit codes."""

import argparse
import gc
import io
import os
import sys
from importlib import import_module

from runner.cli import BAD_USAGE, FAILED, INTERRUPTED
from runner.errors import UserError, is_disk_full, unknown

# Verb -> what it does. Its module is cli/verbs/VERB.py, and is imported only when it is used.
VERBS = {
    "plan": "check a pipeline and show what would run",
    "resume": "continue a run or sweep, keeping what is finished",
    "rescore": "score a run's or sweep's stored work again, as a new run",
    "rerun": "run again from a run's frozen config and files",
    "replay": "repeat a run offline from its recorded model replies",
    "approve": "answer a waiting task, and continue its run",
    "runs": "list runs and sweeps",
    "results": "show a run's results, item by item",
    "compare": "say which arm of a sweep is better, and at what cost",
    "sync": "upload the runs that MLflow lacks",
    "cache": "prune the task cache",
    "ui": "start the MLflow UI",
    "doctor": "check this machine and project",
    "init": "start a project in this folder",
    "skills": "list the skills that tasks can load",
    "ask": "give one agent a task, or continue a conversation",
    "sessions": "list, show, search and remove conversations",
    "serve": "start the HTTP bridge",
    "team": "look at a team, talk to it, reset it or dissolve it",
    "kb": "sync and search knowledge bases",
    "todo": "keep a project's todos",
    "schedule": "list and run scheduled work",
}


def main() -> None:
    gc.set_threshold(50_000)  # collecting during imports finds nothing, and takes a tenth of their time
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # it would read every installed package's metadata
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a container's locale may be ASCII
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except UserError as error:
        code = _report_error(str(error), BAD_USAGE)
    except KeyboardInterrupt:
        code = INTERRUPTED
    except BrokenPipeError:  # as in `runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = FAILED
    except OSError as error:
        code = _report_error(_describe_os_error(error), FAILED)
    gc.freeze()  # spares the interpreter a last collection
    sys.exit(code)


def _dispatch(argv: list[str]) -> int:
    from runner.project_dir import ProjectDir

    if argv[:1] in (["run"], ["help"]):
        argv = argv[1:] if argv[0] == "run" else [*argv[1:], "--help"]
    verb = argv[0] if argv and argv[0] in VERBS else None
    if not verb and argv and argv[0].isidentifier():
        from runner.config.layout import option_file

        is_pipeline = any(option_file(root, f"pipeline/{argv[0]}") for root in ProjectDir.open().roots)
        raise UserError(f"write pipeline={argv[0]}." if is_pipeline else unknown("verb", argv[0], VERBS))
    module = import_module(f"runner.cli.verbs.{verb or 'run'}")
    prog, description = f"dsh-runner {verb or ''}".strip(), VERBS.get(verb or "")
    parser = argparse.ArgumentParser(prog, description=description, add_help=bool(verb), allow_abbrev=False)
    parser.set_defaults(verbs=VERBS)  # for --help
    module.add_arguments(parser)
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="config overrides")
    options = parser.parse_intermixed_args(argv[1:] if verb else argv)
    return int(module.main(ProjectDir.open(), options))


def _describe_os_error(error: OSError) -> str:
    if is_disk_full(error):
        return "the disk is full. Free some space. A run that had started continues with: dsh-runner resume last"
    if error.filename is None:
        raise error
    return f"cannot use {error.filename}: {error.strerror}."


def _report_error(message: str, code: int) -> int:
    from runner.cli.format import eprint
    from runner.redaction import Redactor

    eprint(f"error: {Redactor(os.environ)(message)}")
    return code
