"""What a person sees and answers, on a real pseudo-terminal and without one."""

import os
import pty
import re
import select

import pytest
from support import bash

ASKING = {
    "draft": {"run": ["echo", "v1"]},
    "gate": {"approve": "Ship {{ tasks.draft.text }}?"},
    "ship": {"run": ["echo", "shipped: {{ tasks.gate.text }}"]},
}


def on_terminal(project, *args, answers=None):
    ours, theirs = pty.openpty()
    process = project.start(*args, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "120"})
    os.close(theirs)
    screen, answers = b"", dict(answers or {})
    try:
        while select.select([ours], [], [], 120)[0]:
            screen += os.read(ours, 65536)
            for question in [question for question in answers if question.encode() in screen]:
                os.write(ours, answers.pop(question).encode())
    except OSError:  # the other end has closed
        pass
    os.close(ours)
    return process.wait(), screen.decode()


def test_a_terminal_shows_each_tasks_state_and_tool(project):
    project.pipeline({"work": {"prompt": "go"}}, {"work": [bash("sleep 1.5"), {"text": "[bold]Done\x1b]0;title\x07"}]})
    code, screen = on_terminal(project, "pipeline=p", "model=demo")
    plain = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", screen)
    assert code == 0 and re.search(r"work +running +bash +[\d,]+ +\$0.00", plain)
    assert "[bold]Done" in plain and "\x1b]0;" not in screen


def test_piped_output_is_the_result_alone_with_plain_progress(project):
    project.pipeline({"work": {"prompt": "go"}}, {"work": [{"text": "The answer."}]})
    done = project.cli("pipeline=p", "model=demo")
    assert (
        done.out == "The answer.\n"
        and "work succeeded" in done.err
        and "scripted" in done.err
        and "\x1b" not in done.err
    )


def test_approval_is_asked_on_a_terminal(project):
    project.pipeline(ASKING)
    code, screen = on_terminal(project, "pipeline=p", answers={"Approve?": "maybe\ny 可以\n"})
    assert code == 0 and "Ship v1?" in screen and "shipped: 可以" in screen


def test_help_lists_the_projects_options_and_hydras_flags_work(project):
    project.write("conf/persona/诗人.yaml", {"prompt": "Rhyme."})
    assert "judge, 诗人" in project.cli("--help").out
    assert "prompt: Rhyme." in project.cli("persona=诗人", "--cfg", "job").out
    assert "Defaults List" in project.cli("--info", "defaults").out
    assert "--package,-p" in project.cli("--hydra-help").out and "sweeper:" in project.cli("-c", "hydra").out
    assert "go with --cfg" in project.cli("--resolve", code=2).err


@pytest.mark.slow
def test_a_sweep_shows_each_arms_running_score_and_where_it_has_ended(project):
    ask = {"for_each": "range(40) | list", "scores": {"right": {"match": "yes"}}}
    script = {"ask": [{"text": "{{ inputs.word }}", "delay": 0.1}]}
    project.pipeline({"ask": ask | {"prompt": "{{ inputs.word }} {{ item }}"}}, script, inputs={"word": ""})
    words = ["-m", "pipeline=p", "model=demo", "inputs.word=yes,no", "stop=decided", "concurrency=1"]
    code, screen = on_terminal(project, *words)
    plain = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", screen)
    assert code == 0 and re.search(r"yes +running +\d+/40, ask +right 1 ", plain)
    assert re.search(r"no +succeeded +\d+/40, ended after \d+: worse +right 0 ", plain)
