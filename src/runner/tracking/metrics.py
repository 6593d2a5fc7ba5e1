"""A run's record as MLflow's metrics."""

from runner.store.records import BUCKETS, RunRecord, Usage
from runner.tracking.summary import safe_key

# Past this, per-task metrics would swamp the UI. run.json and the results table have every task.
MAX_TASKS_WITH_METRICS = 200


def _usage_metrics(usage: Usage, prefix: str) -> dict[str, float | None]:
    tokens: dict[str, float | None] = {f"{prefix}tokens/{name}": getattr(usage.tokens, name) for name in BUCKETS}
    return {**tokens, f"{prefix}cost/usd": usage.cost_usd}


def run_metrics(record: RunRecord) -> dict[str, float]:
    # The UI plots the first metric until it is told otherwise.
    found = {
        **{f"score/{name}": score for name, score in record.scores.items()},
        **_usage_metrics(record, ""),
        "cost/list_usd": Usage.sum([record, record.reused]).list_usd,
        "time/seconds": record.seconds,
        **(_usage_metrics(record.judge, "judge/") if record.judge.calls else {}),
    }
    if record.runs is None:
        # A run's score is the mean of the results that have one. These say how many have none.
        results = [result for task in record.tasks.values() for result in task.results]
        found["unscored/failed"] = sum(result.is_agents_failure for result in results)
        found["unscored/missing"] = sum(task.not_started for task in record.tasks.values()) + sum(
            not result.is_agents_failure and (result.status in ("failed", "interrupted") or bool(result.unscored))
            for result in results
        )
    for name, task in list(record.tasks.items())[:MAX_TASKS_WITH_METRICS]:
        found |= {
            f"task/{name}/tokens": task.tokens.total,
            f"task/{name}/cost_usd": task.cost_usd,
            f"task/{name}/seconds": task.seconds,
            **{f"task/{name}/score/{score}": value for score, value in task.scores.items()},
        }
        for member, used in task.members.items():
            figures = used.model_dump(include={"cost_usd", "cache_hit_rate", "peak_context"})
            figures["tokens"] = used.tokens.total
            found |= {f"task/{name}/member/{member}/{figure}": value for figure, value in figures.items()}
    return {safe_key(name): value for name, value in found.items() if value is not None}
