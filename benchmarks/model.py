"""The one model that every contender calls, on loopback and in a process of its own."""

import json
import multiprocessing
import re
import time
import zlib
from multiprocessing.connection import Connection
from typing import Self

from benchmarks.openai_server import BothFormatsServer
from runner.mock_model.messages import Reply, Request
from runner.mock_model.server import _Handler


class Unstreamed(Reply):
    """For a client that asks for the reply in one piece, which is less work for it."""


class Handler(_Handler):
    def _send(self, status: int, content_type: str, parts: list[bytes], reply: Reply) -> None:
        if isinstance(reply, Unstreamed):
            said, ended, counted = (json.loads(part.removeprefix(b"data: ")) for part in parts[:3])
            choice = {**ended["choices"][0], "message": said["choices"][0]["delta"]}
            whole = {**counted, "object": "chat.completion", "choices": [choice]}
            content_type, parts = "application/json", [json.dumps(whole).encode()]
        super()._send(status, content_type, parts, reply)


class Model:
    """Has the file written that the prompt names, as many times as it says, and then answers."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("fork")
        self.delay = context.Value("d", 0)
        self.calls = context.Value("q", 0)
        self.first_call = context.Value("d", 0)
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=self._serve, args=[other_end], daemon=True)

    def __enter__(self) -> Self:
        self._process.start()
        self.url = self._pipe.recv()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def reset(self, delay: float) -> None:
        self.delay.value, self.calls.value = delay, 0

    def _serve(self, pipe: Connection) -> None:
        server = BothFormatsServer(self._respond)
        server.RequestHandlerClass = Handler
        pipe.send(server.url)
        multiprocessing.parent_process().join()

    def _respond(self, request: Request) -> Reply:
        with self.calls.get_lock():
            self.calls.value += 1
            if self.calls.value == 1:
                self.first_call.value = time.time()
        asked = "\n".join(request.texts_from("system", "developer", "user"))
        kind = Reply if request.body.get("stream") else Unstreamed
        # No two tasks say or write the same, so no store can keep one copy for all.
        text = f"Finding {zlib.crc32(asked.encode()):08x}. " * 10
        file, times = re.search(r"Write (\S+\.md)(?: (\d+) times)?", asked).groups("1")
        if (done := len(request.tool_results)) == int(times):
            return kind(text, delay=self.delay.value)
        text += f"Draft {done + 1}."
        return kind(tools=[("write", {"file_path": file, "content": text})], delay=self.delay.value)
