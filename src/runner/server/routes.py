"""The bridge's endpoints. Their docstrings are the OpenAPI docs."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request
from fastapi.responses import FileResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from runner.server.bridge import Bridge
from runner.server.errors import to_api_error
from runner.server.operation import Operation
from runner.server.schemas import Answer, ApiError, Cancellation, Cancelled, Inputs, Message, Offers, Problem, Run
from runner.store.folder import RunFolder

PROBLEM = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}}
router = APIRouter(
    responses={
        "4XX": {"description": "Refused or cancelled", **PROBLEM},
        "5XX": {"description": "The turn failed, or the bridge is stopping", **PROBLEM},
    }
)


async def _bridge(request: Request) -> Bridge:
    bridge: Bridge = request.app.state.bridge
    return bridge


BridgeDep = Annotated[Bridge, Depends(_bridge)]


# As dependencies, these can still refuse with a status before a stream begins.
async def _turn(body: Message, bridge: BridgeDep) -> Operation:
    return bridge.queue_turn(body.message, body.session_id)


async def _folder(run_id: Annotated[str, Path(alias="runId")], bridge: BridgeDep) -> RunFolder:
    return bridge.folder(run_id)


Turn = Annotated[Operation, Depends(_turn)]
Folder = Annotated[RunFolder, Depends(_folder)]


@router.post("/agent/run", responses={409: {"description": "The turn was cancelled", "model": Problem}})
async def run_turn(turn: Turn, bridge: BridgeDep) -> Answer:
    """Send a message, and wait for the reply. A session's turns run in the order of their arrival."""
    return await bridge.answer(turn)


@router.post("/agent/stream", response_class=EventSourceResponse)
async def stream_turn(turn: Turn, bridge: BridgeDep) -> AsyncIterator[ServerSentEvent]:
    """The same, as events: `queued`, `started`, `task`, `tool`, `usage`, and last `done` or `error`."""
    yield ServerSentEvent(event="queued", data={"sessionId": turn.session})
    async for event, data in turn.progress():
        yield ServerSentEvent(event=event, data=data)
    try:
        yield ServerSentEvent(event="done", data=(await bridge.answer(turn)).model_dump())
    except Exception as error:
        yield ServerSentEvent(event="error", data=to_api_error(bridge, error).problem.plain())


@router.post("/agent/cancel")
async def cancel_turn(body: Cancellation, bridge: BridgeDep) -> Cancelled:
    """Stop the session's current turn, with any command that it is running. Later turns still run."""
    return await _cancel(bridge.current_turn(body.session_id))


@router.get("/pipelines")
async def list_pipelines(bridge: BridgeDep) -> Offers:
    """The pipelines that can be started."""
    return Offers(pipelines=await bridge.list_pipelines())


@router.post("/pipelines/{name}/runs", status_code=202)
async def start_pipeline(name: str, bridge: BridgeDep, body: Inputs | None = None) -> Run:
    """Start a pipeline. Poll it at /runs/{runId}."""
    return bridge.describe(await bridge.start(name, body.inputs if body else {}))


@router.get("/runs/{runId}")
async def poll_run(folder: Folder, bridge: BridgeDep) -> Run:
    """A run as it is now. It is over once `status` is neither `pending` nor `running`."""
    return bridge.describe(folder)


@router.get("/runs/{runId}/events", response_class=EventSourceResponse)
async def stream_run(folder: Folder, bridge: BridgeDep) -> AsyncIterator[ServerSentEvent]:
    """Progress from now on, and last `done` with what polling would give."""
    if operation := bridge.running(folder.id):
        async for event, data in operation.progress():
            yield ServerSentEvent(event=event, data=data)
    yield ServerSentEvent(event="done", data=bridge.describe(folder).model_dump(mode="json"))


@router.get("/runs/{runId}/outputs/{name:path}", response_class=FileResponse)
async def download_output(folder: Folder, name: str, bridge: BridgeDep) -> FileResponse:
    """One of the files that the run lists under `outputs`."""
    if name not in bridge.describe(folder).outputs or not (path := folder.artifacts / name).is_file():
        raise ApiError(404, "the run has no output of that name.")
    # As a download: a page that an agent wrote must never run with the bridge's origin.
    return FileResponse(path, media_type="application/octet-stream", filename=path.name)


@router.post("/runs/{runId}/cancel")
async def cancel_run(folder: Folder, bridge: BridgeDep) -> Cancelled:
    """Interrupt a run that this bridge started. `dsh-runner resume` continues it."""
    return await _cancel(bridge.running(folder.id))


async def _cancel(operation: Operation | None) -> Cancelled:
    if operation is None:
        return Cancelled(cancelled=False)
    operation.cancel()
    await operation.wait_until_done()
    return Cancelled(cancelled=not operation.folder or operation.folder.state.record.status == "interrupted")
