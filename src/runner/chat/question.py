"""Turns a message and its session into the job of a one-task pipeline. A session may follow up a past task."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from runner.chat.mentions import attachments_for
from runner.config.build import Builder, InlinePipeline
from runner.config.compose import AGENT_GROUPS, Composer, Config
from runner.config.overrides import Override, quote
from runner.errors import UserError
from runner.spec.agent import Model, Persona, Sandbox
from runner.spec.base import Spec, validate
from runner.spec.run import Job
from runner.spec.settings import Settings
from runner.store.folder import RunFolder
from runner.store.named_sessions import TASK, NamedSession
from runner.store.records import MAIN_ROLE, Result

WORKSPACE = "workspace"
# The keys of its task that a question may set, as `pipeline.tasks.ask.KEY`.
TASK_KEYS = ("timeout", "max_steps", "retries", "skills", "preload_skills", "mcp")
# Group -> the shipped default, and the key that says which model or persona it is.
SHIPPED_DEFAULTS = {"model": ("deepseek-chat", "id"), "persona": ("assistant", "prompt")}
# However the run came by these values, the follow-up gets them.
INHERITED_GROUPS: dict[str, type[Spec]] = {"model": Model, "persona": Persona, "sandbox": Sandbox}
# Overrides that hold as they were typed.
INHERITED_OVERRIDES = re.compile(r"skill_paths|mlflow\..+")


def compose(composer: Composer, overrides: Sequence[str]) -> Config:
    """Compose the config of a question, without its pipeline."""
    allowed = [f"pipeline.tasks.{TASK}.{key}" for key in TASK_KEYS]
    for each in map(Override.parse, overrides):
        if each.key.partition(".")[0] in ("pipeline", "inputs", "repeats") and each.key not in allowed:
            raise UserError(
                f"{each}: a question has no pipeline, inputs or repeats. "
                f"It does take pipeline.tasks.{TASK}.{{{','.join(TASK_KEYS)}}}."
            )
    return composer.compose(overrides, {"tasks": {TASK: {}}})


def question(composer: Composer, message: str, session: NamedSession) -> Job:
    project, config = composer.project, compose(composer, session.overrides)
    workspace = _workspace(config, config.settings(), session)
    history, context = session.history(project), attachments_for(message, config, workspace)
    prompt, inputs = "{{ inputs.message }}", {"message": "", "workspace": workspace}
    readable = [*config.get("sandbox").get("read", []), "."]
    if session.origin_outputs and (outputs := project.root / session.origin_outputs).exists():
        readable.append(session.origin_outputs)
        if history == session.origin_log:
            prompt += "\n\n(You have a new workspace. The files that you handed in are in {{ inputs.outputs }}.)"
            inputs["outputs"] = str(outputs)
    pipeline = {
        "inputs": dict.fromkeys(inputs, ""),
        "workspace": {"path": "{{ inputs.workspace }}"},
        "tasks": {TASK: {"prompt": prompt, "context": [each.plain() for each in context]}},
    }
    overrides = [*_env_overrides(config), *session.overrides, f"sandbox.read={quote(list(dict.fromkeys(readable)))}"]
    job = Builder(project, composer).job(overrides, InlinePipeline(TASK, pipeline, inputs))
    # Only now, so that Hydra never parses the message and no setting can refer to it.
    inputs["message"] = message
    turn = {
        "inputs": inputs,
        "settings": job.spec.settings.model_copy(update={"repeats": 1}),
        "session": session.name,
        "history": {TASK: history} if history else {},
    }
    return Job(job.spec.model_copy(update=turn), {**(job.config or {}), "inputs": inputs})


def _workspace(config: Config, settings: Settings, session: NamedSession) -> str:
    given = session.workspace or (settings.project and settings.project.workspace)
    written = given or str(Path(WORKSPACE, config.choices.get("project", "")))
    path = config.composer.project.locate(written)
    if not given and written != WORKSPACE and path.is_symlink():  # an agent in workspace/ could have made it
        raise UserError(f"{written} is a link. Remove it, or name its target as the project's `workspace`.")
    if not next(each for each in (path, *path.parents) if os.path.lexists(each)).is_dir():
        raise UserError(f"the workspace {written} is not a folder. Move it away, or name another with --workspace.")
    return written


def _env_overrides(config: Config) -> list[str]:
    """Turn DSH_MODEL and DSH_SYSTEM_PROMPT, which SDK scripts use, into defaults that config and overrides beat."""
    defaults = []
    with config.composer.project.export_dotenv():
        environ = dict(os.environ)
    if (model := environ.get("DSH_MODEL", "").strip()) and not _is_given(config, "model"):
        is_option = model in config.composer.options("model")
        defaults += [f"model={quote(model)}"] if is_option else ["model=deepseek-flash", f"model.id={quote(model)}"]
    if (persona := environ.get("DSH_SYSTEM_PROMPT", "").strip()) and not _is_given(config, "persona"):
        defaults.append(f"persona.prompt={quote(persona)}")
    return defaults


def _is_given(config: Config, group: str) -> bool:
    default, key = SHIPPED_DEFAULTS[group]
    return (
        any(each.key in (group, f"{group}.{key}") for each in config.overrides)
        or config.choices.get(group) != default
        or config.tree[group].get(key) != config.composer.option(group, default).get(key)
    )


def follow_up_session(composer: Composer, folder: RunFolder, result: Result) -> NamedSession:
    """Return a new session with a past task's agent and history."""
    spec, outputs = folder.spec(), folder.artifacts / result.unit
    while result.is_part and not outputs.exists() and outputs.parent.parent != folder.artifacts.parent:
        outputs = outputs.parent  # its outputs are among those of its caller
    agent = spec.agent(result.task)
    names = {**{group: agent.names[group] for group in AGENT_GROUPS}, "project": spec.choices.get("project")}
    overrides = [f"{group}={quote(name)}" for group, name in names.items() if name]
    config = composer.compose(overrides, {})
    for group, kind in INHERITED_GROUPS.items():
        today = config.get(group)
        then = getattr(agent, group).model_dump(mode="json", exclude={"script"})  # a script is for its own pipeline
        now = {} if "???" in today.values() else validate(kind, today, config.label(group)).model_dump(mode="json")
        overrides += [f"{group}.{key}={quote(value)}" for key, value in then.items() if now.get(key) != value]
    own_plugins = names["plugins"] == spec.choices["plugins"]
    for each in map(Override.parse, spec.overrides):
        if INHERITED_OVERRIDES.fullmatch(each.key) or (own_plugins and each.key.startswith("plugins.")):
            overrides.append(str(each))
    return NamedSession(
        name=f"{folder.id}:{result.unit}",
        project=names["project"],
        overrides=overrides,
        origin_log=result.sessions[MAIN_ROLE],
        origin_outputs=folder.project.display_path(outputs) if outputs.exists() else None,
    )
