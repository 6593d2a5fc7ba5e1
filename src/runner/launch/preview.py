"""Gets each task's first request from the real harness, and withholds it from the model."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from runner.engine.budget_scope import Batch
from runner.engine.context import RunContext, Services
from runner.engine.fanout import keyed_items
from runner.engine.own_files import own_files
from runner.engine.unit import Attempt, Unit
from runner.errors import TaskError, UserError, error_context
from runner.harness.observer import Observer
from runner.harness.session import Session
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.tasks.sessions import Opening
from runner.workspaces.folder import Folder, TrackedFolder, overlay


@dataclass(frozen=True)
class Preview:
    # The task, or its first item.
    unit: str
    opening: Opening
    body: dict[str, Any]


class _Withholder(Observer):
    withholds_requests = True
    body = ""

    async def reserve(self, call: str, input_tokens: int) -> None:
        """Nothing is sent, so nothing is paid for."""

    def on_withheld(self, body: str) -> None:
        self.body = body


async def previews(services: Services, spec: RunSpec) -> AsyncIterator[Preview]:
    run = RunContext(
        services, Batch(spec.settings), RunFolder(services.project, services.scratch.new_path("plan")), spec
    )
    starting = TrackedFolder(services.scratch.new_folder("work"), services.blobs)
    own = spec.in_place and Folder(services.project.locate(spec.in_place).resolve(), services.blobs)
    for name in run.graph.needs:
        unit = Unit(run, name)
        with suppress(TaskError, StopIteration):  # its items may come from an earlier task
            if unit.task.for_each is not None:
                unit = Unit(run, name, *next(iter((await keyed_items(unit)).items())))
        if any(each.file for each in unit.task.uses.attachments):
            files = spec.starting_files
            with suppress(TaskError):
                files = overlay(files, await own_files(unit, "", unit.variables))
            starting.sync_to(files)
        if opening := await unit.task.preview(Attempt(unit, 1, own or starting, None)):
            with error_context(f"tasks.{name}"):
                yield Preview(unit.id, opening, await _request(services, opening, starting))
        run.finished[name] = {"text": f"[the text of {name}]"}


async def _request(services: Services, opening: Opening, workspace: Folder) -> dict[str, Any]:
    agent, observer = services.with_model_address(opening.agent), _Withholder()
    # Only a server that is asked for its window needs the key.
    if agent.model.context_window != "auto":
        agent = agent.model_copy(update={"model": agent.model.model_copy(update={"api_key_env": None})})
    session = Session(services.pool, agent, workspace.path, observer, opening.tools)
    try:
        await session.open()
        await session.turn("\n\n".join(opening.parts.values()), 1)
    except TaskError as error:
        if not observer.body:
            raise UserError(str(error)) from error
    finally:
        await session.close()
    body: dict[str, Any] = json.loads(observer.body)
    return body
