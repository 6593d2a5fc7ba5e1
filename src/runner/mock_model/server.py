"""A model server on loopback whose replies come from a Python function."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from runner.errors import TaskError
from runner.mock_model.messages import Reply, Request, stream

Responder = Callable[[Request], Reply]


class MockModelServer(ThreadingHTTPServer):
    request_queue_size = 1024
    stream = staticmethod(stream)

    def __init__(self, respond: Responder) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own also asks DNS for this machine's name

    def close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MockModelServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: requests are in the session logs."""

    def handle(self) -> None:
        with suppress(OSError):  # a cancelled agent hangs up
            super().handle()

    def do_POST(self) -> None:
        raw = self.rfile.read(size := int(self.headers["content-length"]))
        if len(raw) < size:
            return
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, json.loads(raw))
        try:
            reply = self.server.respond(request)
        except TaskError as error:
            reply = Reply(fault=400, error=str(error))
        self.server.closing.wait(reply.delay)
        if isinstance(reply.fault, int):
            body = json.dumps({"type": "error", "error": {"type": "api_error", "message": reply.error}}).encode()
            self._send(reply.fault, "application/json", [body], reply)
        else:
            self._send(200, "text/event-stream", self.server.stream(request, reply, size), reply)

    def _send(self, status: int, content_type: str, parts: list[bytes], reply: Reply) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(sum(map(len, parts))))
        if reply.retry_after is not None:
            self.send_header("retry-after", f"{reply.retry_after:g}")
        self.end_headers()
        if reply.fault not in ("drop", "stall"):
            self.wfile.write(b"".join(parts))
            return
        self.wfile.write(parts[0])
        self.close_connection = True
        if reply.fault == "stall":
            self.connection.recv(1)  # until the client gives up
        self.connection.shutdown(socket.SHUT_RDWR)
