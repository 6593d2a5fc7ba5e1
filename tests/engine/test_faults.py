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
    "last": {"prompt": "last", "needs": ["each", "side"]},
    "sum": {"run": ["sh", "-c", "cat *.txt each/*/*.txt > all"], "needs": ["last"], "outputs": ["all"]},
}
EXPECTED = "last\nplan\nside\neach/a\neach/b\neach/c\n"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_TRIALS", "6"))))
def test_every_run_resumes_to_the_same_outputs(project, model, seed, tmp_path):
    chance, paid_twice = random.Random(seed), []

    def finished():
        results = [event["result"] for event in project.events() if event["type"] == "result"]
        return {"/".join(filter(None, [r["task"], r.get("key")])) for r in results if r["status"] == "succeeded"}

    def reply(request):
        unit = prompt_of(request)
        paid_twice.extend([unit] if unit in finished() else [])
        # Appending shows it if a retry does not start from a clean workspace.
        command = bash(f"echo {unit} >> {unit.replace('/', '-')}.txt; sleep 0.1")["args"]
        fault = chance.choice([429, 500, "drop", "stall"]) if chance.random() < 0.15 else None
        return Reply("ok", [] if request.tool_results else [("bash", command)], delay=chance.random() / 10, fault=fault)

    model.reply = reply
    project.pipeline(TASKS)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command, seen = ["pipeline=p", "model.idle_timeout=1"], set()
    for _ in range(2):
        requests = len(model.requests)
        process = project.start(*command, env={"TMPDIR": str(scratch)})
        wait_for(lambda: len(model.requests) > requests or process.poll() is not None)  # noqa: B023
        time.sleep(chance.random() * 0.9)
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
