"""Converts an agent to the options of the adapter's `open` command."""

import hashlib
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from deepseek_harness_runtime import resolve_bundled_launch_args

from runner.harness import sandbox_exec
from runner.harness.backends import has_backend
from runner.harness.path_aliases import SPILL, TEMPORARY, WORKSPACE, alias_options, skill_alias
from runner.harness.pool import Pool
from runner.harness.providers import model_options
from runner.harness.sandbox import PATH_ARGUMENTS, Confinement
from runner.harness.system_prompt import prompt_options, skill_descriptions
from runner.spec.agent import Agent, McpServer
from runner.spec.base import digest

# The harness reads these in a command's error output, to tell a refusal from a failure.
SHELL_RULES = {
    "enforcement": "full",
    "denialSignatures": ["permission denied", "read-only file system"],
    "runnerFailureRules": [{"fatalSignatures": [sandbox_exec.FAILURE, "bwrap: "]}],
}


def session_options(
    pool: Pool, agent: Agent, confinement: Confinement, spill: Path, own_tools: Sequence[str]
) -> dict[str, Any]:
    folders = {name: pool.skill_folder(skill) for name, skill in agent.skills.items()}
    confinement.allow_reading([spill, *folders.values()])
    on_demand = skill_descriptions(agent)
    aliases = {WORKSPACE: confinement.workspace, TEMPORARY: confinement.temp, SPILL: spill}
    aliases |= {skill_alias(name): folder for name, folder in folders.items()}
    settings: dict[str, Any] = {
        **prompt_options(agent),
        **alias_options(pool.scratch.root, aliases, own_tools),
        **model_options(agent.model, cache_key=digest(agent.persona.prompt)[:32]),
        "cwd": str(confinement.workspace),
        "sandbox": agent.sandbox.mode,
        "guarded": PATH_ARGUMENTS if agent.sandbox.confined else {},
        "toolFilter": _tool_filter(agent, has_skills=bool(on_demand)),
        "skills": [
            {
                "name": name,
                "description": description,
                "content": agent.skills[name].body,
                "source": "runtime",
                "resourceBase": {"kind": "directory", "path": skill_alias(name)},
            }
            for name, description in on_demand.items()
        ],
        "wantsSchemas": bool(agent.mcp),
        "mcp": [_mcp_row(pool, name, server) for name, server in agent.mcp.items()],
    }
    if agent.sandbox.confined:
        settings["opensFiles"] = sys.platform == "linux"
        if agent.plugins.has_shell or (_has_search_tools(agent) and has_backend(agent.sandbox.backend)):
            native = confinement.backend == "harness"
            confinement.allow_reading([_ripgrep_folder()])
            settings["confinement"] = {"prefix": confinement.command_prefix, "native": native, **SHELL_RULES}
    return settings


def _has_search_tools(agent: Agent) -> bool:
    """Whether it has `grep` or `glob`. They run a command, while another task's shell may be swapping links."""
    return agent.plugins.tools is None or not {"grep", "glob"}.isdisjoint(agent.plugins.tools)


@cache
def _ripgrep_folder() -> Path:
    return Path(resolve_bundled_launch_args()[0]).resolve().parent


def spill_folder(root: Path, session_id: str) -> Path:
    """Return where the harness saves tool output that is too long to show, for the agent to read in parts."""
    return root / f"session-{hashlib.sha256(session_id.encode()).hexdigest()[:12]}"


def _tool_filter(agent: Agent, *, has_skills: bool) -> dict[str, list[str]] | None:
    if agent.plugins.tools is not None:
        return {"allow": [tool for tool in agent.plugins.tools if has_skills or tool != "skill"]}
    row = agent.plugins.rows.get("tool-skill")
    return None if has_skills or (row and row.disabled) else {"deny": ["skill"]}


def _mcp_row(pool: Pool, name: str, server: McpServer) -> dict[str, Any]:
    row = {"serverName": name, "failOnStartupError": True, "toolCallTimeoutMs": server.timeout * 1000}
    if server.url:
        token = pool.required_variable(server.token_env) if server.token_env else None
        headers = {**server.headers, **({"Authorization": f"Bearer {token}"} if token else {})}
        return {**row, "transport": "streamable-http", "url": server.url, "headers": headers}
    variables = {**server.env, **{name: pool.required_variable(name) for name in server.pass_env}}
    command = {"command": server.command, "args": server.args, "env": variables, "cwd": str(pool.project.root)}
    return {**row, "transport": "stdio", **command}
