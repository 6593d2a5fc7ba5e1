"""Links into MLflow's UI, and the stored views that some of them open."""

import json
from urllib.parse import quote, urlencode

from runner.store.records import RunRecord
from runner.tracking.summary import ARM_TAG, ORDER_TAG
from runner.tracking.ui_port import HOST

MAX_RUNS_COMPARED, MAX_MORE_RESULTS = 12, 4
ORDER = f"tags.`{ORDER_TAG}`"
# A link cannot ask for more than ten runs to be shown, but it can name a view that an experiment's tag holds.
VIEW_TAG = "mlflow.sharedViewState."
# Charts come in the order of their names, so billed/ would push the scores out of sight.
COMPARED_METRICS = "^(score/|cost/|time/|tokens/total)"


def _ui_root(record: RunRecord, port: int) -> str:
    uri = record.mlflow_uri or ""
    return f"{uri.rstrip('/') if uri.startswith('http') else f'http://{HOST}:{port}'}/#"


def run_link(record: RunRecord, port: int) -> str:
    return f"{_ui_root(record, port)}/experiments/{record.mlflow_experiment_id}/runs/{record.mlflow_run_id}"


def sweep_links(sweep: RunRecord, runs: list[RunRecord], page: str, port: int) -> dict[str, str]:
    """Return links to the UI's views that compare a sweep's runs, by title. `page` is one of its artifacts."""
    experiment = f"{_ui_root(sweep, port)}/experiments/{sweep.mlflow_experiment_id}"
    links = {"Verdict": f"{run_link(sweep, port)}/artifacts/{page}"}
    # A sweep starts one run of every arm before it repeats any.
    ids = [run.mlflow_run_id for run in runs if run.mlflow_run_id][:MAX_RUNS_COMPARED]
    if len(ids) < 2:
        return links
    view = f"{experiment}/runs?workflowType=machine_learning&viewStateShareKey={sweep.mlflow_run_id}"
    side_by_side = {"runs": ids, "experiments": [sweep.mlflow_experiment_id]}
    listed = {name: json.dumps(values, separators=(",", ":")) for name, values in side_by_side.items()}
    return links | {
        "Charts": f"{view}-charts&compareRunsMode=CHART",
        "Results": f"{view}-results&compareRunsMode=ARTIFACT",
        **{f"Results{n}": f"{experiment}/runs?{query}" for n, query in enumerate(_more_results(sweep, runs), 2)},
        "Traces": f"{experiment}/evaluation-runs?selectedRunUuid={ids[1]}&compareToRunUuid={ids[0]}",
        "Compare": f"{_ui_root(sweep, port)}/compare-runs?{urlencode(listed)}",
    }


def _more_results(sweep: RunRecord, runs: list[RunRecord]) -> list[str]:
    """Return a query for each further ten arms, since MLflow's table of results has no more than ten columns."""
    numbers = sorted(int(run.id.rpartition(".")[2]) for run in runs if not run.repeat)
    view = {
        "workflowType": "machine_learning",
        "orderByKey": ORDER,
        "orderByAsc": "true",
        "compareRunsMode": "ARTIFACT",
    }
    filters = (
        f"tags.mlflow.parentRunId='{sweep.mlflow_run_id}' and {ORDER} LIKE '00000.{tens:04}_'"
        for tens in list(dict.fromkeys(number // 10 for number in numbers[10:]))[:MAX_MORE_RESULTS]
    )
    return [urlencode({**view, "searchFilter": each}, quote_via=quote) for each in filters]


def sweep_views(mlflow_run_id: str, *, by_arm: bool) -> dict[str, str]:
    """Return the experiment's tags that hold the views for a sweep's links."""
    view = {
        "searchFilter": f"tags.mlflow.parentRunId='{mlflow_run_id}'",
        # Sorted by time, the runs would be folded away under their parent, and the views would be empty.
        "orderByKey": ORDER,
        "orderByAsc": True,
        "runsHiddenMode": "SHOW_ALL",
    }
    means = {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": ARM_TAG}]}
    charts = {**view, "groupBy": means if by_arm else None, "chartsSearchFilter": COMPARED_METRICS}
    views = {"charts": charts, "results": view}
    return {f"{VIEW_TAG}{mlflow_run_id}-{name}": json.dumps(each) for name, each in views.items()}
