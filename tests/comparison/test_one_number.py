"""Random sweeps with failures, outages, cache hits, edits and resumes. SWEEP_TRIALS=100 is the full measure."""

import json
import math
import os
import random
import re
from pathlib import Path
from statistics import fmean

import inprocess
import pytest
from support import prompt_of

from runner.mock_model.messages import Reply

TOKENS_A_CALL = 100


class World:
    """A project whose personas are all equally good, so that any verdict is false."""

    def __init__(self, project, model, seed):
        self.project, self.chance = project, random.Random(seed)
        pick = self.chance.choice
        self.personas = ["one", "two", "three"][: pick([2, 3])]
        # What the agent does with each item, whoever it is: a value, or None to fail.
        self.values = [pick([None, 0, 1, 2, 3, 3]) for _ in range(pick([4, 8, 12]))]
        self.has_shared_task, self.wording, self.pass_mark = pick([True, False]), 0, 2
        self.outages = set()
        for name in self.personas:
            project.write(f"conf/persona/{name}.yaml", {"prompt": f"Persona {name}."})
        model.reply = self.reply
        self.write()

    def write(self):
        scores = {"passed": {"expr": f"text | int >= {self.pass_mark}"}, "points": {"expr": "text | int + 1"}}
        task = {"prompt": f"w{self.wording} {{{{ item }}}}", "plugins": "none", "max_failures": "100%"}
        tasks = {"a": {**task, "for_each": list(range(len(self.values))), "scores": scores}}
        if self.has_shared_task:
            tasks = {"shared": {"prompt": "shared", "persona": "one", "plugins": "none"}, **tasks}
            tasks["a"]["needs"] = ["shared"]
        self.project.pipeline(tasks)

    def reply(self, request):
        usage = {"input": TOKENS_A_CALL}
        if (prompt := prompt_of(request)) == "shared":
            return Reply("ok", usage=usage)
        persona, item = re.search(r"Persona (\w+)", request.texts_from("system")[0])[1], int(prompt.split()[1])
        if fault := next((status for who, which, status in self.outages if (who, which) == (persona, item)), None):
            return Reply(fault=fault)
        return Reply(str(self.values[item]), fault="cut" if self.values[item] is None else None, usage=usage)

    def break_provider(self):
        """Hit one persona where it hurts: on its best items or on its worst."""
        persona, status = self.chance.choice(self.personas), self.chance.choice([503, 503, 402])
        hits_best = self.chance.random() < 0.5
        items = [item for item, value in enumerate(self.values) if ((value or 0) >= 2) == hits_best]
        self.outages = {(persona, item, status) for item in items}

    def true_scores(self):
        return {
            "passed": fmean(value is not None and value >= self.pass_mark for value in self.values),
            "points": fmean(0 if value is None else value + 1 for value in self.values),
        }

    def command(self, *args):
        process = self.project.start(*args)
        out, err = process.communicate(timeout=600)
        assert process.returncode in (0, 1) and "Traceback" not in err, err
        return out, process.returncode


def mean_of(values):
    known = [value for value in values if value is not None and not math.isnan(value)]
    return pytest.approx(fmean(known)) if known else None


def check_agreement(world, printed):
    """Hold the terminal, run.json, MLflow and `compare` against each other. Returns the arms."""
    project = world.project
    arms = inprocess.cli(project, "compare", "last", "--json").json["arms"]
    header, *rows = (re.split(r" {2,}", line.strip()) for line in printed[printed.index("arm ") :].splitlines())
    files = {path.parent.name: path for path in Path(project.root).glob("outputs/*/*/run.json")}
    for arm, row in zip(arms, rows, strict=False):
        records = [json.loads(next(p for n, p in files.items() if n == run).read_bytes()) for run in arm["runs"]]
        metrics = [project.mlflow().get_run(record["mlflow_run_id"]).data.metrics for record in records]
        for name in ("passed", "points"):
            mean, cell = arm["measures"][f"score/{name}"]["mean"], row[header.index(name)].split()[0]
            assert mean == mean_of(record["scores"].get(name) for record in records)
            assert mean == mean_of(each.get(f"score/{name}") for each in metrics)
            assert cell in ("unscored", "-") if mean is None else float(cell) == pytest.approx(mean, rel=0.006)
        for measure, metric in (("tokens", "tokens/total"), ("cost", "cost/usd"), ("time", "time/seconds")):
            assert arm["measures"][measure]["mean"] == mean_of(each.get(metric) for each in metrics)
        assert arm["verdict"] in (None, "inconclusive")
        assert all(arm["differences"].get(name, {}).get("value", 0) == pytest.approx(0) for name in ("tokens", "cost"))
    return arms


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SWEEP_TRIALS", "5"))))
def test_every_view_shows_the_same_numbers_and_no_outage_decides_a_verdict(project, model, seed):
    world = World(project, model, seed)
    chance = world.chance
    settings = ["mlflow.enabled=true", "model.retry_for=1ms", f"cache={chance.choice(['sweep', 'always'])}"]
    start = ["-m", "pipeline=p", f"persona={','.join(world.personas)}", f"repeats={chance.choice([1, 2])}", *settings]
    for step in ("start", *chance.choices(["resume", "resume", "reword", "rescore", "start"], k=2)):
        world.outages = set()
        if chance.random() < 0.7:
            world.break_provider()
        world.wording += step == "reword"
        world.pass_mark = chance.choice([1, 2, 3]) if step != "resume" else world.pass_mark
        world.write()
        if step == "rescore":
            check_agreement(world, world.command("rescore", "last")[0])
            step = "start"
        check_agreement(world, world.command(*(start if step == "start" else ["resume", "last"]))[0])

    world.outages = set()
    printed, code = world.command("resume", "last")
    assert code == 0
    for arm in check_agreement(world, printed):
        assert {name: arm["measures"][f"score/{name}"]["mean"] for name in ("passed", "points")} == pytest.approx(
            world.true_scores()
        )
