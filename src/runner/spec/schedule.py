"""Work that runs by the clock: conf/schedule/NAME.yaml."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from runner.spec.base import Spec
from runner.spec.settings import ZoneName


def _one_line(value: Any) -> Any:
    """Turn `{weekly: [mon, "09:00"]}` into `weekly mon 09:00`."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    return " ".join(str(_one_line(part)) for part in value) if isinstance(value, list) else value


def _arguments(value: Any) -> Any:
    """Take a list or one line as on the command line, or keys and values as in conf/config.yaml."""
    if isinstance(value, str):
        return shlex.split(value)
    return [value] if isinstance(value, dict) else value or []


class ScheduleFile(Spec):
    description: str = ""
    when: Annotated[str, BeforeValidator(_one_line)]
    # By default the project's, or else the machine's.
    timezone: ZoneName | None = None
    # What to ask, as `ask` does. Without it, `overrides` choose a pipeline.
    prompt: str | None = Field(None, pattern=r"\S")
    overrides: Annotated[tuple[str | dict[str, Any], ...], BeforeValidator(_arguments)] = ()
    conversation: Literal["continue", "fresh"] = "continue"
    enabled: bool = True

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if self.prompt is None and not self.overrides:
            raise ValueError("say what to run: `overrides: [pipeline=NAME]`, or a `prompt`.")
        return self
