"""Names everything that decided a run, for run.json."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.graph.definition import run_definition
from runner.harness.providers import endpoint
from runner.spec.base import digest
from runner.spec.run import ORIGINS, RunSpec
from runner.store.snapshots import SINGLE_FILE, git

PACKAGES = ("dsh-runner", "deepseek-harness-sdk", "deepseek-harness-runtime-bin", "hydra-core", "mlflow")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}}


def git_commit(root: Path) -> str | None:
    if any((folder / ".git").exists() for folder in (root, *root.parents)):
        with suppress(UserError):  # no git, or no commit yet
            return git(root, "rev-parse", "HEAD").decode().strip()
    return None


def manifest(spec: RunSpec, commit: str | None, environ: Mapping[str, str]) -> dict[str, Any]:
    agents, definition = spec.agents.values(), run_definition(spec, settings=False)
    config = {"choices": spec.choices, "overrides": spec.overrides, "inputs": spec.inputs, **spec.settings.plain()}
    models = {agent.names["model"]: agent.model for agent in agents}
    return {
        "config": config,
        "spec": "spec.json",
        "versions": versions(),
        "git_commit": commit,
        "pipeline": digest(definition["tasks"]),
        "models": {
            name: {**each.plain(), "base_url": endpoint(each, environ) or None} for name, each in models.items()
        },
        "personas": {agent.names["persona"]: digest(agent.persona.prompt) for agent in agents},
        "skills": {skill.name: digest(skill.files) for agent in agents for skill in agent.skills.values()},
        "files": {path: files.get(SINGLE_FILE) or digest(files) for path, files in definition["files"].items()},
        "code": spec.code,
        **{key: value for key in ORIGINS if (value := getattr(spec, key))},
    }
