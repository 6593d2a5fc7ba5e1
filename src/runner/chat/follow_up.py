"""A session that starts from a past task's conversation: `--session-id RUN:TASK`."""

import re

from runner.config.compose import AGENT_GROUPS, Composer
from runner.config.overrides import Override, quote
from runner.spec.agent import Model, Persona, Sandbox
from runner.spec.base import Spec, validate
from runner.store.folder import RunFolder
from runner.store.named_sessions import NamedSession
from runner.store.records import MAIN_ROLE, Result

# However the run came by these values, the follow-up gets them.
INHERITED_GROUPS: dict[str, type[Spec]] = {"model": Model, "persona": Persona, "sandbox": Sandbox}
# Overrides that hold as they were typed.
INHERITED_OVERRIDES = re.compile(r"skill_paths|mlflow\..+")


def follow_up_session(composer: Composer, folder: RunFolder, result: Result) -> NamedSession:
    """Return a new session with a past task's agent and history."""
    spec, outputs = folder.spec(), folder.artifacts / result.unit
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
        origin_outputs=folder.project.show(outputs) if outputs.exists() else None,
    )
