"""Gets a run's frozen spec and files back from MLflow."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.run import RunSpec
from runner.store.blobs import Blobs
from runner.store.folder import read_spec
from runner.tracking.relocate import follow_move
from runner.tracking.target import QUIET_SETTINGS, Target


def fetch_spec(project: ProjectDir, target: Target, mlflow_run_id: str, blobs: Blobs) -> RunSpec:
    os.environ.update({**QUIET_SETTINGS, **os.environ})
    from mlflow.exceptions import MlflowException

    from runner.tracking.artifacts import OBJECTS
    from runner.tracking.connection import connect

    follow_move(target)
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
        raise UserError(f"cannot get run {mlflow_run_id} from {target.shown}: {str(error)[:300]}") from error
