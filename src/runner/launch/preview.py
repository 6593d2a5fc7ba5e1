"""Gets each task's first request from the real harness, and withholds it from the model."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from runner.engine.budget_scope import Batch
from runner.engine.composite import first_round
from runner.engine.context import RunContext, Services
from runner.engine.fanout import keyed_items
from runner.engine.own_files import starting_files
from runner.engine.unit import Attempt, Unit
from runner.errors import TaskError, UserError, error_context
from runner.graph.inputs import bind
from runner.graph.templates import render_data
from runner.harness.observer import Observer
from runner.harness.session import Session
from runner.spec.run import RunSpec, Source
from runner.store.folder import RunFolder
from runner.tasks.sessions import Opening
from runner.workspaces.folder import Folder, TrackedFolder, overlay


@dataclass(frozen=True)
class Preview:
    # The task, or its first item.
    unit: str
    # The task whose conversation it continues.
    session: str | None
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
    async for preview in _previews(run, starting, own or None):
        yield preview


async def _previews(run: RunContext, starting: TrackedFolder, own: Folder | None) -> AsyncIterator[Preview]:
    for name in run.graph.needs:
        unit = Unit(run, name)
        with suppress(TaskError, StopIteration):  # its items may come from an earlier task
            if unit.task.for_each is not None:
                unit = Unit(run, name, *next(iter((await keyed_items(unit)).items())))
        unit = first_round(unit) if unit.task.until else unit
        if unit.task.inner:
            async for preview in _previews(await _inside(unit), starting, own):
                yield preview
        if any(each.file for each in unit.task.uses.attachments):
            files = run.spec.starting_files
            with suppress(TaskError):
                files = overlay(files, (await starting_files(unit)).given)
            starting.sync_to(files)
        if opening := await unit.task.preview(Attempt(unit, 1, own or starting, None)):
            with error_context(f"tasks.{unit.path}"):
                yield Preview(unit.id, unit.task.uses.session, opening, await _request(run.services, opening, starting))
        run.finished[name] = {"text": f"[the text of {name}]"}


async def _inside(unit: Unit) -> RunContext:
    """Enter a called pipeline. An input that only the run will know stays as it is written."""
    given = unit.task.plain(exclude={"pipeline"}).get("with", {})
    inputs = bind(unit.task.inner.inputs, dict.fromkeys(given)) | given
    for name in given:
        with suppress(TaskError):
            inputs[name] = await render_data(given[name], unit.variables)
    inner = unit.run.inside(unit.name, unit.id, inputs)
    with suppress(TaskError):
        files = (await starting_files(unit)).given
        inner.spec = inner.spec.model_copy(update={"files": inner.spec.files | {".": Source(path=".", files=files)}})
    return inner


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
