"""Reads from MLflow in the command's own process. MLflow is imported late, once its settings are in place."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.run import RunSpec
from runner.store.blobs import Blobs
from runner.store.folder import read_spec
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.target import MLFLOW_ENV_DEFAULTS, Target


def fetch_spec(project: ProjectDir, target: Target, mlflow_run_id: str, blobs: Blobs) -> RunSpec:
    """Download a run's frozen spec, and put its files in `blobs`."""
    os.environ.update({**MLFLOW_ENV_DEFAULTS, **os.environ})
    from mlflow.exceptions import MlflowException

    from runner.tracking.artifacts import OBJECTS
    from runner.tracking.client import connect

    relocate_artifacts(target)
    try:
        client = connect(target.uri)
        names = {file.path for file in client.list_artifacts(mlflow_run_id)}
        if "spec.json" not in names:
            raise UserError(f"the MLflow run {mlflow_run_id} has no spec.json. Name a finished run, not a sweep.")
        with TemporaryDirectory() as folder:
            for name in names & {"spec.json", OBJECTS}:
                client.download_artifacts(mlflow_run_id, name, folder)
            for path in Path(folder, OBJECTS).glob("*"):
                blobs.put(path)
            return read_spec(Path(folder, "spec.json"), project)
    except MlflowException as error:
        raise UserError(f"cannot get run {mlflow_run_id} from {target.display_uri}: {str(error)[:300]}") from error


def check_connection(target: Target) -> str:
    """Check that the store answers or can be created, and describe it."""
    if target.database and not target.database.exists():
        if not os.access(next(folder for folder in target.database.parents if folder.exists()), os.W_OK):
            raise UserError(f"cannot create {target.database}. Set mlflow.uri to a place that you can write.")
        return f"the first run will create {target.database}"
    os.environ.update({**MLFLOW_ENV_DEFAULTS, "MLFLOW_HTTP_REQUEST_TIMEOUT": "5", **os.environ})
    from runner.tracking.client import connect

    try:
        connect(target.uri).search_experiments(max_results=1)
    except Exception as error:  # each kind of store has errors of its own
        fix = "Start it, or fix mlflow.uri or MLFLOW_TRACKING_URI"
        if target.database:
            fix = "Move the file away, and `sync RUN` what you need"
        raise UserError(f"{target.display_uri} does not answer ({str(error)[:160]}). {fix}.") from error
    return target.display_uri
