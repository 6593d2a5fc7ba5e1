"""A dataset evaluation, and a rescore of it after its score was edited."""

import json
import uuid

from benchmarks.contenders import RUNNER, Runner
from benchmarks.measure import Invalid, Sample, measure

SCORES = {
    "match": lambda edit: {"match": ["{{ item.answer }}", edit]},
    "call": lambda edit: {"call": "marks:mark", "with": {"edit": edit}},
}


def _write_pipeline(runner: Runner, form: str) -> None:
    task = {"for_each": {"file": "items.json"}, "plugins": "none", "prompt": "{{ item.question }}"}
    runner.write(
        "pipelines/items.yaml", {"tasks": {"a": {**task, "scores": {"right": SCORES[form](uuid.uuid4().hex)}}}}
    )


def evaluate(runner: Runner, items: int, form: str) -> Sample:
    rows = [{"id": n, "question": f"Question {n}. Write it.md 0 times.", "answer": n} for n in range(items)]
    runner.write("items.json", rows)
    (runner.folder / "marks.py").write_text("def mark(workspace, text, item, edit): return str(item['answer']) in text")
    _write_pipeline(runner, form)
    return _timed(runner, ["pipeline=items", "model=deepseek-chat"], items, calls=items)


def rescore(runner: Runner, items: int, form: str) -> Sample:
    _write_pipeline(runner, form)
    return _timed(runner, ["rescore", "last"], items, calls=0)


def _timed(runner: Runner, words: list[str], items: int, calls: int) -> Sample:
    traces = runner.in_mlflow()["traces"]
    runner.model.reset(0)
    sample = measure([*RUNNER, *words], runner.folder, runner.variables)
    record = json.loads(max(runner.folder.glob("outputs/*/*/run.json")).read_bytes())
    scored = sum(result["scores"]["right"]["score"] is not None for result in record["tasks"]["a"]["results"])
    done = runner.model.calls.value, scored, runner.in_mlflow()["traces"] - traces
    if done != (owed := (calls, items, items)):
        raise Invalid(f"`{' '.join(words)}` owed {owed} model calls, scores and traces, and did {done}.")
    return sample
