"""Reads from MLflow in the command's own process. MLflow is imported late, once its settings are in place."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.run import RunSpec
from runner.store.blobs import Blobs
from runner.store.folder import RunFolder, read_spec
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.target import MLFLOW_ENV_DEFAULTS, Target

MLFLOW_ID = re.compile(r"[0-9a-f]{32}")
RUN_ID = re.compile(r"[\w-]+(\.\d+)?")


@contextmanager
def _client(target: Target, mlflow_run_id: str) -> Iterator[Any]:
    os.environ.update({**MLFLOW_ENV_DEFAULTS, **os.environ})
    from mlflow.exceptions import MlflowException

    from runner.tracking.client import connect

    if target.database and not target.database.exists():
        raise UserError(f"there is no MLflow store at {target.database}. Set mlflow.uri or MLFLOW_TRACKING_URI.")
    relocate_artifacts(target)
    try:
        yield connect(target.uri)
    except MlflowException as error:
        raise UserError(f"cannot get run {mlflow_run_id} from {target.display_uri}: {str(error)[:300]}") from error


def fetch_spec(project: ProjectDir, target: Target, mlflow_run_id: str, blobs: Blobs) -> RunSpec:
    """Download a run's frozen spec, and put its files in `blobs`."""
    with _client(target, mlflow_run_id) as client, TemporaryDirectory() as folder:
        from runner.tracking.artifacts import OBJECTS

        names = {file.path for file in client.list_artifacts(mlflow_run_id)}
        if "spec.json" not in names:
            raise UserError(f"the MLflow run {mlflow_run_id} has no spec.json. Name a finished run, not a sweep.")
        for name in names & {"spec.json", OBJECTS}:
            client.download_artifacts(mlflow_run_id, name, folder)
        for path in Path(folder, OBJECTS).glob("*"):
            blobs.put(path)
        return read_spec(Path(folder, "spec.json"), project)


def fetch_runs(project: ProjectDir, target: Target, mlflow_run_id: str, place: Path) -> RunFolder:
    """Download the records of a run, or of a sweep and its runs, into folders under `place`."""

    def download(run: Any) -> RunFolder:
        run_id, names = run.data.tags.get(RUN_TAG, ""), {file.path for file in client.list_artifacts(run.info.run_id)}
        if not RUN_ID.fullmatch(run_id) or "run.json" not in names:
            raise UserError(f"the MLflow run {run.info.run_id} has no run.json. Name a finished run of dsh-runner.")
        (place / run_id).mkdir(exist_ok=True)
        for name in names & {"run.json", "spec.json"}:
            client.download_artifacts(run.info.run_id, name, str(place / run_id))
        return RunFolder(project, place / run_id)

    with _client(target, mlflow_run_id) as client:
        from runner.tracking.summary import RUN_TAG

        folder = download(top := client.get_run(mlflow_run_id))
        jobs, token = {job.id for job in folder.runs() if job is not folder}, None
        while jobs:
            query = f"tags.mlflow.parentRunId = '{mlflow_run_id}'"
            # Newest first, so that a run which took another's place is the one that is taken.
            page = client.search_runs([top.info.experiment_id], query, page_token=token)
            for run in (run for run in page if run.data.tags.get(RUN_TAG) in jobs):
                jobs.remove(download(run).id)
            if jobs and not (token := page.token):
                raise UserError(f"MLflow lacks {min(jobs)}, a run of that sweep. `sync` it from where it ran.")
        return folder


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
