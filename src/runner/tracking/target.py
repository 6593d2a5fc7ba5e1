"""Where runs are tracked, and links into its UI. Nothing here imports MLflow."""

import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.redaction import without_password
from runner.spec.settings import Mlflow
from runner.store.records import RunRecord

UI_PORT = 5000
ARTIFACTS = "mlartifacts"
MAX_RUNS_COMPARED = 12
# MLflow calls outside hosts and retries a dead server for minutes, unless these are set before it is imported.
MLFLOW_ENV_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class Target:
    uri: str
    experiment: str | None = None
    log_inputs: bool = False
    # Whether a run that was deleted there is uploaded anew.
    even_if_deleted: bool = False

    @classmethod
    def of(cls, project: ProjectDir, settings: Mlflow) -> "Target":
        return cls(absolute_uri(project, check_uri(project, settings)), settings.experiment, settings.log_inputs)

    @property
    def database(self) -> Path | None:
        """The file, for an embedded store."""
        return Path(self.uri.removeprefix("sqlite:///")) if self.uri.startswith("sqlite:///") else None

    @property
    def artifacts(self) -> Path | None:
        return self.database.with_name(ARTIFACTS) if self.database else None

    @property
    def display_uri(self) -> str:
        return without_password(self.uri)


def check_uri(project: ProjectDir, settings: Mlflow) -> str:
    """Return the address of the store. Raises UserError if MLflow supports none of its kind."""
    uri = settings.uri or project.environ.get("MLFLOW_TRACKING_URI", "").strip() or "sqlite:///mlflow.db"
    if ("://" not in uri and not uri.startswith("databricks")) or uri.startswith("file:"):
        raise UserError(f"mlflow.uri: '{uri}' is no store that MLflow supports. Use sqlite:///FILE or http://HOST.")
    return uri


def absolute_uri(project: ProjectDir, uri: str) -> str:
    return f"sqlite:///{project.root / uri.removeprefix('sqlite:///')}" if uri.startswith("sqlite:///") else uri


def _ui_root(record: RunRecord) -> str:
    uri = record.mlflow_uri or ""
    return f"{uri.rstrip('/') if uri.startswith('http') else f'http://127.0.0.1:{UI_PORT}'}/#"


def run_link(record: RunRecord) -> str:
    return f"{_ui_root(record)}/experiments/{record.mlflow_experiment_id}/runs/{record.mlflow_run_id}"


def sweep_links(sweep: RunRecord, runs: list[RunRecord], page: str) -> dict[str, str]:
    """Return links to the UI's views that compare a sweep's runs, by title. `page` is one of its artifacts."""
    experiment = f"{_ui_root(sweep)}/experiments/{sweep.mlflow_experiment_id}"
    links = {"Verdict": f"{run_link(sweep)}/artifacts/{page}"}
    # A sweep starts one run of every arm before it repeats any.
    ids = [run.mlflow_run_id for run in runs if run.mlflow_run_id][:MAX_RUNS_COMPARED]
    if len(ids) < 2:
        return links
    # Sorted by time, the runs would be folded away under their parent, and the views would be empty.
    children = {
        "workflowType": "machine_learning",
        "searchFilter": f"tags.mlflow.parentRunId='{sweep.mlflow_run_id}'",
        "orderByKey": "tags.`mlflow.runName`",
        "orderByAsc": "true",
    }
    side_by_side = {"runs": ids, "experiments": [sweep.mlflow_experiment_id]}
    listed = {name: json.dumps(values, separators=(",", ":")) for name, values in side_by_side.items()}
    return links | {
        "Charts": f"{experiment}/runs?{urlencode(children)}&compareRunsMode=CHART",
        "Results": f"{experiment}/runs?{urlencode(children)}&compareRunsMode=ARTIFACT",
        "Traces": f"{experiment}/evaluation-runs?selectedRunUuid={ids[1]}&compareToRunUuid={ids[0]}",
        "Compare": f"{_ui_root(sweep)}/compare-runs?{urlencode(listed)}",
    }
