"""Puts the bridge on a port, and keeps it there until it is told to stop."""

import asyncio
import errno
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from ipaddress import ip_address

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from runner.errors import UserError
from runner.server.access import STATIC, AccessMiddleware, read_token
from runner.server.bridge import Bridge
from runner.server.errors import EXPECTED, to_api_error
from runner.server.routes import router
from runner.server.schemas import Health
from runner.spec.settings import Serve

# No other page may frame the docs, whose buttons run turns.
RESPONSE_HEADERS = [("X-Frame-Options", "DENY"), ("X-Content-Type-Options", "nosniff")]
CLOSE_SECONDS = 5


def build_app(bridge: Bridge, token: str | None, *, loopback: bool) -> FastAPI:
    # The docs page is served from here: a script from a CDN would have the bridge's origin.
    app: FastAPI = FastAPIOffline(
        redoc_url=None,
        static_url=STATIC,
        title="dsh-runner bridge",
        version=version("dsh-runner"),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.bridge = bridge

    @app.get("/health")
    async def health() -> Health:
        """Needs no token."""
        return Health()

    async def handle_error(_: Request, error: Exception) -> Response:
        return to_api_error(bridge, error).response()

    # AccessMiddleware checks the token. This only tells the docs of it.
    app.include_router(router, dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [])
    for kind in (*EXPECTED, OSError, Exception):
        app.add_exception_handler(kind, handle_error)
    # For a body of unstated length. AccessMiddleware refuses the others, which this would answer in plain text.
    app.add_middleware(RequestBodyLimitMiddleware, bridge.serve.max_body)
    app.add_middleware(AccessMiddleware, bridge.serve, token, loopback)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=bridge.serve.allowed_origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["Retry-After"],
    )
    return app


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leave signals alone. uvicorn would die of one as soon as it has stopped, before the last uploads."""
        return nullcontext()


async def serve(bridge: Bridge, on_ready: Callable[[str], None]) -> None:
    """Serve until a signal comes. Then interrupt what runs, tell its clients, and finish the MLflow uploads."""
    async with bridge.runner:
        with _bind(bridge.serve) as listener:
            address, port = listener.getsockname()[:2]
            loopback = ip_address(address).is_loopback
            token = read_token(bridge.project, bridge.serve, loopback=loopback)
            bridge.project.redact.add_key(bridge.serve.token_env, token or "")
            await bridge.warm_up()
            config = uvicorn.Config(
                build_app(bridge, token, loopback=loopback),
                lifespan="off",
                ws="none",
                proxy_headers=False,
                log_level="warning",
                headers=RESPONSE_HEADERS,
                timeout_graceful_shutdown=CLOSE_SECONDS,
            )
            server, stop = _Server(config), asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    asyncio.get_running_loop().add_signal_handler(number, stop.set)
            listener.listen(config.backlog)
            serving = asyncio.create_task(server.serve([listener]))
            serving.add_done_callback(lambda _: stop.set())
            on_ready(f"http://{f'[{address}]' if ':' in address else address}:{port}")
            await stop.wait()
            await bridge.stop()
            server.should_exit = True
            await serving


def _bind(serve: Serve) -> socket.socket:
    try:
        found = socket.getaddrinfo(serve.host.strip("[]"), serve.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        # Only with the protocol named does asyncio turn off Nagle's delay, which is 40 ms a reply.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        flag = "--port" if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES) else "--host"
        why = getattr(error, "strerror", error)
        raise UserError(f"cannot listen on {serve.host}:{serve.port}: {why}. Choose another {flag}.") from error
    return listener
