"""The job of a rescore: a past run's frozen work, with the scores that the project has now."""

from collections.abc import Sequence
from typing import Any

from runner.config.build import Builder
from runner.errors import UserError
from runner.graph.definition import score_files, task_definition, work_inputs
from runner.graph.order import Graph
from runner.graph.references import check_templates
from runner.graph.templates import references
from runner.launch.past_runs import built_again
from runner.spec.base import Manifest
from runner.spec.pipeline import Pipeline
from runner.spec.run import Job, RunSpec, Source, judge_id
from runner.spec.task import Check, Task


def rescored(builder: Builder, past: RunSpec, run_id: str, overrides: Sequence[str]) -> tuple[Job, RunSpec]:
    """Return the job, and the run as the project would now build it."""
    if past.inline or past.replay_of:
        what = "is a replay" if past.replay_of else "has no pipeline file"
        raise UserError(f"run {run_id} {what}, so there is nothing to score it by. Name a run of a pipeline.")
    now = built_again(builder, past, overrides).spec
    if overrides and _work(now) != _work(built_again(builder, past, []).spec):
        raise UserError(f"{' '.join(overrides)} would change the work, and a rescore does none. Use `resume` for that.")
    pipeline, files = _with_new_scores(past, now), _with_score_files(past, now)
    read_by_work = work_inputs(past)
    judges = {key: agent for key, agent in now.agent_ids.items() if key.startswith(judge_id(""))}
    agent_ids = past.agent_ids | judges
    changes = {
        "pipeline": pipeline,
        "inputs": past.inputs | {name: value for name, value in now.inputs.items() if name not in read_by_work},
        "agent_ids": agent_ids,
        "agents": {key: (past.agents | now.agents)[key] for key in agent_ids.values()},
        "sandboxes": now.sandboxes | past.sandboxes,
        "code": past.code | now.code,
        "script": _steps(past, of_judges=False) | _steps(now, of_judges=True),
        **files,
        "task_files": {path: own for path in pipeline.all_tasks() if (own := _with_own_files(past, now, path))},
        **{key: getattr(now, key) for key in ("format", "overrides", "lost_secrets")},
        # Its intervals depend on how the work was stopped.
        "settings": now.settings.model_copy(update={"stop": past.settings.stop, "repeats": past.settings.repeats}),
        "rescore_of": run_id,
        "rerun_of": None,
        "resume_of": None,
    }
    return Job(past.model_copy(update=changes), None), now


def _work(spec: RunSpec) -> object:
    own = _files_of_scores(spec)
    files = {path: entry for path, entry in spec.starting_files.items() if path not in own}
    return {path: _own_work(own, name) for path, own, name in spec.walk()}, files


def _with_new_scores(past: RunSpec, now: RunSpec | None) -> Pipeline:
    """Return the pipeline with the scores that it has now. `now` is None for a called pipeline that is gone."""
    graph, tasks = Graph.of(past.pipeline), {}
    for name, task in past.pipeline.tasks.items():
        current = now.pipeline.tasks.get(name) if now else None
        tasks[name] = _with_scores(graph, name, task, current.scores if current else {})
        if task.inner:
            inner_now = now.inside(name) if now and current and current.inner else None
            read_by_work = work_inputs(inner := past.inside(name))
            given = {k: v for k, v in getattr(current, "with_", {}).items() if inner_now and k not in read_by_work}
            pipeline = _with_new_scores(inner, inner_now).model_copy(update={"workspace": None})
            changes = {"pipeline": pipeline, "with_": task.plain(exclude={"pipeline"}).get("with", {}) | given}
            tasks[name] = tasks[name].model_copy(update=changes)
    inputs = past.pipeline.inputs | (now.pipeline.inputs if now else {})
    return past.pipeline.model_copy(update={"tasks": tasks, "inputs": inputs})


