"""What the bridge takes and gives. Existing clients rely on these names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue
from pydantic.alias_generators import to_camel
from starlette.responses import JSONResponse

from runner.store.named_sessions import MAX_NAME_CHARS
from runner.store.records import RunRecord, Status

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
PATCH = "changes.patch"
FinishReason = Literal["completed", "cancelled", "max-tokens", "error"]
SessionId = Annotated[str, Field(max_length=MAX_NAME_CHARS)]


class RequestBody(BaseModel):
    """Unknown keys are refused, so that a client never believes that it has set one."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", coerce_numbers_to_str=True)


class Message(RequestBody):
    message: str = Field(min_length=1, examples=["Summarise README.md"])
    session_id: SessionId | None = Field(None, description="Any name. Without one, a new session is made.")


class Cancellation(RequestBody):
    session_id: SessionId


class Inputs(RequestBody):
    inputs: dict[str, JsonValue] = {}


class ResponseBody(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Health(ResponseBody):
    ok: Literal[True] = True
    service: str = "dsh-runner"


class Usage(ResponseBody):
    """The token counts do not overlap. An unknown price is null."""

    input: int
    cache_read: int
    cache_write: int
    output: int
    cost_usd: float | None
    estimated: bool = Field(description="Whether the provider left some counts out, so that they were estimated.")

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        spent = record.spent
        return cls(**spent.tokens.model_dump(), cost_usd=spent.cost_usd, estimated=spent.estimated)


class Answer(ResponseBody):
    ok: Literal[True] = True
    reply: str
    session_id: str
    finish_reason: FinishReason
    run_id: str
    usage: Usage
    sources: list[str]


class Problem(ResponseBody):
    """The keys after `error` are there when a turn had begun."""

    ok: Literal[False] = False
    error: str
    session_id: str | None = None
    finish_reason: FinishReason | None = None
    run_id: str | None = None
    usage: Usage | None = None
    reply: str | None = Field(None, description="What was written before the output limit cut it off.")

    def plain(self) -> dict[str, Any]:
        return {key: value for key, value in self.model_dump().items() if value is not None}


class ApiError(Exception):
    def __init__(self, status: int, error: str, headers: Mapping[str, str] | None = None, **fields: Any) -> None:
        self.status = status
        self.headers = headers or HEADERS.get(status)
        self.problem = Problem(error=error, **fields)

    def response(self) -> JSONResponse:
        return JSONResponse(self.problem.plain(), self.status, self.headers)


class Cancelled(ResponseBody):
    ok: Literal[True] = True
    cancelled: bool = Field(description="False if there was nothing left to cancel.")


class Offer(ResponseBody):
    name: str
    description: str
    inputs: dict[str, JsonValue] = Field(description="The inputs that a client may set, as they are declared.")


class Offers(ResponseBody):
    ok: Literal[True] = True
    pipelines: list[Offer]


class Task(ResponseBody):
    status: Status
    text: str
    data: Any
    error: str | None


class Run(ResponseBody):
    """`ok` says that the request worked. `status` says how the run is doing."""

    ok: Literal[True] = True
    run_id: str
    pipeline: str
    status: Status
    error: str | None
    result: str
    tasks: dict[str, Task]
    outputs: list[str] = Field(description="Each is at /runs/{runId}/outputs/{name}.")
    usage: Usage
    sources: list[str]

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        return cls(
            **record.model_dump(include={"pipeline", "status", "error", "result"}),
            run_id=record.id,
            tasks={name: Task(**task.model_dump(include={*Task.model_fields})) for name, task in record.tasks.items()},
            outputs=_outputs(record),
            usage=Usage.of(record),
            sources=record.sources,
        )


def _outputs(record: RunRecord) -> list[str]:
    """Return the names of the run's files under artifacts/."""
    results = (result for task in record.tasks.values() for result in task.results)
    patch = [PATCH] if Path(record.dir, "artifacts", PATCH).is_file() else []
    return [*(f"{result.unit}/{name}" for result in results for name in result.outputs), *patch]
