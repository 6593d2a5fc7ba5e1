import asyncio
import platform
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from runner.cli import FAILED
from runner.cli.format import format_usage, printable
from runner.config.agents import Agents
from runner.config.build import Builder
from runner.config.skills import find_skills
from runner.engine.budget import price_call
from runner.engine.context import Services
from runner.engine.preflight import try_agent
from runner.errors import TaskError, UserError
from runner.graph.templates import as_text
from runner.harness.backends import describe_guarantees
from runner.harness.live_check import LiveCall, call_once
from runner.harness.providers import api_key
from runner.harness.runtime import runtime_version
from runner.project_dir import ProjectDir
from runner.spec.agent import Agent, AgentRef, Model
from runner.spec.model_rules import check_model
from runner.store.records import Usage
from runner.tracking.queries import check_connection
from runner.tracking.target import Target

RUNTIME_VERSION = "0.2.1rc2"


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Overrides such as model=glm or plugins=full choose what is checked."
    parser.add_argument("--live", action="store_true", help="also make one tiny paid call to each model in the config")


def main(project: ProjectDir, options: Namespace) -> int:
    builder = Builder(project)
    config = builder.composer.compose(options.overrides)
    settings = config.settings()
    agents = Agents(config, builder.snapshots, dict)
    checks: dict[str, Callable[[], str]] = {
        "Python": platform.python_version,
        "runtime": partial(_check_runtime, project, agents),
        "sandbox": partial(_check_sandbox, agents),
        "key": partial(_check_key, project, agents, config.choices.get("model", "")),
        "skills": lambda: f"{len(find_skills(project, settings.skill_paths))} found",
        **{f"MCP {name}": partial(_check_mcp, project, agents, name) for name in builder.composer.options("mcp")},
        "MLflow": lambda: check_connection(Target.of(project, settings.mlflow)),
    }
    if options.live:
        models = {config.choices["model"]: agents.run_model} | _models_in_config(builder, options.overrides)
        checks |= {f"model {name}": partial(_check_live, project, name, model) for name, model in models.items()}
    failed = False
    for name, check in checks.items():
        try:
            mark, found = "ok  ", check()
        except UserError as error:
            mark, found, failed = "FAIL", str(error), True
        print(printable(project.redact(f"{mark} {name}: {found}")), flush=True)
    return FAILED if failed else 0


def _list_tools(project: ProjectDir, agent: Agent) -> list[str]:
    """Start the agent and list its tools, with no key and no sandbox so that each problem is reported once."""
    sandbox = agent.sandbox.model_copy(update={"backend": "harness", "network": "open"})
    keyless = agent.model_copy(update={"model": Model(provider="demo", id="demo"), "sandbox": sandbox})

    async def start_agent() -> list[str]:
        services = Services(project)
        try:
            return await try_agent(services, keyless)
        finally:
            await services.close()

    return asyncio.run(start_agent())


def _minimal_agent(agents: Agents) -> Agent:
    return agents.resolve(AgentRef(skills=(), preload_skills=(), mcp=()))


def _check_runtime(project: ProjectDir, agents: Agents) -> str:
    if runtime_version() != RUNTIME_VERSION:
        raise UserError(
            f"{runtime_version()} is installed. Run: pip install deepseek-harness-runtime-bin=={RUNTIME_VERSION}"
        )
    tools = _list_tools(project, _minimal_agent(agents))
    return f"{RUNTIME_VERSION} starts, with the tools {', '.join(tools) or '(none)'}"


def _check_sandbox(agents: Agents) -> str:
    sandbox = agents.sandbox(None)
    if not sandbox.confined:
        return "none: danger-full-access"
    if not _minimal_agent(agents).plugins.has_shell:
        return f"{sandbox.mode}, for file tools only: these plugins have no shell"
    return f"{sandbox.mode} by {describe_guarantees(sandbox)}"


def _check_key(project: ProjectDir, agents: Agents, name: str) -> str:
    api_key(agents.run_model, name, project.environ)
    return f"{agents.run_model.api_key_env} is set" if agents.run_model.api_key_env else f"{name} needs none"


def _models_in_config(builder: Builder, overrides: list[str]) -> dict[str, Model]:
    """Return the models of the chosen pipeline's tasks, team members and judges, if it can be built."""
    found: dict[str, Model] = {}
    with suppress(UserError):  # it may lack an input, which `plan` says
        for agent in builder.job(overrides).spec.agents.values():
            found.setdefault(agent.names["model"], agent.model)
    return found


def _check_live(project: ProjectDir, name: str, model: Model) -> str:
    if model.provider == "demo":
        return "it is scripted, so there is nothing to call"
    check_model(model)
    project.add_keys(filter(None, [model.api_key_env]))

    async def call_model() -> LiveCall:
        services = Services(project)
        try:
            return await call_once(services.pool, name, model)
        except TaskError as error:
            raise UserError(str(error)) from error
        finally:
            await services.close()

    call = asyncio.run(call_model())
    usage = Usage.sum(price_call(each, model.known_price, estimated=call.is_estimated) for each in call.tokens)
    facts = f"in {call.seconds:.1f} s; {format_usage(usage)}" + (f"; window {call.window:,}" if call.window else "")
    if call.arguments is None:
        raise UserError(
            f"{model.id} said {call.text[:80]!r} {facts}, and did not call the tool. It can do only tasks with "
            "plugins: none and no schema. Choose a model that calls tools, or turn tools on in its server."
        )
    return f"{model.id} called the tool with {as_text(call.arguments)[:80]} {facts}"


def _check_mcp(project: ProjectDir, agents: Agents, name: str) -> str:
    tools = _list_tools(project, agents.resolve(AgentRef(plugins="none", skills=(), preload_skills=(), mcp=(name,))))
    return ", ".join(tool.removeprefix(f"mcp__{name}__") for tool in tools)