def _with_scores(graph: Graph, name: str, task: Task, scores: dict[str, Check]) -> Task:
    for score, check in scores.items():
        for root, *keys in (each for _, template in check_templates(check) for each in references(template)):
            if root == "tasks" and not (keys[0] in graph.needs and graph.precedes(keys[0], name)):
                raise UserError(
                    f"tasks.{name}.scores.{score} reads the task '{keys[0]}', which did not come before '{name}' in "
                    "this run. Use `resume`, which does the work that this needs."
                )
    # A score that is gone may have been what made it wait for a task.
    return task.model_copy(update={"scores": scores, "needs": graph.needs[name]})


def _steps(spec: RunSpec, *, of_judges: bool) -> dict[str, Any]:
    return {key: steps for key, steps in spec.script.items() if key.endswith(".judge") == of_judges}


def _files_of_scores(spec: RunSpec) -> set[str]:
    scores = [(own, name, check) for _, own, name in spec.walk() for check in own.pipeline.tasks[name].scores.values()]
    return {path for own, name, check in scores for path in score_files(own, name, check)}


def _merged(own: set[str], mount: str, path: str, old: Source | None, new: Source | None) -> Source:
    """Take the scores' `own` files from the new source, and all others from the old one."""

    def part(source: Source | None, *, is_own: bool) -> Manifest:
        pairs = zip(source.files.items(), source.mounted_at(mount), strict=True) if source else ()
        return {name: entry for (name, entry), place in pairs if (place in own) == is_own}

    return Source(path=path, files=part(old, is_own=False) | part(new, is_own=True))


def _with_score_files(past: RunSpec, now: RunSpec) -> dict[str, Any]:
    """Return the run's `files` and `workspace`, with the graders and tests that scores name as they are now."""
    own = _files_of_scores(past) | _files_of_scores(now)
    mounts = now.files | past.files
    files = {
        name: _merged(own, name, each.path, past.files.get(name), now.files.get(name)) for name, each in mounts.items()
    }
    workspace = past.workspace and _merged(own, ".", past.workspace.path, past.workspace, now.workspace)
    return {"files": {name: each for name, each in files.items() if each.files}, "workspace": workspace}


def _with_own_files(past: RunSpec, now: RunSpec, name: str) -> dict[str, dict[str, Source]]:
    """Return a task's frozen files, with those of its scores as they are now. An item that is gone keeps its own."""
    old, new = past.frozen_files(name, of_scores=True), now.frozen_files(name, of_scores=True)
    work = past.frozen_files(name, of_scores=False)
    # The tasks inside it may name graders among the files that it gives them.
    own = (
        _files_of_scores(past) | _files_of_scores(now) if getattr(past.pipeline.task_at(name), "inner", None) else set()
    )
    for key, sources in work.items() if own else ():
        mount, current = key.partition("files.")[2], now.task_files.get(name, {}).get(key, {})
        work[key] = {path: _merged(own, mount, path, each, current.get(path, each)) for path, each in sources.items()}
    return work | {key: old.get(key, {}) | each for key, each in new.items()}


def unused_edits(past: RunSpec, now: RunSpec) -> list[str]:
    """List the edits that a rescore passes over."""
    before, after = ({path: _own_work(own, name) for path, own, name in spec.walk()} for spec in (past, now))
    found = [f"the task '{name}' is new" for name in after if name not in before]
    for name in before:
        if name not in after:
            found.append(f"the task '{name}' is gone, and so are its scores")
        elif before[name] != after[name]:
            found.append(f"the work of '{name}' has changed")
    old, new = past.starting_files, now.starting_files
    return found + [f"the file {path} has changed" for path in sorted(old | new) if old.get(path) != new.get(path)]


def _own_work(spec: RunSpec, name: str) -> dict[str, Any]:
    """Describe a task's work, without the judge of its checks, which scores share."""
    checks = {key: check.plain() for key, check in spec.pipeline.tasks[name].checks.items()}
    return {**task_definition(spec, name)["work"], "checks": checks, "frozen": spec.frozen_files(name, of_scores=False)}
