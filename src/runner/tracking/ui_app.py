"""MLflow's server, closed to confined tasks. `mlflow server --app-name dsh-runner` loads it."""

import hmac
import os

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from runner.harness.peers import Peers
from runner.tracking.ui import KEY_VARIABLE

FORBIDDEN_MESSAGE = (
    "A confined task may not use this UI. If you have come through a tunnel or a proxy, open the address with ?key= "
    "that `dsh-runner ui` printed."
)


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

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
