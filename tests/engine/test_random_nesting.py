"""Random graphs with pipelines inside, loops and fan-outs, held against a plain recursive reading of the same."""

import os
import random
from collections import Counter

import pytest

pytestmark = pytest.mark.slow


def random_pipeline(chance, depth):
    tasks = {}
    for name in (f"t{number}" for number in range(chance.randint(2, 4))):
        task = {"needs": chance.sample(sorted(tasks), min(len(tasks), chance.randint(0, 2)))}
        if depth and chance.random() < 0.5:
            task["pipeline"] = random_pipeline(chance, depth - 1)
        else:
            task["run"] = ["false"] if chance.random() < 0.06 else ["sleep", f"{chance.random() / 50:.3f}"]
        if chance.random() < 0.3:
            task |= {"for_each": [1, 2, 3], "max_failures": 3, "when": f"item != {chance.randint(1, 4)}"}
        elif chance.random() < 0.1:
            task["when"] = False
        if chance.random() < 0.3:
            task |= {"until": f"round == {chance.choices([1, 2, 3], [3, 6, 1])[0]}", "max_rounds": 2}
        tasks[name] = task
    return {"tasks": tasks}


def read(pipeline, prefix, leaves):
    """Return each task's status, and note each command's unit in `leaves`, with the units that must end before it."""
    fates = {}
    for name, task in pipeline["tasks"].items():
        before, after = {fates[need] for need in task["needs"]}, [prefix + need for need in task["needs"]]
        if before & {"failed", "blocked"} or before == {"skipped"} or task.get("when") is False:
            fates[name] = "blocked" if before & {"failed", "blocked"} else "skipped"
            continue
        own = {}
        if "for_each" in task:
            for item in (item for item in task["for_each"] if task["when"] != f"item != {item}"):
                read_unit(task, f"{prefix}{name}/{item}", own)
        fates[name] = "succeeded" if "for_each" in task or read_unit(task, prefix + name, own) else "failed"
        leaves |= {unit: [*earlier, *after] for unit, earlier in own.items()}
    return fates


def read_unit(task, unit, leaves):
    last = int(task["until"][-1]) if "until" in task else 1
    rounds = [f"{unit}/round-{n}" for n in range(1, min(last, 2) + 1)] if "until" in task else [unit]
    for number, each in enumerate(rounds):
        own = {} if "pipeline" in task else {each: []}
        fates = read(task["pipeline"], f"{each}/", own).values() if "pipeline" in task else []
        leaves |= {name: [*earlier, *rounds[:number]] for name, earlier in own.items()}
        if "failed" in fates or task.get("run") == ["false"]:
            return False
    return last <= 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPH_TRIALS", "8"))))
def test_each_command_runs_once_after_its_needs_within_the_limit(project, seed):
    chance, leaves = random.Random(seed), {}
    pipeline, limit = random_pipeline(chance, 2), chance.randint(1, 4)
    fates = read(pipeline, "", leaves)
    project.pipeline(**pipeline)

    record = project.run(f"concurrency={limit}", "sandbox=danger-full-access", code=int("failed" in fates.values()))

    shown = {name: fate.replace("blocked", "skipped") for name, fate in fates.items()}
    assert {name: task["status"] for name, task in record["tasks"].items()} == shown
    running, started, left = set(), Counter(), set(leaves)
    for event in project.events():
        if event["type"] == "attempt":
            running.add(unit := event["unit"])
            started[unit] += 1
            assert len(running) <= limit
            assert not [other for need in leaves[unit] for other in left if f"{other}/".startswith(f"{need}/")]
        elif event["type"] == "result":
            running.discard(event["result"]["unit"])
            left.discard(event["result"]["unit"])
    assert started == Counter(leaves.keys())
