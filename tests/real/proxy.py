"""A proxy in front of llama-server that passes everything through, and records the chat requests."""

import json
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


@dataclass
class Exchange:
    body: bytes
    # None until the server answers.
    status: int | None = None
    response: bytes = b""

    @property
    def request(self):
        return json.loads(self.body)

    @property
    def chunks(self):
        if self.response.startswith(b"{"):
            return [json.loads(self.response)]
        lines = self.response.split(b"\n")[:-1]
        return [json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {")]

    @property
    def error(self):
        """Why the server refused it. A stream can end in an error after its 200."""
        if self.status != 200:
            return f"HTTP {self.status}: {self.response.decode(errors='replace')}"
        return next((json.dumps(chunk["error"]) for chunk in self.chunks if "error" in chunk), None)

    @property
    def tokens(self):
        """The server's counts, from its timings, which it sends whether or not the client asks for usage."""
        names = {"input": "prompt_n", "cache_read": "cache_n", "output": "predicted_n"}
        timings = [chunk["timings"] for chunk in self.chunks if "timings" in chunk]
        return Counter({name: timings[-1][key] for name, key in names.items()} if timings else {})

    @property
    def input_tokens(self):
        return self.tokens["input"] + self.tokens["cache_read"]

    @property
    def reply(self):
        """The assistant's message, put together from its pieces."""
        text, calls, finish = "", {}, None
        for choice in (choice for chunk in self.chunks for choice in chunk.get("choices", [])):
            piece = choice.get("delta") or choice.get("message") or {}
            text += piece.get("content") or ""
            finish = choice.get("finish_reason") or finish
            for place, part in enumerate(piece.get("tool_calls") or []):
                call = calls.setdefault(part.get("index", place), {"id": "", "function": {"name": "", "arguments": ""}})
                call["id"] += part.get("id", "")
                for key in call["function"]:
                    call["function"][key] += part["function"].get(key, "")
        return {"role": "assistant", "content": text, "tool_calls": list(calls.values()), "finish_reason": finish}


class Handler(BaseHTTPRequestHandler):
    def relay(self):
        exchange = Exchange(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if self.path.partition("?")[0].endswith("/chat/completions"):
            self.server.exchanges.append(exchange)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        url = self.server.upstream + self.path
        with requests.request(self.command, url, data=exchange.body, headers=headers, stream=True) as response:
            exchange.status = response.status_code
            # A client that hangs up stops the model, as it would with no proxy.
            with suppress(BrokenPipeError, ConnectionResetError):
                self.send_response(response.status_code)
                self.send_header("Content-Type", response.headers.get("Content-Type", "text/plain"))
                self.end_headers()
                for piece in response.iter_content(None):
                    exchange.response += piece
                    self.wfile.write(piece)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *args):
        pass


class RecordingProxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.exchanges = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def clear_cache(self):
        """Push the last prompt out of the server's slot, so that earlier requests do not change later replies."""
        body = {"prompt": "x", "n_predict": 1, "cache_prompt": False}
        requests.post(f"{self.upstream}/completion", json=body, timeout=600).raise_for_status()

    def close(self):
        self.shutdown()
        self.server_close()
