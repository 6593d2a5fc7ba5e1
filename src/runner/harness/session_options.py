"""Converts an agent to the options of the adapter's `open` command."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

from deepseek_harness_runtime import resolve_bundled_launch_args

from runner.harness import sandbox_exec
from runner.harness.backends import has_backend
from runner.harness.pool import Pool
from runner.harness.providers import model_options
from runner.harness.sandbox import PATH_ARGUMENTS, Confinement
from runner.spec.agent import Agent, McpServer

# The harness reads these in a command's error output, to tell a refusal from a failure.
SHELL_RULES = {
    "enforcement": "full",
    "denialSignatures": ["permission denied", "read-only file system"],
    "runnerFailureRules": [{"fatalSignatures": [sandbox_exec.FAILURE, "bwrap: "]}],
}


def session_options(pool: Pool, agent: Agent, confinement: Confinement) -> dict[str, Any]:
    folders = {name: pool.skill_folder(skill) for name, skill in agent.skills.items()}
    confinement.allow_reading(list(folders.values()))
    on_demand = {name: skill for name, skill in agent.skills.items() if name not in agent.preload_skills}
    preloaded = [
        f'<skill name="{name}" folder="{folders[name]}">\n{agent.skills[name].body}\n</skill>'
        for name in agent.preload_skills
    ]
    settings: dict[str, Any] = {
        "cwd": str(confinement.workspace),
        "model": model_options(agent.model),
        "request": {} if agent.model.temperature is None else {"temperature": agent.model.temperature},
        "persona": "\n\n".join([agent.persona.prompt.strip(), *preloaded]),
        "sandbox": agent.sandbox.mode,
        "guarded": PATH_ARGUMENTS if agent.sandbox.confined else {},
        "toolFilter": _tool_filter(agent, has_skills=bool(on_demand)),
        "skills": [
            {
                "name": name,
                "description": skill.description if name == skill.name else f"({skill.name}) {skill.description}",
                "content": skill.body,
                "source": "runtime",
                "resourceBase": {"kind": "directory", "path": str(folders[name])},
            }
            for name, skill in on_demand.items()
        ],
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
