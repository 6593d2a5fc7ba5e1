"""Follows each page of the manual as a reader does, in an empty project.

A block with `title="PATH"` is saved there, and `sh` blocks run in order in one shell. `console` blocks are only shown.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
from support import UserProject

from runner import limits
from runner.scoring import FORMS
from runner.spec.agent import AgentChoice, McpServer, Model, Price, Sandbox
from runner.spec.pipeline import Pipeline
from runner.spec.script import Step
from runner.spec.settings import Mlflow, Settings
from runner.spec.task import Check, Task, classes_of
from runner.tasks import KINDS
from runner.yamlfile import parse_yaml

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^( *)(`{3,})(\w*)([^\n]*)\n(.*?)^\1\2$", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    """(line, language, title, text) of each fenced block."""
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        title = re.search(r'title="([^"]+)"', match[4])
        yield text.count("\n", 0, match.start()) + 1, match[3], title and title[1], textwrap.dedent(match[5])


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def follow(page, folder):
    """The exit code and all that was printed."""
    script = []
    for line, language, title, text in blocks(page):
        if title:
            path = shlex.quote(title)
            script.append(f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} > {path}')
        elif language == "sh":
            script += [f"echo '--- {page.name}, line {line}'", text]
    project = UserProject(folder / "project")
    (folder / "page.sh").write_text("\n".join(script), encoding="utf-8")
    with (folder / "page.log").open("w+", encoding="utf-8", errors="replace") as log:
        shell = subprocess.Popen(
            ["bash", "-e", str(folder / "page.sh")],
            cwd=project.root,
            env=project.environment({"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            code = shell.wait(900)
        finally:
            with suppress(OSError):  # what the page left running
                os.killpg(shell.pid, signal.SIGTERM)
        log.seek(0)
        return code, log.read()


@pytest.mark.slow
@each_page
def test_commands_work(page, tmp_path):
    code, printed = follow(page, tmp_path)
    assert code == 0, printed[-6000:]
    assert "Traceback (most recent call last)" not in printed, printed[-6000:]


def test_a_page_with_a_failing_command_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text('```text title="a/b.txt"\nit\'s $HOME\n```\n```sh\ncat a/b.txt\nfalse\necho not reached\n```\n')
    assert follow(page, tmp_path) == (1, "--- page.md, line 4\nit's $HOME\n")


@each_page
def test_yaml_parses(page):
    for line, language, _, text in blocks(page):
        if language == "yaml":
            assert parse_yaml(text, f"{page.name}, the block at line {line}") is not None


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target


@pytest.mark.parametrize(
    ("page", "kinds"),
    [
        ("config", [Settings, Mlflow]),
        ("pipelines", [Pipeline, Task, *classes_of("tasks", KINDS, KINDS)]),
        ("scores", [Check, *classes_of("scoring", FORMS, FORMS)]),
        ("models", [Model, Price]),
        ("agents", [McpServer, AgentChoice]),
        ("sandbox", [Sandbox]),
        ("demo", [Step]),
    ],
)
def test_every_key_is_in_the_manual(page, kinds):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    keys = {field.alias or name for kind in kinds for name, field in kind.model_fields.items()}
    assert not {key for key in keys if not re.search(rf"[`.{{]{key}[`.:]|\b{key}: ", text)}


LIMIT_ROWS = {
    "A pipeline, config, prompt, skill or `.env` file": "CONFIG_BYTES",
    "Values in one YAML file, with aliases expanded": "YAML_NODES",
    "Nesting in a YAML file": "YAML_DEPTH",
    "Nesting in a value on the command line": "VALUE_DEPTH",
    "Tasks in a pipeline, with those that it calls": "TASKS",
    "Nesting of pipelines": "PIPELINE_DEPTH",
    "`max_rounds`": "ROUNDS",
    "Scratch files of one attempt, past which the largest are [not stored](pipelines.md#workspaces)": "SCRATCH_BYTES",
    "Items in a fan-out": "ITEMS",
    "Runs in a sweep": "JOBS",
    "A data file for `for_each` or `report`, or a file that a check reads": "DATA_BYTES",
    "Lines in a data file": "DATA_LINES",
    "Cells in an Excel sheet or a Parquet file": "DATA_CELLS",
    "An Office file once it is unpacked": "UNPACKED_BYTES",
    "A `context` file, or a file that a judge is shown": "CONTEXT_BYTES",
    "A rendered template": "PROMPT_CHARS",
    "What a command prints, or a function returns": "OUTPUT_BYTES",
    "Files in one entry of `files`, or left by one task": "FOLDER_FILES",
    "Nesting of folders there": "FOLDER_DEPTH",
    "Nesting in an item, or in a task's data": "DATA_DEPTH",
    "Processor time for one template, regex or schema check": "WORKER_SECONDS",
    "Memory for one of those, beyond what its input needs": "WORKER_BYTES",
    "Size of one entry of `files`, or of a git workspace": "FOLDER_BYTES",
}


def test_the_manual_states_the_limits_that_hold():
    table = (ROOT / "docs/limits.md").read_text("utf-8").partition("|---|---|\n")[2].partition("\n\n")[0]
    stated = []
    for row in table.splitlines():
        what, number, unit = re.fullmatch(r"\| (.+) \| ([\d,]+) ?(\w*) \|", row).groups()
        stated.append((LIMIT_ROWS[what], int(number.replace(",", "")) * {"MB": 2**20, "GB": 2**30}.get(unit, 1)))
    assert sorted(stated) == sorted(each for each in vars(limits).items() if each[0].isupper() and each[0] != "MB")
