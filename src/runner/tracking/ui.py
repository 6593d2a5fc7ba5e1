"""Starts the MLflow UI on loopback, with one worker."""

import os
import socket
import sys
from typing import NoReturn

from runner.errors import UserError
from runner.tracking.target import MLFLOW_ENV_DEFAULTS, Target

# With its default four workers and its job runner, the server takes five times the memory.
LOW_MEMORY_ENV = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
KEY_VARIABLE = "RUNNER_UI_KEY"


def serve_ui(target: Target, port: int, key: str) -> NoReturn:
    """Replace this process with the UI's server. `key` admits a browser that cannot be told from a confined task."""
    if target.database and not target.database.exists():
        raise UserError(f"there is no {target.database} yet. Run a pipeline first, or go to the project's folder.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on port {port}: {error}. Use --port.") from error
    environment = {**MLFLOW_ENV_DEFAULTS, **LOW_MEMORY_ENV, **os.environ}
    environment |= {"MLFLOW_BACKEND_STORE_URI": target.uri, KEY_VARIABLE: key}
    environment.pop("MLFLOW_TRACKING_URI", None)
    options = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--app-name=dsh-runner"]
    options.append("--uvicorn-opts=--no-access-log --no-proxy-headers")
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *options], environment)
