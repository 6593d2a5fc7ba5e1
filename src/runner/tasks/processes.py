"""Runs a command or a project function in a process that can be stopped."""

import asyncio
import json
import os
import signal
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.engine.unit import Attempt
from runner.errors import TaskError
from runner.harness import reaper
from runner.harness.access import command_variables
from runner.limits import MB, OUTPUT_BYTES
from runner.redaction import Redactor

ERROR_TAIL = 4000
WAIT_FOR_STDIN = ("/bin/sh", "-c", 'read -r _ && exec "$@"', "sh")


@dataclass(frozen=True)
class Exit:
    code: int
    stdout: str
    stderr: str
    redact: Redactor

    @property
    def failure_text(self) -> str:
        said = "\n".join(filter(None, (self.redact(text)[-ERROR_TAIL:].strip() for text in (self.stdout, self.stderr))))
        return f"exit code {self.code}" + (f":\n{said}" if said else "")

    @property
    def data(self) -> Any:
        try:
            return json.loads(self.stdout, parse_constant=lambda _: None)
        except ValueError, RecursionError:
            return None


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.streams = {1: bytearray(), 2: bytearray()}
        self.ended, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self.streams[fd] += data if isinstance(data, bytes) else data.encode()
        del self.streams[2][:-MB]
        if len(self.streams[1]) > OUTPUT_BYTES:
            self.ended.set()

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def _spawn(attempt: Attempt, argv: Sequence[str], variables: dict[str, str], stdin: bytes = b"") -> Exit:
    mark, services = uuid.uuid4().hex, attempt.run.services
    environment = {**variables, **services.scratch.mark, reaper.SESSION: mark}
    try:
        transport, output = await asyncio.get_running_loop().subprocess_exec(
            _Output, *argv, cwd=attempt.workspace.path, env=environment, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise TaskError(f"cannot start the command: {error}") from error
    try:
        if stdin:  # it starts nothing before it has read that
            reaper.set_mark(transport.get_pid(), environment[reaper.OWNER], mark)
        pipe = transport.get_pipe_transport(0)
        assert isinstance(pipe, asyncio.WriteTransport)
        pipe.write(stdin)
        pipe.write_eof()
        await output.ended.wait()
    finally:
        # What it left running would hold the pipes open, and go on writing to the workspace.
        with suppress(OSError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        reaper.kill_marked(reaper.SESSION, mark)
        with suppress(TimeoutError):
            await asyncio.wait_for(output.drained.wait(), 2)
        transport.close()
    if len(output.streams[1]) > OUTPUT_BYTES:
        raise TaskError(f"it printed over {OUTPUT_BYTES // MB} MB, which is the limit. Write large results to a file.")
    redact = services.project.redact
    stdout, stderr = (redact.without_keys(output.streams[fd].decode(errors="replace")) for fd in (1, 2))
    return Exit(transport.get_returncode() or 0, stdout, stderr, redact)


async def run_command(attempt: Attempt, argv: Sequence[str]) -> Exit:
    """Run a command, confined as the task's agent is."""
    sandbox, pool = attempt.run.spec.sandbox(attempt.unit.name), attempt.run.services.pool
    if not sandbox.confined:
        variables = {**command_variables(pool.project, sandbox), "HOME": str(Path.home())}
        return await _spawn(attempt, [*WAIT_FOR_STDIN, *argv], variables, b"\n")
    confinement = pool.confinement(sandbox, attempt.workspace.path)
    try:
        return await _spawn(attempt, await pool.confine_command(confinement, argv), {})
    finally:
        confinement.remove()


async def call_function(attempt: Attempt, target: str, arguments: Any, offered: dict[str, Any] | None = None) -> Any:
    """Call the project's own code, unconfined. A check's function also gets what its signature names of `offered`."""
    roots = [str(root) for root in attempt.run.services.project.roots]
    request = {"target": target, "roots": roots, "arguments": arguments, "offered": offered, "may_reuse": bool(offered)}
    about_run = {
        "RUNNER_PROJECT_ROOT": roots[0],
        "RUNNER_PROJECT": attempt.run.spec.choices.get("project", ""),
        "RUNNER_RUN_ID": attempt.run.folder.id,
    }
    services, redact = attempt.run.services, attempt.run.services.project.redact
    variables = {**services.project.environ, **about_run}
    ended = await services.functions.call(request, attempt.workspace.path, variables, attempt.timeouts.paused())
    if ended.reply is None:
        raise TaskError(f"{target} ended its process with {Exit(ended.code, '', ended.printed, redact).failure_text}")
    if "error" in ended.reply:
        raise TaskError(f"{target}: {ended.reply['error']}")
    return ended.reply["value"]
