"""Finds what is wrong with this machine, keys, plugins or MCP servers before the first model call."""

import asyncio
import logging
from collections.abc import Iterable

from runner.engine.context import Services
from runner.engine.indexing import sync_bases
from runner.errors import UserError, error_context
from runner.harness import prewarm
from runner.harness.access import check_not_project_path
from runner.harness.backends import backend
from runner.harness.observer import Observer
from runner.harness.providers import api_key
from runner.harness.session import Session
from runner.spec.agent import Agent, Sandbox
from runner.spec.base import digest
from runner.spec.run import RunSpec

OPEN_SECONDS = 180


async def preflight(services: Services, specs: Iterable[RunSpec]) -> None:
    untried: dict[str, Agent] = {}
    every_run = list(specs)
    specs = list({id(spec.agents): spec for spec in every_run}.values())  # repeats share their agents
    for spec in specs:
        services.project.add_keys(spec.key_variables)
        for sandbox, has_shell in _sandboxes(spec):
            _check_sandbox(services, spec, sandbox, has_shell=has_shell)
        idle = spec.idle_agents | spec.pairwise_judges
        for agent_id in {name: key for key, name in reversed(spec.agent_ids.items()) if key not in idle}.values():
            agent = spec.agent(agent_id)
            with error_context(_describe_agent(agent_id)):
                api_key(agent.model, agent.names["model"], services.project.environ)
            parts = agent.plain(exclude={"names", "persona", "skills", "preload_skills"})
            if digest(parts) not in services.checked:
                untried.setdefault(digest(parts), agent)
    if any(map(_exposes_check_files, specs)):
        logging.getLogger(__name__).warning("This sandbox confines no reads, so an agent could find a check's `files`.")
    await sync_bases(services.project, every_run, services.indexing)
    outcomes = await asyncio.gather(*(try_agent(services, agent) for agent in untried.values()), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    services.checked.update(untried)
    services.pool.kill_prewarmed()
    if untried:
        prewarm.save_last_model(services.project, list(untried.values()))


def _exposes_check_files(spec: RunSpec) -> bool:
    tasks = spec.pipeline.all_tasks()
    checked = [name for name, task in tasks.items() if any(key and part.files for key, part in task.parts.items())]
    working = [name for name in tasks if any(f"{name}/".startswith(f"{each}/") for each in checked)]
    agents = [each for name in working for each in spec.agents_for(name, [tasks[name].uses]).values()]
    sandboxes = [agent.sandbox for agent in agents if agent.plugins.tools != ()]
    return any(not sandbox.confined or sandbox.backend == "harness" for sandbox in sandboxes)


def _describe_agent(agent_id: str) -> str:
    judge = agent_id.partition(":")[2]
    return f"the judge (agents.{judge}.model=NAME picks its model)" if judge else f"tasks.{agent_id}"


def _sandboxes(spec: RunSpec) -> set[tuple[Sandbox, bool]]:
    found = {(agent.sandbox, agent.plugins.has_shell) for agent in spec.agents.values()}
    for name, task in spec.pipeline.all_tasks().items():
        if any(each.commands for each in task.all_uses):
            found.add((spec.sandbox(name), True))
    return found


def _check_sandbox(services: Services, spec: RunSpec, sandbox: Sandbox, *, has_shell: bool) -> None:
    if not sandbox.confined:
        return
    if (name := digest(sandbox.plain())) not in services.checked:
        services.pool.confinement(sandbox, services.scratch.root)
        services.checked.add(name)
    if has_shell:
        backend(sandbox.backend)
    if spec.in_place is not None:
        check_not_project_path(services.project, services.project.locate(spec.in_place).resolve(), "workspace.path")


async def check_pairwise_judges(services: Services, specs: Iterable[RunSpec]) -> None:
    """Try the judges that a sweep calls at its end. Without a key it still runs, since `rescore` can judge it later."""
    distinct = {id(spec.agents): spec for spec in specs}.values()
    judges = {
        spec.agent_ids[key]: spec.agent(key) for spec in distinct for key in spec.pairwise_judges - spec.idle_agents
    }
    for agent in judges.values():
        try:
            api_key(agent.model, agent.names["model"], services.project.environ)
        except UserError:
            logging.getLogger(__name__).warning(
                "The judge of `prefer` needs %s, so that score stays missing. To judge this sweep afterwards, set it "
                "or name another model: dsh-runner rescore last agents.%s.model=NAME",
                *(agent.model.api_key_env, agent.names["agent"]),
            )
        else:
            await try_agent(services, agent)


async def try_agent(services: Services, agent: Agent) -> list[str]:
    """Open a session and close it. Returns the tools that it really has."""
    services.project.add_keys(agent.key_variables)
    session = Session(
        services.pool, services.with_model_address(agent), services.scratch.new_folder("trial"), Observer()
    )
    with error_context(f"plugins={agent.names['plugins']}, model={agent.names['model']}"):
        try:
            await asyncio.wait_for(session.open(), OPEN_SECONDS)
        except TimeoutError:
            raise UserError(f"the session did not open in {OPEN_SECONDS} s. Check its MCP servers.") from None
        finally:
            await session.close()
        for server in agent.mcp:
            if not any(tool.startswith(f"mcp__{server}__") for tool in session.tool_names):
                raise UserError(f"the MCP server '{server}' offers no tools. Check conf/mcp/{server}.yaml.")
    return session.tool_names
