"""A run's record as MLflow's params, tags and table of results."""

import json
import re
from pathlib import Path

from runner.graph.templates import as_text
from runner.spec.run import RunSpec
from runner.spec.settings import Settings
from runner.store.measures import counted_score, run_scores, worst_score
from runner.store.records import RunRecord

RUN_TAG, ARM_TAG, ORDER_TAG = "runner.id", "runner.arm", "runner.order"
# The MLflow run that this one took the place of, and the prefix for settings that a resume has changed.
REPLACES_TAG, RESUMED = "runner.replaces", "resumed."
# The manifest's keys that name the run which this one came from.
ORIGINS = ("rescore_of", "resume_of", "rerun_of")
TABLE = "results.json"
# In a sweep's folder: its verdict, which the UI shows on the parent run.
DESCRIPTION_FILE = "comparison.md"
SCRIPTED = "Scripted replies: no model was called."
MAX_PARAM_CHARS, MAX_TAG_CHARS = 6000, 5000


def safe_key(name: str) -> str:
    """Make a name valid as an MLflow key. One bad key would make MLflow refuse the whole batch."""
    return re.sub(r"[^\w\-. :/]", "_", name)[:250]


def params(record: RunRecord, spec: RunSpec | None) -> dict[str, str]:
    if spec is None:
        return {"pipeline": record.pipeline}
    typed = dict(override.lstrip("+").partition("=")[::2] for override in spec.overrides)
    found = {
        **{name: value for name, value in typed.items() if not name.startswith(("hydra", "mlflow.", "~"))},
        **record.arm,
        **spec.choices,
        **{f"inputs.{name}": as_text(value) for name, value in spec.inputs.items()},
        **({"repeat": str(spec.repeat)} if spec.settings.repeats > 1 else {}),
    }
    return {safe_key(name): value[:MAX_PARAM_CHARS] for name, value in found.items()}


def is_other_work(logged: dict[str, str], now: dict[str, str]) -> bool:
    """Whether the params that a run has in MLflow would misstate what made its results. Settings never do."""
    changed = [name for name, value in now.items() if logged.get(name, value) != value]
    changed += [name for name in logged if name.startswith("inputs.") and name not in now]
    return any(name.partition(".")[0] not in Settings.model_fields for name in changed)


def tags(record: RunRecord) -> dict[str, str]:
    found = {
        RUN_TAG: record.id,
        "runner.status": record.status,
        "runner.scripted": str(record.scripted).lower(),
        "runner.estimated": str(record.spent.estimated).lower(),
        "runner.withheld": ", ".join(record.withheld)[:MAX_TAG_CHARS] or None,
        "runner.project": record.project,
        "runner.session": record.session,
        **{f"runner.{key}": record.manifest.get(key) for key in ORIGINS},
        # The UI loads a hundred runs at a time, and in this order the first ones cover every arm.
        ORDER_TAG: f"{record.repeat:05}.{record.id.rpartition('.')[2]:0>5}" if record.sweep else None,
        ARM_TAG: ", ".join(record.arm.values())[:MAX_TAG_CHARS] if record.arm else None,
        "runner.error": (record.error or "")[:MAX_TAG_CHARS],
        "mlflow.source.name": "dsh-runner",
        "mlflow.source.git.commit": record.manifest.get("git_commit"),
        "mlflow.loggedArtifacts": json.dumps([{"path": TABLE, "type": "table"}]) if record.tasks else None,
    }
    return {name: value for name, value in found.items() if value is not None}


def description(record: RunRecord) -> str:
    verdict = Path(record.dir, DESCRIPTION_FILE)
    parts = [SCRIPTED] if record.scripted else []
    parts += [verdict.read_text(encoding="utf-8")] if record.ended and verdict.is_file() else []
    return "\n\n".join(parts)[:MAX_TAG_CHARS]


def generated_part(description: str) -> str:
    """Return the start of a description that the runner wrote, for a run whose upload did not record it."""
    verdict = r"(### |\*\*|\| arm ).*?The rest is in the artifact comparison\.html\."
    found = re.match(rf"(?s)({re.escape(SCRIPTED)}\n\n)?{verdict}|{re.escape(SCRIPTED)}", description)
    return found[0] if found else ""


def results_table(record: RunRecord) -> str:
    """Return the results in `log_table`'s layout, which the UI compares across runs, at first by its second column."""
    scores = sorted(record.scores)
    worst, rows = {score: worst_score(record, score, run_scores(record, score)) for score in scores}, []
    for name, task in record.tasks.items():
        for result in task.results:
            values = [
                counted_score(result, score, worst[score]) if score in task.score_names else None for score in scores
            ]
            tokens = result.spending.tokens.total
            rows.append([result.unit, result.text, result.status, result.error or "", tokens, *values])
        if not task.results:
            rows.append([name, "", task.status, task.error or "", 0, *[None] * len(scores)])
    columns = ["task", "text", "status", "error", "tokens", *(f"score/{score}" for score in scores)]
    return json.dumps({"columns": columns, "data": rows}, ensure_ascii=False)
