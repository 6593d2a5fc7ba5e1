"""Jobs that continue, repeat or replay a past run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runner.config.build import Builder, check_prices
from runner.config.compose import merge
from runner.config.layout import option_file
from runner.config.overrides import Override
from runner.config.skills import SHIPPED_SKILLS
from runner.errors import UserError, error_context
from runner.graph.definition import flatten_definition, run_definition
from runner.harness.context_window import UNKNOWN_WINDOW
from runner.redaction import MASK
from runner.spec.agent import Agent, Model, Price
from runner.spec.base import validate
from runner.spec.run import ORIGINS, Job, RunSpec
from runner.spec.settings import Settings
from runner.store.blobs import hashes

REPLAY_MODEL = Model(provider="demo", id="replay", price=Price(input=0, output=0))


def resumed(builder: Builder, past: RunSpec, overrides: Sequence[str]) -> Job:
    """Build the run as the project now defines it. Work that this changes is done again."""
    if past.rerun_of or past.replay_of or past.inline:
        return Job(_frozen(builder, past, overrides), None)
    job = built_again(builder, past, overrides)
    place = {key: getattr(past, key) for key in ("arm", "repeat", "sample", "history")}
    place["resume_of"] = past.resume_of or past.rescore_of
    return Job(job.spec.model_copy(update=place), job.config)


def built_again(builder: Builder, past: RunSpec, overrides: Sequence[str]) -> Job:
    """Build the command of a past run anew, with more overrides."""
    lost = [each for each in past.overrides if past.lost_secrets and MASK in each]
    if {Override.parse(each).key for each in lost} - {Override.parse(each).key for each in overrides}:
        past.require_secrets()
    for override in map(Override.parse, overrides):
        if key := next((key for key, value in past.arm.items() if _sets(override, key, value)), None):
            raise UserError(
                f"{override}: this sweep varies {key}, so its results would stand under the wrong arm's name. "
                "Leave that out, or start a new run."
            )
    job = builder.job([*(each for each in past.overrides if each not in lost), *overrides])
    if job.spec.agents and past.agents and job.spec.scripted != past.scripted:
        raise UserError("scripted and live results never mix, so a run cannot switch between them. Start a new run.")
    return job


def _sets(override: Override, key: str, value: str) -> bool:
    """Whether the override gives a swept key another value, by itself or inside a mapping."""
    if override.key == key:
        return override.prefix == "~" or override.as_text != value
    if not key.startswith(f"{override.key}."):
        return False
    given: Any = override.value if override.prefix != "~" else None
    for step in key.removeprefix(f"{override.key}.").split("."):
        if given is not None and not (isinstance(given, dict) and step in given):
            return False
        given = given and given[step]
    return True


def rerun(builder: Builder, past: RunSpec, run_id: str, overrides: Sequence[str]) -> RunSpec:
    spec = _frozen(builder, past, ["cache=never" if past.settings.cache == "never" else "cache=sweep", *overrides])
    return spec.model_copy(update={"rerun_of": run_id, "session": None, "rescore_of": None, "resume_of": None})


def replayed(builder: Builder, past: RunSpec, run_id: str, overrides: Sequence[str]) -> RunSpec:
    if past.in_place is not None:
        raise UserError(f"run {run_id} worked in place, so there is no fresh workspace to replay it in.")
    spec = _frozen(builder, past, ["cache=never", "budget=null", "mlflow.enabled=false", "executor=local", *overrides])
    agents = {}
    for name, agent in spec.agents.items():
        # The window decides when a conversation is compacted.
        window = agent.model.context_window
        model = REPLAY_MODEL.model_copy(update={"context_window": None if window == "auto" else window})
        agents[name] = type(agent)(**{**dict(agent), "model": model})
    # The logs have the replies of the last attempt only.
    pipeline = spec.pipeline.map_tasks(lambda _, task: task.model_copy(update={"retries": 0}))
    origin = dict.fromkeys([*ORIGINS, "session"]) | {"replay_of": run_id}
    return spec.model_copy(update={"agents": agents, "pipeline": pipeline, **origin})


def _frozen(builder: Builder, past: RunSpec, overrides: Sequence[str]) -> RunSpec:
    """Apply overrides to a stored spec. Only settings can change. Functions come from the project as it is now."""
    past.require_secrets()
    settings = past.settings.plain()
    for override in map(Override.parse, overrides):
        steps = override.key.split(".")
        steps += ["kind"] if steps == ["executor"] else []  # the group's options are named after their kind
        if steps[0] not in Settings.model_fields:
            raise UserError(
                f"{override}: this run's config is frozen. Only {', '.join(Settings.model_fields)} can change."
            )
        change: Any = override.value
        for step in reversed(steps):
            change = {step: change}
        settings = {key: value for key, value in merge(settings, change).items() if value is not None}
    _restore_files(builder, past)
    with error_context("call"):
        code = {target: builder.code.fingerprint(target) for target in past.code}
    spec = past.model_copy(update={"settings": validate(Settings, settings, ""), "code": code})
    check_prices(spec)
    return spec


def _restore_files(builder: Builder, past: RunSpec) -> None:
    """Store the run's files if this project lacks them. They must then be at their paths, unchanged."""
    blobs = builder.snapshots.blobs
    for source in past.sources:
        if not blobs.intact(hashes(source.files)):
            with error_context("an input of this run is not stored here"):
                now = builder.snapshots.take(source.path, git=source is past.workspace).files
                if not blobs.intact(hashes(source.files)):
                    name = next(name for name, entry in source.files.items() if now.get(name) != entry)
                    path = f"{source.path}/{name}".rstrip("/")
                    raise UserError(f"{path} differs from the file that the run used. Put that version there.")
    if not all(blobs.intact(hashes(files)) for files in past.agent_files):
        raise UserError("this run's skill or plugin files are missing from outputs/.store. Start a new run.")


