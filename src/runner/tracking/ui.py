"""A lean MLflow UI on loopback, closed to confined tasks. `mlflow server --app-name dsh-runner` loads `create_app`."""

import hmac
import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from runner.errors import UserError
from runner.harness.connection_origin import Peers
from runner.tracking.target import MLFLOW_ENV_DEFAULTS, Target
from runner.tracking.ui_port import HOST, claim_port

# With its default four workers and its job runner, the server takes five times the memory.
LOW_MEMORY_ENV = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
KEY_VARIABLE, PORT_VARIABLE, PORTS_VARIABLE = "RUNNER_UI_KEY", "RUNNER_UI_PORT", "RUNNER_UI_PORTS_FOLDER"
FORBIDDEN_MESSAGE = (
    "A confined task may not use this UI. If you have come through a tunnel or a proxy, open the address with ?key= "
    "that `dsh-runner ui` printed."
)


def serve_ui(target: Target, port: int, key: str, ports: Path) -> NoReturn:
    """Replace this process with the UI's server. `key` admits a browser that cannot be told from a confined task."""
    if target.database and not target.database.exists():
        raise UserError(f"there is no {target.database} yet. Run a pipeline first, or go to the project's folder.")
    if not 0 < port < 2**16:
        raise UserError(f"cannot listen on port {port}. Give --port a number from 1 to 65535.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(f"cannot listen on port {port}: {error}. Use --port.") from error
    claim_port(ports, port, "launcher")
    environment = {**MLFLOW_ENV_DEFAULTS, **LOW_MEMORY_ENV, **os.environ}
    environment |= {"MLFLOW_BACKEND_STORE_URI": target.uri, KEY_VARIABLE: key}
    environment |= {PORT_VARIABLE: str(port), PORTS_VARIABLE: str(ports)}
    environment.pop("MLFLOW_TRACKING_URI", None)
    options = [f"--host={HOST}", f"--port={port}", "--workers=1", "--app-name=dsh-runner"]
    options.append("--uvicorn-opts=--no-access-log --no-proxy-headers")
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *options], environment)


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    # This process goes on serving if the one that launched it is killed.
    claim_port(Path(os.environ[PORTS_VARIABLE]), int(os.environ[PORT_VARIABLE]), "server")
    peers, key = Peers(), os.environ[KEY_VARIABLE]

    def is_key(given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(), key.encode())

    async def check_access(scope: Scope, receive: Receive, send: Send) -> None:
        handler: ASGIApp = app
        if scope["type"] != "lifespan":
            request, cookie = HTTPConnection(scope), f"dsh-runner-ui-{scope['server'][1]}"
            if is_key(request.query_params.get("key")):
                handler = redirect = RedirectResponse("./")
                redirect.set_cookie(cookie, key, httponly=True, samesite="strict")
            elif not is_key(request.cookies.get(cookie)) and await peers.may_be_confined(
                scope["client"], scope["server"]
            ):
                handler = PlainTextResponse(FORBIDDEN_MESSAGE, 403)
        await handler(scope, receive, send)

    return check_access
