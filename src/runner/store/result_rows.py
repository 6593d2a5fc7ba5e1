"""A row for each result of some runs, for `results` and for pandas."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runner.graph.templates import as_text
from runner.store.measures import counted_score, run_scores, worst_score
from runner.store.records import MAIN_ROLE, Record, Result, RunRecord, Status


class ResultRow(Record):
    run: str
    arm: dict[str, str]
    repeat: int
    task: str
    key: str | None = None
    item: Any = None
    status: Status
    text: str = ""
    data: Any = None
    # As they count in the run's mean: the worst value for the agent's failure, and null where unscored.
    scores: dict[str, float | None] = {}
    # Whether it has succeeded and passed every score, and if not, why.
    passed: bool = False
    reason: str = ""
    tokens: int = 0
    cost_usd: float | None = 0
    seconds: float = 0
    # The session log, from the project's root.
    transcript: str | None = None

    def flat(self) -> dict[str, Any]:
        """Return it with a column for each swept key, field of the item and score."""
        fields = self.item if isinstance(self.item, dict) else None
        parts = {
            "arm": {f"arm.{name}": value for name, value in self.arm.items()},
            "item": {"item": self.item} if fields is None else {f"item.{k}": value for k, value in fields.items()},
            "scores": {f"score/{name}": value for name, value in self.scores.items()},
        }
        return {key: each for name, value in self for key, each in parts.get(name, {name: value}).items()}


def result_rows(records: Iterable[RunRecord]) -> Iterator[ResultRow]:
    """A task that has no result gets one row, unless a condition has skipped it."""
    for record in records:
        worst = {name: worst_score(record, name, run_scores(record, name)) for name in record.scores}
        for name, task in record.tasks.items():
            own: dict[str, Any] = {"run": record.id, "arm": record.arm, "repeat": record.repeat, "task": name}
            parts = {part.unit: part for part in task.parts}
            for result in task.results:
                names = filter(result.has_score, task.score_names)
                scores = {key: counted_score(result, key, worst.get(key, 0)) for key in names}
                yield ResultRow(**own, scores=scores, **_facts(result), transcript=_transcript(result, parts))
            if not task.results and not task.is_done:
                yield ResultRow(**own, status=task.status, scores=task.scores, reason=task.error or "")


def _facts(result: Result) -> dict[str, Any]:
    missed = {name: each for name, each in result.scores.items() if each.score is None or not each.passed}
    spent = result.spending
    return {
        **{name: getattr(result, name) for name in ("key", "item", "status", "text", "data")},
        "passed": result.has_passed,
        "reason": result.error or "; ".join(f"{name}: {each.reason or each.score}" for name, each in missed.items()),
        "tokens": spent.tokens.total,
        "cost_usd": spent.list_usd,
        "seconds": spent.seconds,
    }


def _transcript(result: Result, parts: Mapping[str, Result]) -> str | None:
    """Return its session log. For a called pipeline, that of the task that failed, or else of the last that has one."""
    inside = sorted((parts[part] for part in reversed(result.parts)), key=lambda part: part.status != "failed")
    logs = [result.sessions.get(MAIN_ROLE), *result.work_logs.values(), *(_transcript(each, parts) for each in inside)]
    return next(filter(None, logs), None)


def as_table(rows: Iterable[ResultRow]) -> tuple[list[str], list[list[Any]]]:
    """Return column names and cells. Lists and mappings become JSON."""
    flat = [row.flat() for row in rows]
    fields = list(ResultRow.model_fields)
    names = dict.fromkeys(name for row in flat for name in row)
    columns = sorted(names, key=lambda name: fields.index("scores" if name[:6] == "score/" else name.partition(".")[0]))
    cells = ([row.get(name) for name in columns] for row in flat)
    return columns, [[as_text(each) if isinstance(each, dict | list) else each for each in row] for row in cells]
