"""One harness process, and the message stream between it and the event loop."""

import asyncio
import itertools
import json
import os
import shutil
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from deepseek_harness import HarnessClient, HarnessConfig
from deepseek_harness.errors import HarnessError
from pydantic import BaseModel

from runner.errors import Outage, TaskError, UserError
from runner.harness import reaper
from runner.harness.plugin_check import check_rows
from runner.harness.plugin_rows import base_rows, plugin_rows
from runner.harness.providers import provider_rows
from runner.harness.throttle import Throttle
from runner.spec.agent import Agent
from runner.spec.base import digest
from runner.store.files import write_atomically

Message = dict[str, Any]
ADAPTER = Path(__file__).with_name("adapter.mjs")
START_SECONDS = 120
STOP_SECONDS = 1.5
MAX_STARTING_TURNS = 4


@cache
def runtime_version() -> str:
    return version("deepseek-harness-runtime-bin")


def process_config(agent: Agent, url: str) -> list[object]:
    return [agent.plugins.plain().get("rows"), agent.plugin_files, provider_rows(agent.model, url)]


class RuntimeDied(Outage):
    """The process is gone. The task did nothing wrong."""


class _Startup(BaseModel):
    pid: int
    inactive: dict[str, str]


class Runtime:
    def __init__(
        self, home: Path, agent: Agent, url: str, variables: dict[str, str], throttle: Throttle, state: Path
    ) -> None:
        """Prepare the process. `url` is the model's endpoint, and `state` holds caches that speed up a start."""
        self.profile = home / "profiles/sdk"
        self.spill = home / "spill"
        self.throttle = throttle
        # The process has one thread. Given every turn at once, it prepares them all in step and then idles while all
        # wait for the model. A few at a time, its work and their waits overlap.
        self.start_slots = asyncio.Semaphore(MAX_STARTING_TURNS)
        self.alive = True
        # By the id of a root session: who gets its messages, a run of one kind and session at a time.
        self.receivers: dict[str, Callable[[list[Message]], None]] = {}
        self._mark = uuid.uuid4().hex
        self._variables = {**variables, reaper.RUNTIME: self._mark, "DSH_HOME": str(home)}
        self._patch = home / "patch.json"
        self._tickets = itertools.count()
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._host = urlsplit(url).netloc
        self.profile.mkdir(parents=True)
        adapter = Path(shutil.copy(ADAPTER, self.profile))  # only from here can it import the bundled packages
        own, provider = plugin_rows(agent.plugins, self.profile), provider_rows(agent.model, url)
        self._patch.write_text(json.dumps([*base_rows(adapter, self.spill), *provider, *own]), encoding="utf-8")
        self._rows_to_check = own + (provider if agent.model.compat else [])
        self._checked_marker = state / "checked-rows" / digest([process_config(agent, url), runtime_version()])
        # Node fills this at a clean exit, with new entries each time. So once it is filled, the process is killed.
        compiled = state / "compiled" / f"{runtime_version()}-{agent.model.provider}"
        self._exits_cleanly = bool(own) or not any(compiled.glob("*/*"))
        self._client = HarnessClient(
            HarnessConfig(
                patches=(str(self._patch),),
                dsh_home=str(home),
                cwd=str(home),  # the runtime loads a .env from here
                env={
                    **dict.fromkeys(os.environ.copy(), ""),
                    **self._variables,
                    "NODE_COMPILE_CACHE": "" if own else str(compiled),
                },
                shutdown_timeout_seconds=STOP_SECONDS,
            )
        )

    def spawn(self) -> None:
        """Launch the process, unless it is running. `start` waits until it is ready."""
        self._client.start()

    async def start(self) -> None:
        try:
            await asyncio.to_thread(self._boot)
        except BaseException:
            self.kill()
            raise
        threading.Thread(target=self._read_messages, args=[asyncio.get_running_loop()], daemon=True).start()

    def _boot(self) -> None:
        if self._rows_to_check and not self._checked_marker.exists():  # the check takes longer than the start
            check_rows(self._rows_to_check, self._patch, self._variables)
            write_atomically(self._checked_marker, "")
        try:
            self.spawn()
            started = self._client.request("initialize", {}, response_model=_Startup, timeout_seconds=START_SECONDS)
        except (HarnessError, OSError) as error:
            raise UserError(f"the harness runtime did not start: {str(error)[-1500:]}") from error
        reaper.set_mark(started.pid, self._variables[reaper.OWNER], self._mark)
        if started.inactive:
            raise UserError("; ".join(f"rows.{row} did not activate: {why}" for row, why in started.inactive.items()))

    def _read_messages(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                while True:
                    batch: Any = self._client.next_notification().payload
                    loop.call_soon_threadsafe(self._receive, batch["messages"])
            except HarnessError as error:
                loop.call_soon_threadsafe(self._on_exit, str(error))

    def _receive(self, messages: list[Message]) -> None:
        for (kind, root, _), group in groupby(messages, lambda m: (m["kind"], m.get("root"), m.get("session"))):
            if root in self.receivers:
                self.receivers[root](list(group))
                continue
            for message in group:
                if kind == "done":
                    self._resolve_command(message)
                elif kind == "retry-after" and urlsplit(message["url"]).netloc == self._host:
                    self.throttle.pause(message["wait"])
                elif "ticket" in message:
                    self.notify("answer", ticket=message["ticket"], error="no open session may make this call")

    def _resolve_command(self, message: Message) -> None:
        future = self._pending.pop(message["ticket"], None)
        if future and not future.done():
            if "error" in message:
                future.set_exception(TaskError(message["error"]))
            else:
                future.set_result(message.get("value"))

    def _on_exit(self, why: str) -> None:
        if self.alive:
            self.kill()
        for future in self._pending.values():
            if not future.done():
                future.set_exception(RuntimeDied(f"the harness runtime died: {why[-500:]}"))
        self._pending.clear()

    def notify(self, method: str, **params: Any) -> None:
        with suppress(HarnessError):  # `_read_messages` reports that the process died
            self._client.notify(method, params)

    async def command(self, method: str, **params: Any) -> Any:
        if not self.alive:
            raise RuntimeDied("the harness runtime died")
        ticket = next(self._tickets)
        future = self._pending[ticket] = asyncio.get_running_loop().create_future()
        self.notify(method, ticket=ticket, **params)
        return await future

    def kill(self) -> None:
        self.alive = False
        reaper.kill_marked(reaper.RUNTIME, self._mark)

    async def close(self) -> None:
        self.alive = False
        if not self._exits_cleanly:
            self.kill()
        await asyncio.to_thread(self._client.close)
