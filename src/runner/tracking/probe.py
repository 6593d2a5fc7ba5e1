"""Whether an MLflow store answers."""

import os

from runner.errors import UserError
from runner.tracking.target import QUIET_SETTINGS, Target


def probe(target: Target) -> str:
    if target.database and not target.database.exists():
        if not os.access(next(folder for folder in target.database.parents if folder.exists()), os.W_OK):
            raise UserError(f"cannot create {target.database}. Set mlflow.uri to a place that you can write.")
        return f"the first run will create {target.database}"
    os.environ.update({**QUIET_SETTINGS, "MLFLOW_HTTP_REQUEST_TIMEOUT": "5", **os.environ})
    from runner.tracking.connection import connect

    try:
        connect(target.uri).search_experiments(max_results=1)
    except Exception as error:  # each kind of store has errors of its own
        fix = (
            "Move the file away, and `sync RUN` what you need"
            if target.database
            else "Start it, or fix mlflow.uri or MLFLOW_TRACKING_URI"
        )
        raise UserError(f"{target.shown} does not answer ({str(error)[:160]}). {fix}.") from error
    return target.shown
