"""The `serve` key: settings of the HTTP bridge."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from runner.limits import CONTEXT_BYTES, MB
from runner.spec.agent import Variable
from runner.spec.base import Duration, Names, Spec, as_list

_HOST = r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])"


def _origin(written: str) -> str:
    """Write an origin as a browser sends it: in lower case, with no path and no default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", written.strip().lower().rstrip("/"))
    if origin != "null" and not re.fullmatch(rf"[a-z][a-z0-9+.-]*://{_HOST}(:\d+)?", origin):
        raise ValueError(f"'{written}' is not an origin. Name each one in full, such as http://localhost:3000.")
    return origin


def _host(written: str) -> str:
    if not (match := re.fullmatch(rf"({_HOST})(:\d+)?", written.strip().lower())):
        raise ValueError(f"'{written}' is not a host name. Name each one in full, such as chat.example.com.")
    return match[1].strip("[]")


class Serve(Spec):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8790, ge=0, le=65535)
    token_env: Variable = "DSH_BRIDGE_TOKEN"
    allowed_origins: Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], BeforeValidator(as_list)] = ()
    allowed_hosts: Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], BeforeValidator(as_list)] = ()
    # What clients may start. By default, every pipeline.
    pipelines: Names | None = None
    # PIPELINE.INPUT: inputs that clients may set although they reach a path, a command or a setting.
    open_inputs: Names = ()
    max_body: int = Field(MB, ge=1, le=CONTEXT_BYTES)
    # These count what is waiting as well as what is running.
    max_turns: PositiveInt = 256
    max_session_turns: PositiveInt = 16
    max_pipelines: PositiveInt = 8
    # How long a session stays open between turns, and how many do.
    idle_timeout: Duration = 600
    max_idle: int = Field(64, ge=0)
