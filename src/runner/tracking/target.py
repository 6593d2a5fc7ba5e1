"""Where runs are tracked. Nothing here imports MLflow."""

from dataclasses import dataclass
from pathlib import Path

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.redaction import without_password
from runner.spec.settings import Mlflow

ARTIFACTS = "mlartifacts"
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
    def of(cls, project: ProjectDir, settings: Mlflow) -> Target:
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
