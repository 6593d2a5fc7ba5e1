"""For the `new-agent` pipeline: what a project has, and the files of a drafted agent."""

import os
import re
from pathlib import Path
from typing import Any

from runner.config.build import Builder, InlinePipeline
from runner.config.compose import Composer
from runner.config.skills import find_skills
from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.yamlfile import dump_yaml

SEAT_KEYS = ("model", "plugins", "sandbox", "skills", "mcp")
# What helps to choose. Addresses, commands and headers may be private, so they go to no model.
SHOWN = {"model": ("provider", "id", "reasoning", "price"), "plugins": ("tools",), "sandbox": ("mode",), "mcp": ()}


def _project() -> ProjectDir:
    return ProjectDir.open(os.environ["RUNNER_PROJECT_ROOT"])


def catalog(workspace: Path) -> str:
    composer = Composer(_project())
    found: dict[str, dict[str, Any]] = {group: {} for group in SHOWN}
    for group, keys in SHOWN.items():
        for name in composer.options(group):
            option = composer.option(group, name)
            if option.get("provider") != "demo" and "???" not in option.values():
                found[group][name] = {key: option[key] for key in keys if key in option}
                if variable := option.get("api_key_env"):
                    found[group][name]["key_is_set"] = bool(os.environ.get(variable))
    skills = find_skills(composer.project, composer.compose([]).settings().skill_paths)
    return dump_yaml({**found, "skills": {skill.name: skill.description for skill in skills.values()}})


def validate(workspace: Path, data: dict[str, Any]) -> dict[str, Any]:
    try:
        _check(data)
    except UserError as error:
        return {"passed": False, "reason": str(error)}
    return {"passed": True}


def _check(draft: dict[str, Any]) -> None:
    """By building a run that uses it, so that it is held to the same rules."""
    builder, name = Builder(_project(), dry=True), draft["name"]
    if not re.fullmatch(r"\w+(-\w+)*", name) or len(name) > 40:
        raise UserError("name: use up to 40 letters, digits and hyphens.")
    for group in ("agent", "persona"):
        if builder.composer.file(group, name):
            raise UserError(f"name: the {group} '{name}' exists already. Choose another name.")
    task = {"prompt": "Hello", **{key: draft[key] for key in SEAT_KEYS}}
    builder.job(["model=deepseek-chat"], InlinePipeline("the draft", {"tasks": {name: task}}, {}))


def _files(draft: dict[str, Any]) -> dict[str, str]:
    name = draft["name"]
    return {
        f"conf/agent/{name}.yaml": dump_yaml({"persona": name, **{key: draft[key] for key in SEAT_KEYS}}),
        f"conf/persona/{name}.yaml": dump_yaml({"prompt": draft["persona_prompt"]}),
    }


def preview(workspace: Path, draft: dict[str, Any]) -> str:
    return "\n".join(f"# {path}\n{text}" for path, text in _files(draft).items())


def save(workspace: Path, draft: dict[str, Any]) -> str:
    _check(draft)  # the project may have changed while the question waited
    for name, text in _files(draft).items():
        path = _project().root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return f"Saved {' and '.join(_files(draft))}. Use it with agent={draft['name']}."
