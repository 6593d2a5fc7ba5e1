"""The command line inside the test's own process, for commands that start no run. It saves a second a command."""

import io
import os
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest
from support import Done

from runner.cli.main import main
from runner.config.build import Builder
from runner.launch.command import Command
from runner.project_dir import ProjectDir


def cli(project, *args, code=0):
    with (
        chdir(project.root),
        patch.dict(os.environ),
        patch.object(sys, "argv", ["dsh-runner", *args]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    assert ending.value.code == code, f"exit code {ending.value.code}\n{out.getvalue()}\n{err.getvalue()}"
    return Done(code, out.getvalue(), err.getvalue())


def refusal(project, *args):
    """What a run of the pipeline `p` is refused with. It must leave no run behind."""
    done = cli(project, "pipeline=p", *args, code=2)
    assert not done.out
    assert not list(project.root.glob("outputs/*/*/run.json"))
    return done.err


def specs(project, *args, sweep=False):
    """What the pipeline `p` would run with these arguments."""
    with patch.dict(os.environ):
        builder = Builder(ProjectDir.open(project.root), dry=True)
        return [job.spec for job in Command.of(builder, ["pipeline=p", *args], multirun=sweep).jobs]
