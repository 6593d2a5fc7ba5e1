"""A run's record as MLflow's metrics."""

from runner.store.records import BUCKETS, RunRecord, Usage
from runner.tracking.summary import safe_key

# Past this, per-task metrics would swamp the UI. run.json and the results table have every task.
MAX_TASKS_WITH_METRICS = 200


def _usage_metrics(usage: Usage, prefix: str, cost: float | None) -> dict[str, float | None]:
    tokens: dict[str, float | None] = {f"{prefix}tokens/{name}": getattr(usage.tokens, name) for name in BUCKETS}
    return {**tokens, f"{prefix}tokens/total": usage.tokens.total, f"{prefix}cost/usd": cost}


def run_metrics(record: RunRecord) -> dict[str, float]:
    """List the values that a comparison shows, and under billed/ and judge/ what the run itself was charged."""
    # The UI plots the first metric until it is told otherwise.
    found: dict[str, float | None] = {f"score/{name}": score for name, score in record.scores.items()}
    if compared := record.compared:
        found |= {**_usage_metrics(compared, "", compared.list_usd), "time/seconds": compared.seconds}
    found |= {**_usage_metrics(record, "billed/", record.cost_usd), "billed/time/seconds": record.seconds}
    if record.judge.calls:
        found |= _usage_metrics(record.judge, "judge/", record.judge.cost_usd)
    if record.runs is None:
        found["unscored/failed"] = sum(each.is_agents_failure and each.status == "failed" for each in record.results)
        found["unscored/missing"] = sum(task.not_started for task in record.tasks.values()) + sum(
            not result.is_agents_failure and (result.status in ("failed", "interrupted") or bool(result.unscored))
            for result in record.results
        )
    for name, task in list(record.tasks.items())[:MAX_TASKS_WITH_METRICS]:
        found |= {f"task/{name}/score/{score}": value for score, value in task.scores.items()}
        if task.compared and task.results:
            spent = {"tokens": task.compared.tokens.total, "cost_usd": task.compared.list_usd}
            found |= {f"task/{name}/{key}": value for key, value in {**spent, "seconds": task.compared.seconds}.items()}
        for member, used in task.members.items():
            figures = used.model_dump(include={"cost_usd", "cache_hit_rate", "peak_context"})
            figures["tokens"] = used.tokens.total
            found |= {f"task/{name}/member/{member}/{figure}": value for figure, value in figures.items()}
    return {safe_key(name): value for name, value in found.items() if value is not None}
