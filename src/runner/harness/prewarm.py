"""Starts a runtime while the config is still being composed, for the model that the project used last.

It is used only if the run turns out to need exactly that process, and is ended otherwise.
"""

from contextlib import suppress
from pathlib import Path

from runner.errors import UserError
from runner.harness.pool import Pool, minimal_agent
from runner.project_dir import ProjectDir
from runner.spec.agent import Agent, Model
from runner.store.files import write_atomically


def _last_model_file(project: ProjectDir) -> Path:
    return project.state / "last-model.json"


def prewarmed_pool(project: ProjectDir) -> Pool:
    pool = Pool(project)
    with suppress(OSError, ValueError, UserError):  # with no guess, or no key for it, the run starts its own
        pool.prewarm(minimal_agent(Model.model_validate_json(_last_model_file(project).read_bytes())))
    return pool


def save_last_model(project: ProjectDir, agents: list[Agent]) -> None:
    """Save the model to prewarm. Skip scripted ones, whose port changes, and plugins, which may have effects."""
    models = [agent.model for agent in agents if agent.sandbox.confined and not agent.plugins.rows]
    plain = [model for model in models if model.provider != "demo" and model.context_window != "auto"]
    if plain:
        write_atomically(_last_model_file(project), plain[0].model_dump_json(exclude_defaults=True))
    else:
        _last_model_file(project).unlink(missing_ok=True)