def _as_built_now(builder: Builder, past: RunSpec) -> RunSpec:
    return builder.job([each for each in past.overrides if not (past.lost_secrets and MASK in each)]).spec


def as_shipped_now(builder: Builder, past: RunSpec) -> RunSpec:
    """Bring what dsh-runner ships up to date in a stored spec, so that an upgrade alone repeats no work."""
    if past.inline or past.rerun_of or past.replay_of:
        return past
    with suppress(UserError):
        now = _as_built_now(builder, past)
        agents = {name: _with_new_defaults(past.agents[name], now, key) for key, name in past.agent_ids.items()}
        past = past.model_copy(update={"agents": agents})
        if not option_file(builder.project.root, f"pipeline/{past.name}"):
            keys = ("inputs", "agent_ids", "agents", "sandboxes")
            merged = {key: getattr(now, key) | getattr(past, key) for key in keys}
            return past.model_copy(update={"pipeline": now.pipeline, "code": now.code, "script": now.script, **merged})
    return past


def _with_new_defaults(agent: Agent, now: RunSpec, agent_id: str) -> Agent:
    """In format 1, every agent had the shipped skills, and model=local a fixed window."""
    new = now.agent(agent_id) if agent_id in now.agent_ids else agent
    skills = {name: skill for name, skill in agent.skills.items() if name in new.skills or name not in SHIPPED_SKILLS}
    is_auto = new.model.context_window == "auto" and agent.model.context_window == UNKNOWN_WINDOW
    model = agent.model.model_copy(update={"context_window": "auto"}) if is_auto else agent.model
    return Agent(**{**{key: getattr(agent, key) for key in Agent.model_fields}, "skills": skills, "model": model})


def differences(builder: Builder, past: RunSpec) -> list[str]:
    """List how the same command would be set up differently today."""
    if past.inline:
        return []
    try:
        before, after = (flatten_definition(run_definition(spec)) for spec in (past, _as_built_now(builder, past)))
    except UserError as error:
        return [f"the same command no longer works: {error}"]
    return [
        f"{'.'.join(filter(None, ['tasks' * bool(task), task, key]))} "
        + ("is new" if (task, key) not in before else "has changed" if (task, key) in after else "is gone")
        for task, key in {**before, **after}
        if before.get((task, key)) != after.get((task, key))
    ]
