"""The top-level keys. They say how a run is carried out, and never what a task sees."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator

from runner.errors import unknown
from runner.executors import EXECUTORS
from runner.limits import CONTEXT_BYTES, JOBS, MB
from runner.spec.agent import Variable
from runner.spec.base import Duration, Names, Spec, as_list

SCORE = "score/"
SPENDING = ("cost", "tokens", "time")
_HOST = r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])"


def _measure(name: str) -> str:
    if name not in SPENDING and not name.startswith(SCORE):
        raise ValueError(f"'{name}' is no measure. Write score/NAME, {', '.join(SPENDING)}, or a list of them.")
    return name


Measure = Annotated[str, AfterValidator(_measure)]


def _known(kind: str) -> str:
    if kind not in EXECUTORS:
        raise ValueError(unknown("executor", kind, EXECUTORS))
    return kind


class ExecutorSettings(Spec):
    kind: Annotated[str, AfterValidator(_known)] = "local"
    # The head of the Ray cluster. Without it: RAY_ADDRESS, or the cluster that `ray start` joined on this machine.
    address: str | None = None
    # How long runs wait when the cluster has no node for them.
    wait: Duration = 300
    # Files and folders of the project that its functions or MCP servers read, for the nodes to have too.
    files: Names = ()


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        city = name.strip().rpartition("/")[2].replace(" ", "_").lower()
        meant = sorted(zone for zone in available_timezones() if zone.rpartition("/")[2].lower() == city)
        advice = f"Did you mean '{meant[0]}'?" if meant else "Use a name such as Asia/Shanghai or UTC."
        raise ValueError(f"'{name}' is not a time zone. {advice}") from error
    return name


ZoneName = Annotated[str, AfterValidator(_known_zone)]


class NamedProject(Spec):
    """What the runs and sessions of a named project share."""

    description: str = ""
    # Where `ask` writes. By default, workspace/NAME.
    workspace: str | None = None
    knowledge: Names = ()
    # By default, the machine's.
    timezone: ZoneName | None = None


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
    """The settings of the HTTP bridge."""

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


class Limits(Spec):
    tokens: PositiveInt | None = None
    usd: PositiveFloat | None = None
    time: Duration | None = None


class Budget(Limits):
    sweep: Limits = Field(default_factory=Limits)


class Mlflow(Spec):
    enabled: bool = True
    uri: str | None = None
    experiment: str | None = None
    log_inputs: bool = False

    @field_validator("uri")
    @classmethod
    def _holds_no_password(cls, uri: str | None) -> str | None:
        if uri and urlsplit(uri).password:
            raise ValueError(
                "config is stored with each run, so put an address with a password in MLFLOW_TRACKING_URI."
            )
        return uri


class Settings(Spec):
    skill_paths: Names = ()
    repeats: int = Field(1, ge=1, le=JOBS)
    # A sample of each dataset.
    limit: PositiveInt | None = None
    seed: int = 0
    concurrency: int = Field(64, ge=1, le=2048)
    cache: Literal["sweep", "always", "never"] = "sweep"
    cache_ttl: Duration = 7 * 86400
    budget: Budget = Field(default_factory=Budget)
    mlflow: Mlflow = Field(default_factory=Mlflow)
    executor: ExecutorSettings = Field(default_factory=ExecutorSettings)
    project: NamedProject | None = None
    serve: Serve = Field(default_factory=Serve)
    objective: Annotated[tuple[Measure, ...], BeforeValidator(lambda value: as_list(value or ()))] = ()
    # Scores such as a count of errors.
    lower_is_better: Names = ()
    # When a sweep's arms end early, and the difference in a score that does not matter.
    stop: Literal["never", "decided", "best"] = "never"
    tolerance: PositiveFloat | None = None

    def minimises(self, measure: str) -> bool:
        return measure in SPENDING or measure.removeprefix(SCORE) in self.lower_is_better
