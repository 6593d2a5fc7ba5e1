"""The file of `compare --save`: each item's scores and spending, with no reply and no long text of the dataset."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from runner.comparison.arms import Arm, Run, arm_name
from runner.comparison.setup import Setup, brief
from runner.errors import Failure, UserError
from runner.graph.templates import as_text
from runner.limits import DATA_BYTES
from runner.spec.run import FORMAT
from runner.store.journal import check_format
from runner.store.records import Record, Result, RunRecord, Status, Tokens, Usage, Verdict, unit_id
from runner.text import read_text

SUFFIX = ".json"
RUN_FIELDS = {"id", "pipeline", "status", "scripted", "sweep", "arm", "repeat", "created", "compared", "reused"}
TASK_FIELDS = {"status", "failure", "not_started", "needs", "score_names", "has_items", "default_scores", "error"}
TASK_FIELDS |= {"planned"}


class SavedResult(Record):
    key: str | None
    item: Any = None
    status: Status = "succeeded"
    failure: Failure | None = None
    scores: dict[str, float | None] = {}
    tokens: int = 0
    usd: float | None = 0
    # Whether an earlier item's failure is why it was skipped, and whether a called pipeline gave its scores.
    is_blocked: bool = False
    has_parts: bool = False


class SavedRun(Record):
    record: RunRecord
    # By task.
    results: dict[str, list[SavedResult]]


class SavedArm(Record):
    setup: Setup
    runs: list[SavedRun] = Field(min_length=1)


class BaselineFile(Record):
    format: int
    kind: Literal["baseline"]
    arms: list[SavedArm] = Field(min_length=1)


def baseline_text(arms: Sequence[Arm]) -> str:
    if not arms:
        raise UserError("--save needs a run or a sweep to save. Name one, such as `last`.")
    for run in (run.record for arm in arms for run in arm.runs if run.record.outcome == "unfinished"):
        raise UserError(f"--save: run {run.id} is unfinished, so no gate could pass against it. Resume it first.")
    saved = BaselineFile(format=FORMAT, kind="baseline", arms=[_saved_arm(arm) for arm in arms])
    # A line for each result, so that a change reads well in a diff. Inside a string, these quotes would be escaped.
    return saved.model_dump_json(exclude_defaults=True).replace('{"key":', '\n{"key":') + "\n"


def _saved_arm(arm: Arm) -> SavedArm:
    choices = {key: brief(value) for key, value in arm.setup.choices.items()}
    setup = arm.setup.model_copy(update={"choices": choices})
    return SavedArm(setup=setup, runs=[_saved_run(run.record) for run in arm.samples])


def _saved_run(record: RunRecord) -> SavedRun:
    tasks = {name: task.model_dump(include=TASK_FIELDS) for name, task in record.tasks.items()}
    for task in tasks.values():  # it only has to be there, and may quote a reply
        task["error"] = task["error"] and task["status"]
    kept = record.model_dump(include={*RUN_FIELDS, *Usage.model_fields})
    results = {name: [_saved_result(each) for each in task.results] for name, task in record.tasks.items()}
    return SavedRun(record=RunRecord(**kept, dir="", tasks=tasks), results=results)


def _saved_result(result: Result) -> SavedResult:
    def short(value: Any) -> Any:
        return value if (text := brief(value)) == as_text(value) else text

    item, spent = result.item, result.spending
    return SavedResult(
        **result.model_dump(include={"key", "status", "failure"}),
        item={name: short(value) for name, value in item.items()} if isinstance(item, dict) else short(item),
        scores={name: verdict.score for name, verdict in result.scores.items()},
        tokens=spent.tokens.total,
        usd=spent.list_usd,
        is_blocked=result.status == "skipped" and bool(result.error),
        has_parts=result.has_parts,
    )


def read_arms(path: Path, name: str) -> list[Arm]:
    """Read a saved baseline. Its runs go by the file's `name`, so it can be compared with the runs it came from."""
    try:
        stored = json.loads(read_text(path, DATA_BYTES, name))
        check_format(stored["format"], path)
        saved = BaselineFile.model_validate(stored)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(
            f"{name} is no saved baseline, or has been damaged, as by a merge. `compare RUN --save FILE` writes one."
        ) from error
    arms = [
        Arm(arm_name(arm.runs[0].record.arm) or arm.setup.name, [Run(None, _record(r)) for r in arm.runs], arm.setup)
        for arm in saved.arms
    ]
    tops = [arm.top for arm in arms]
    for arm, top in zip(arms, tops, strict=True):
        for record in (run.record for run in arm.runs):
            record.id, record.sweep = f"{name}:{record.id}", name if len({*tops}) == 1 else f"{name}:{top}"
    return arms


def _record(saved: SavedRun) -> RunRecord:
    for name, task in saved.record.tasks.items():
        task.results = [
            Result(
                **each.model_dump(include={"key", "item", "status", "failure"}),
                unit=unit_id(name, each.key),
                task=name,
                error="an earlier item failed" if each.is_blocked else None,
                inner={} if each.has_parts else None,
                scores={score: Verdict(score=value, passed=(value or 0) > 0) for score, value in each.scores.items()},
                usage=Usage(tokens=Tokens(input=each.tokens), list_usd=each.usd),
            )
            for each in saved.results.get(name, [])
        ]
    return saved.record
