"""Decides who may talk to the bridge, before any route sees the request."""

import hmac
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from runner.errors import UserError
from runner.harness.connection_origin import Peers
from runner.project_dir import ProjectDir
from runner.server.schemas import ApiError
from runner.spec.settings import Serve

MIN_TOKEN_CHARS = 16
STATIC = "/docs/static"
PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")


def read_token(project: ProjectDir, serve: Serve, *, loopback: bool) -> str | None:
    token = project.environ.get(serve.token_env, "").strip()
    fix = f"Put {serve.token_env}=... in .env, for example with the output of `openssl rand -hex 24`."
    if not token and not loopback:
        raise UserError(f"the bridge runs commands, so it needs a token to listen on {serve.host}. {fix}")
    if token and not (len(token) >= MIN_TOKEN_CHARS and token.isascii()):
        raise UserError(f"{serve.token_env} must be {MIN_TOKEN_CHARS} or more ASCII characters. {fix}")
    return token or None


def too_large(serve: Serve) -> ApiError:
    return ApiError(413, f"the body is over the limit of {serve.max_body:,} bytes (serve.max_body).")


class AccessMiddleware:
    def __init__(self, app: ASGIApp, serve: Serve, token: str | None, loopback: bool) -> None:
        self._app = app
        self._serve = serve
        self._token = token
        self._loopback = loopback
        self._peers = Peers()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope["path"], Headers(scope=scope))
            if not self._token and await self._peers.may_be_confined(scope["client"], scope["server"]):
                fix = f"If this request comes through a tunnel or a proxy, set {self._serve.token_env}."
                raise ApiError(403, f"a confined task may not use the bridge. {fix}")
        except ApiError as api_error:
            await api_error.response()(scope, receive, send)
            return
        # Scripts and `curl -d` often label JSON as something else. A page that does so has been refused by its origin.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        await self._app(scope, receive, send)

    def _check(self, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_allowed_host(host):
            raise ApiError(403, f"the bridge does not answer to the name '{host}'. Add it to serve.allowed_hosts.")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._serve.allowed_origins):
            raise ApiError(403, f"pages from '{origin}' may not use the bridge. Add it to serve.allowed_origins.")
        if self._token and path not in PUBLIC_PATHS and not path.startswith(f"{STATIC}/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token.encode()):
                raise ApiError(401, "send the bridge's token as `Authorization: Bearer TOKEN`.")
        if int(headers.get("content-length", 0)) > self._serve.max_body:
            raise too_large(self._serve)

    def _is_allowed_host(self, host: str) -> bool:
        """Whether the bridge answers to this host. A page can rebind its name to this machine, but not an address."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            if name in ("localhost", self._serve.host.lower(), *self._serve.allowed_hosts):
                return True
            return ip_address(name).is_loopback or not self._loopback
        return False
