"""Starts a runtime while the config is still being composed, for the model that the project used last.

It is used only if the run turns out to need exactly that process, and is ended otherwise.
"""

from contextlib import suppress
from pathlib import Path

from runner.errors import UserError
from runner.harness.pool import Pool, bare_agent
from runner.harness.scratch import Scratch
from runner.project import Project
from runner.spec.agent import Agent, Model
from runner.store.blobs import Blobs
from runner.store.files import write_atomically

_begun: list[Pool] = []


def _guess_file(project: Project) -> Path:
    return project.state / "last-model.json"


def begin(project: Project) -> None:
    with suppress(OSError, ValueError, UserError):  # with no guess, or no key for it, the run starts its own
        model = Model.model_validate_json(_guess_file(project).read_bytes())
        _begun.append(pool := pool_for(project))
        pool.start_early(bare_agent(model))


def pool_for(project: Project) -> Pool:
    return _begun.pop() if _begun else Pool(project, Blobs(project.state), Scratch())


def remember(project: Project, agents: list[Agent]) -> None:
    """Not a scripted model, whose port is new each time, and no plugin rows, which may have side effects."""
    plain = [a.model for a in agents if a.model.provider != "demo" and a.sandbox.confined and not a.plugins.rows]
    if plain:
        write_atomically(_guess_file(project), plain[0].model_dump_json(exclude_defaults=True))
    else:
        _guess_file(project).unlink(missing_ok=True)
