"""A proxy in front of a real MLflow server. It can be slow, fail, hang, or answer as an older version does."""

import socket
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

NOT_FOUND = 404, b"<!doctype html>\n<html lang=en>\n<title>404 Not Found</title>\n<h1>Not Found</h1>"
CHUNK = 16 * 1024


class Proxy(ThreadingHTTPServer):
    """Set `answer` to a function of the path and body, which returns a status and a body, or None to pass it on."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        # A link's buffers are small, and loopback's would swallow megabytes.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * CHUNK)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.answer = lambda path, body: None
        self.bytes_per_second = float("inf")
        # It stops reading a request after this many bytes.
        self.hangs_after = float("inf")
        self.stored = []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A run that ends drops its connections."""


class Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy, size, body = self.server, int(self.headers.get("Content-Length", 0)), bytearray()
        while len(body) < size:
            if len(body) > proxy.hangs_after:
                proxy.closed.wait()
                return
            if not (chunk := self.rfile.read(min(CHUNK, size - len(body)))):
                return
            body += chunk
            time.sleep(len(chunk) / proxy.bytes_per_second)
        status, content = proxy.answer(unquote(self.path), bytes(body)) or self.forward(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def forward(self, body):
        upstream = HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        with upstream.getresponse() as response:
            answer = response.status, response.read()
        upstream.close()
        if self.command == "PUT":
            self.server.stored.append(unquote(self.path).rpartition("/artifacts/")[2])
        return answer

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass


def as_version(version):
    """Answer as MLflow 2.22.0, 3.1.4 or 3.3.2 does. The first two have only the traces API that assigns ids."""
    missing = ("/v1/traces", "/api/3.0/mlflow/server-info" if version == "3.3.2" else "/api/3.0/")

    def answer(path, body):
        if path == "/version":
            return 200, version.encode()
        return NOT_FOUND if path.startswith(missing) else None

    return answer
