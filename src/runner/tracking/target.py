"""Where runs are tracked, and links into its UI. Nothing here imports MLflow."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from runner.errors import UserError
from runner.project import Project
from runner.redaction import without_password
from runner.spec.run import Mlflow
from runner.store.records import RunRecord

UI_PORT = 5000
# MLflow calls outside hosts and retries a dead server for minutes, unless these are set before it is imported.
QUIET = {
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

    @classmethod
    def of(cls, project: Project, settings: Mlflow) -> "Target":
        uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI", "").strip() or "sqlite:///mlflow.db"
        if ("://" not in uri and not uri.startswith("databricks")) or uri.startswith("file:"):
            raise UserError(f"mlflow.uri: '{uri}' is no store that MLflow supports. Use sqlite:///FILE or http://HOST.")
        return cls(absolute(project, uri), settings.experiment, settings.log_inputs)

    @property
    def database(self) -> Path | None:
        """The file, for an embedded store."""
        return Path(self.uri.removeprefix("sqlite:///")) if self.uri.startswith("sqlite:///") else None

    @property
    def shown(self) -> str:
        return without_password(self.uri)


def absolute(project: Project, uri: str) -> str:
    return f"sqlite:///{project.root / uri.removeprefix('sqlite:///')}" if uri.startswith("sqlite:///") else uri


def _site(record: RunRecord) -> str:
    uri = record.mlflow_uri or ""
    return f"{uri.rstrip('/') if uri.startswith('http') else f'http://127.0.0.1:{UI_PORT}'}/#"


def run_link(record: RunRecord) -> str:
    return f"{_site(record)}/experiments/{record.mlflow_experiment_id}/runs/{record.mlflow_run_id}"


def comparison_link(runs: list[RunRecord]) -> str:
    def listed(values: list[str | None]) -> str:
        return quote(json.dumps(list(dict.fromkeys(values)), separators=(",", ":")))

    ids, experiments = listed([run.mlflow_run_id for run in runs]), listed([run.mlflow_experiment_id for run in runs])
    return f"{_site(runs[0])}/compare-runs?runs={ids}&experiments={experiments}"
