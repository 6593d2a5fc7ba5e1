"""Kills and provider faults at random moments. FAULT_TRIALS=100 is the full measure."""

import os
import random
import time
from contextlib import suppress

import psutil
import pytest
from support import artifact, bash, is_alive, prompt_of, runtimes_of, wait_for

from runner.mock_model.messages import Reply

TASKS = {
    "plan": {"prompt": "plan"},
    "each": {"for_each": ["a", "b", "c"], "prompt": "each/{{ item }}", "needs": ["plan"]},
    "side": {"prompt": "side", "needs": ["plan"]},
    "deep": {
        "for_each": ["x", "y"],
        "until": "round == 2",
        "with": {"unit": "deep/{{ item }}/round-{{ round }}"},
        "pipeline": {
            "inputs": {"unit": "???"},
            "tasks": {"a": {"prompt": "{{ inputs.unit }}/a"}, "b": {"prompt": "{{ inputs.unit }}/b", "needs": "a"}},
        },
    },
    "last": {"prompt": "last", "needs": ["each", "side", "deep"]},
    "sum": {"run": ["sh", "-c", "cat *.txt each/*/*.txt deep/*/*.txt > all"], "needs": ["last"], "outputs": ["all"]},
}
UNITS = ["last", "plan", "side", "each/a", "each/b", "each/c"]
UNITS += [f"deep/{item}/round-{n}/{task}" for item in "xy" for n in (1, 2) for task in "ab"]
STEPS = 2
EXPECTED = "".join(f"{unit} {step}\n" for unit in UNITS for step in range(STEPS))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_TRIALS", "6"))))
def test_every_run_resumes_to_the_same_outputs(project, model, seed, tmp_path):
    chance, paid_twice, latest = random.Random(seed), [], {}

    def finished():
        results = [event["result"] for event in project.events() if event["type"] == "result"]
        return {result["unit"] for result in results if result["status"] == "succeeded"}

    def reply(request):
        unit, step = prompt_of(request), len(request.tool_results)
        # Only the latest call of a unit can have been in flight, or waiting for its tool.
        paid_twice.extend([(unit, step)] if unit in finished() or step < latest.get(unit, 0) else [])
        latest[unit] = step
        # Appending shows it if a retry does not start from a clean workspace.
        command = bash(f"echo {unit} {step} >> {unit.replace('/', '-')}.txt; sleep 0.1")["args"]
        fault = chance.choice([429, 500, "drop", "stall"]) if chance.random() < 0.15 else None
        return Reply("ok", [] if step == STEPS else [("bash", command)], delay=chance.random() / 10, fault=fault)

    model.reply = reply
    project.pipeline(TASKS)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command, seen = ["pipeline=p", "model.idle_timeout=1"], set()
    for _ in range(2):
        requests = len(model.requests)
        process = project.start(*command, env={"TMPDIR": str(scratch)})
        wait_for(lambda: len(model.requests) > requests or process.poll() is not None)  # noqa: B023
        time.sleep(chance.random() * 2)
        with suppress(psutil.NoSuchProcess):
            seen |= set(psutil.Process(process.pid).children(recursive=True))
            for victim in chance.choice([[process], runtimes_of(process), [*runtimes_of(process), process]]):
                victim.kill()
        assert "Traceback" not in process.communicate()[1]
        command = ["resume", "last"]
    wait_for(lambda: not any(map(is_alive, seen)) and not any(scratch.iterdir()))
    model.reply = lambda request: Reply(**{**vars(reply(request)), "fault": None})

    assert artifact(project.cli(*command, "--json").json, "sum/all") == EXPECTED
    assert paid_twice == []
