"""Jobs that continue, repeat or replay a past run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from runner.config.build import Builder, check_priced
from runner.config.compose import merge
from runner.config.overrides import Override
from runner.errors import UserError, located
from runner.project import Project
from runner.redaction import MASK
from runner.spec.agent import Model, Price
from runner.spec.base import validate
from runner.spec.run import Job, RunSpec, Settings
from runner.store.blobs import hashes
from runner.store.folder import RunFolder

REPLAY_MODEL = Model(provider="demo", id="replay", price=Price(input=0, output=0))


def stored_spec(project: Project, folder: RunFolder) -> RunSpec:
    """The run's spec, with the secrets that the environment or the project's config still has."""
    spec = folder.spec(to_run=True)
    if spec.lost_secrets and not spec.inline:
        with suppress(UserError):
            Builder(project, dry=True).job([each for each in spec.overrides if MASK not in each])
        return folder.spec(to_run=True)
    return spec


def resumed(builder: Builder, past: RunSpec, overrides: Sequence[str]) -> Job:
    """The run as the project now defines it. What that changes is run again."""
    if past.rerun_of or past.replay_of or past.inline:
        return Job(_frozen(builder, past, overrides), None)
    lost = [each for each in past.overrides if past.lost_secrets and MASK in each]
    if {Override.parse(each).key for each in lost} - {Override.parse(each).key for each in overrides}:
        past.require_secrets()
    job = builder.job([*(each for each in past.overrides if each not in lost), *overrides])
    if job.spec.agents and past.agents and job.spec.scripted != past.scripted:
        raise UserError("scripted and live results never mix, so a resume cannot switch between them. Start a new run.")
    place = {"arm": past.arm, "repeat": past.repeat, "sample": past.sample, "history": past.history}
    return Job(job.spec.model_copy(update=place), job.config)


def rerun(builder: Builder, past: RunSpec, run_id: str, overrides: Sequence[str]) -> RunSpec:
    spec = _frozen(builder, past, ["cache=never" if past.settings.cache == "never" else "cache=sweep", *overrides])
    return spec.model_copy(update={"rerun_of": run_id, "session": None})


def replayed(builder: Builder, past: RunSpec, run_id: str, overrides: Sequence[str]) -> RunSpec:
    if past.in_place is not None:
        raise UserError(f"run {run_id} worked in place, so there is no fresh workspace to replay it in.")
    spec = _frozen(builder, past, ["cache=never", "budget=null", "mlflow.enabled=false", "executor=local", *overrides])
    agents = {}
    for name, agent in spec.agents.items():
        # The window decides when a conversation is compacted.
        model = REPLAY_MODEL.model_copy(update={"context_window": agent.model.context_window})
        agents[name] = type(agent)(**{**dict(agent), "model": model})
    return spec.model_copy(update={"agents": agents, "replay_of": run_id, "rerun_of": None})


def _frozen(builder: Builder, past: RunSpec, overrides: Sequence[str]) -> RunSpec:
    """Only settings can change. Functions come from the project as it is, so their hashes do too."""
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
    with located("call"):
        code = {target: builder.code.fingerprint(target) for target in past.code}
    spec = past.model_copy(update={"settings": validate(Settings, settings, ""), "code": code})
    check_priced(spec)
    return spec


def _restore_files(builder: Builder, past: RunSpec) -> None:
    """Files that this project's store lacks, as on another machine, must be at their paths and unchanged."""
    blobs = builder.snapshots.blobs
    for source in past.sources:
        if not blobs.intact(hashes(source.files)):
            with located("an input of this run is not stored here"):
                now = builder.snapshots.take(source.path, git=source is past.workspace).files
                if not blobs.intact(hashes(source.files)):
                    name = next(name for name, entry in source.files.items() if now.get(name) != entry)
                    path = f"{source.path}/{name}".rstrip("/")
                    raise UserError(f"{path} differs from the file that the run used. Put that version there.")
    if not all(blobs.intact(hashes(files)) for files in past.agent_files):
        raise UserError("this run's skill or plugin files are missing from outputs/.store. Start a new run.")


def differences(builder: Builder, past: RunSpec) -> list[str]:
    """How the same command would be set up differently today."""
    if past.inline:
        return []
    try:
        now = builder.job([each for each in past.overrides if not (past.lost_secrets and MASK in each)]).spec
    except UserError as error:
        return [f"the same command no longer works: {error}"]
    return list(_changed(_comparable(past), _comparable(now), ""))


def _comparable(spec: RunSpec) -> dict[str, Any]:
    return {
        **spec.pipeline.plain(exclude={"inputs", "files", "workspace"}),
        "inputs": spec.inputs,
        "agent of": {seat: spec.agent(seat).plain() for seat in spec.seats},
        "team of": {task: team.plain() for task, team in spec.teams.items()},
        "sandbox of": {task: sandbox.plain() for task, sandbox in spec.sandboxes.items()},
        "file": {f"{source.path}/{name}".rstrip("/"): e for source in spec.sources for name, e in source.files.items()},
        "code": spec.code,
    }


def _changed(before: Any, after: Any, key: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in dict.fromkeys([*before, *after]):
            joint = "" if not key else " " if key in ("agent of", "team of", "sandbox of", "file", "code") else "."
            yield from _changed(before.get(name), after.get(name), f"{key}{joint}{name}")
    elif before != after:
        yield f"{key} {'is new' if before is None else 'is gone' if after is None else 'has changed'}"
