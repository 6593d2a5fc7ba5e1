"""Who does a task: model, persona, plugins, sandbox, skills and MCP servers."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from runner.spec.base import Duration, Manifest, Names, Spec, as_list, digest

Reasoning = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give the name of an environment variable, such as MY_API_KEY, and put its value in .env.")
    return name


def _web_address(url: str) -> str:
    if not re.match(r"https?://[^/\s@]+(/|$)", url):
        raise ValueError("give an address that starts with http:// or https:// and holds no password.")
    return url.rstrip("/")


Variable = Annotated[str, AfterValidator(_variable_name)]
Variables = Annotated[tuple[Variable, ...], BeforeValidator(as_list)]
Url = Annotated[str, AfterValidator(_web_address)]


class OffPeak(Spec):
    factor: NonNegativeFloat
    weekday_peak_hours_utc: tuple[tuple[int, int], ...]


class Price(Spec):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    as_of: str | None = None
    for_id: str | None = None
    off_peak: OffPeak | None = None


class Model(Spec):
    provider: Literal["deepseek", "openai", "anthropic", "demo"]
    id: str = Field(min_length=1)
    reasoning: Reasoning | None = None
    # The levels that this model has, where they are known.
    reasoning_levels: tuple[Reasoning, ...] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: PositiveInt | None = None
    # With `auto`, the server is asked.
    context_window: PositiveInt | Literal["auto"] | None = None
    base_url: Url | None = None
    api_key_env: Variable | None = None
    api: Literal["chat", "responses"] | None = None
    compat: dict[str, Any] = {}
    idle_timeout: Duration = 300
    retry_for: Duration = 300
    price: Price | None = None
    script: str | None = None

    @model_validator(mode="after")
    def _fits_provider(self) -> Self:
        levels = ("off", "low", "high", "max") if self.provider in ("deepseek", "demo") else self.reasoning_levels
        if self.reasoning and levels and self.reasoning not in levels:
            raise ValueError(f"{self.id} has no reasoning level '{self.reasoning}'. Use {', '.join(levels)}.")
        if self.provider in ("openai", "anthropic") and not self.base_url:
            raise ValueError("set base_url to the server's address.")
        if self.provider == "anthropic" and self.temperature is not None and self.reasoning not in (None, "off"):
            raise ValueError("Anthropic models take no temperature while they reason. Remove one of the two.")
        if self.compat and self.provider in ("deepseek", "demo"):
            raise ValueError("`compat` is for the providers openai and anthropic.")
        if (self.api or self.context_window == "auto") and self.provider != "openai":
            raise ValueError("`api` and `context_window: auto` are for the provider openai.")
        if self.script and self.provider != "demo":
            raise ValueError("only model=demo takes a script.")
        return self

    @property
    def ignores_temperature(self) -> bool:
        return self.provider == "deepseek" and self.reasoning != "off"

    @property
    def account(self) -> str:
        """The same for all models that one refusal of the provider holds for."""
        return digest([self.provider, self.id, self.base_url, self.api_key_env])[:16]

    @property
    def known_price(self) -> Price | None:
        """A price that was written for another id says nothing about this one."""
        return self.price if self.price and self.price.for_id in (None, self.id) else None


class Persona(Spec):
    prompt: str = Field(min_length=1)


class Row(Spec):
    """A Cordis row. A `name` that is a path is a plugin of the project's own."""

    name: str | None = None
    disabled: bool = False
    config: dict[str, Any] | None = None
    inject: Names | None = None


def _rows_by_id(rows: Any) -> Any:
    """Take a Cordis patch list as it is. A mapping is the form that Hydra can merge."""
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return rows
    flat = [entry for row in rows for entry in row.get("insert", [row])]
    if not all(isinstance(row, dict) and "id" in row for row in flat):
        raise ValueError("every row needs an id.")
    return {row["id"]: {key: value for key, value in row.items() if key != "id"} for row in flat}


class Plugins(Spec):
    profile: Literal["sdk"] = "sdk"
    rows: Annotated[dict[str, Row], BeforeValidator(_rows_by_id)] = {}
    tools: Names | None = None
    env: Variables = ()

    @property
    def has_shell(self) -> bool:
        return self.tools is None or "bash" in self.tools


class Sandbox(Spec):
    mode: Literal["workspace-write", "read-only", "danger-full-access"]
    backend: Literal["auto", "landlock", "bubblewrap", "harness"] = "auto"
    network: Literal["open", "none"] = "open"
    read: Names = ()
    write: Names = ()
    env: Variables = ()

    @model_validator(mode="after")
    def _can_be_enforced(self) -> Self:
        if self.network == "none" and (not self.confined or self.backend == "harness"):
            raise ValueError("`network: none` needs a confined mode, and the backend auto, landlock or bubblewrap.")
        if self.mode == "read-only" and self.write:
            raise ValueError("a read-only sandbox takes no `write` paths.")
        return self

    @property
    def confined(self) -> bool:
        return self.mode != "danger-full-access"


class McpServer(Spec):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    pass_env: Variables = ()
    url: Url | None = None
    headers: dict[str, str] = {}
    token_env: Variable | None = None
    timeout: Duration = 60

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` (stdio) or `url` (HTTP).")
        if (self.args or self.env or self.pass_env) if self.url else (self.headers or self.token_env):
            raise ValueError("args, env and pass_env go with `command`; headers and token_env go with `url`.")
        return self


class Skill(Spec):
    name: str
    description: str
    body: str
    files: Manifest


def harness_name(name: str) -> str:
    """Turn a skill's name into kebab-case, without which the harness drops the skill."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "-".join(words if words and name.isascii() else [*(words or ["skill"]), digest(name)[:6]])


class AgentChoice(Spec):
    """Options by name. What is left out comes from the level below."""

    model: str | None = None
    persona: str | None = None
    plugins: str | None = None
    sandbox: str | None = None
    skills: Names | None = None
    preload_skills: Names | None = None
    mcp: Names | None = None


class AgentRef(AgentChoice):
    """Names an agent, and the options that differ from its file."""

    agent: str | None = None


class Agent(Spec):
    """An AgentRef with every name looked up."""

    names: dict[str, str]
    model: Model
    persona: Persona
    plugins: Plugins
    sandbox: Sandbox
    skills: dict[str, Skill] = {}
    preload_skills: tuple[str, ...] = ()
    mcp: dict[str, McpServer] = {}
    plugin_files: Manifest = {}

    @property
    def has_tools(self) -> bool:
        return self.plugins.tools != () or bool(self.mcp)

    @property
    def key_variables(self) -> list[str]:
        of_servers = [name for server in self.mcp.values() for name in (server.token_env, *server.pass_env)]
        return [name for name in (self.model.api_key_env, *of_servers) if name]

    @cached_property
    def definition(self) -> dict[str, Any]:
        """Everything about the agent that can change its work. A skill stands as the hash of its files."""
        unseen = {"price", "idle_timeout", "retry_for", *(["temperature"] if self.model.ignores_temperature else [])}
        return {
            **self.plain(exclude={"names", "skills"}),
            "model": self.model.plain(exclude=unseen),
            "skills": {name: digest(skill.files) for name, skill in self.skills.items()},
        }
