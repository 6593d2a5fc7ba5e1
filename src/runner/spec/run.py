"""Everything that decides one run, frozen, with files named by their content."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from runner.errors import UserError
from runner.redaction import MASK
from runner.spec.agent import Agent, Sandbox
from runner.spec.base import Manifest, Spec
from runner.spec.knowledge import KnowledgeBase
from runner.spec.pipeline import Pipeline
from runner.spec.script import Script
from runner.spec.settings import Settings
from runner.spec.task import Uses
from runner.spec.team import Team, member_id

FORMAT = 2
# In a task's `task_files`, what the keys start with that are for the `files` of the pipeline inside it.
INNER_FILES = "pipeline.files."
# The keys by which a run names the one that it was made from.
ORIGINS = ("rerun_of", "replay_of", "rescore_of", "resume_of")


class Source(Spec):
    """A file or folder of the user's, as it was when the run was set up."""

    path: str
    files: Manifest

    def mounted_at(self, name: str) -> Manifest:
        """Return its files as they lie under `name` in a workspace."""
        return {os.path.normpath(os.path.join(name, inner)): entry for inner, entry in self.files.items()}


class RunSpec(Spec):
    format: int = FORMAT
    name: str
    pipeline: Pipeline
    inputs: dict[str, Any]
    settings: Settings
    # Group -> option, and what was typed to get them.
    choices: dict[str, str]
    overrides: tuple[str, ...] = ()
    # The swept values that tell this job from its siblings.
    arm: dict[str, str] = {}
    repeat: int = 0
    # Counts sibling jobs that no task can tell apart, so that they stay separate samples.
    sample: int = 0
    # `TASK`, `TASK.MEMBER` or `judge:AGENT` -> key in `agents`. Most tasks share one agent.
    # Here and below, a task inside another goes by its path, such as `each/draft`.
    agent_ids: dict[str, str]
    agents: dict[str, Agent]
    # By task.
    teams: dict[str, Team] = {}
    # For tasks that run commands without an agent.
    sandboxes: dict[str, Sandbox] = {}
    # Workspace name -> source, for `files`; the path as written -> source, for `for_each` and `context`.
    files: dict[str, Source] = {}
    data: dict[str, Source] = {}
    # The project's files that a `context` path may name once the item or an earlier task's result is filled in.
    context_files: dict[str, Source] = {}
    # For the `files` of tasks and checks: task -> the entry's key there -> each path that it may stand for -> source.
    task_files: dict[str, dict[str, dict[str, Source]]] = {}
    workspace: Source | None = None
    # Module -> hash of its code and of the project's modules that it imports.
    code: dict[str, str] = {}
    script: Script = {}
    # The named project's bases, and those that a `context` names.
    knowledge: dict[str, KnowledgeBase] = {}
    # Unit -> the log of the conversation that it continues. `session` is the named session that it is a turn of.
    history: dict[str, str] = {}
    session: str | None = None
    # Whether the pipeline came from code, as it does for `ask`, and not from a file.
    inline: bool = False
    # The run that this one repeats or replays. Such a run is not composed again on resume.
    rerun_of: str | None = None
    replay_of: str | None = None
    # The run whose work this one scores again, or goes on from.
    rescore_of: str | None = None
    resume_of: str | None = None
    # The ids of agents that this command will not call, so that they need no key.
    idle_agents: frozenset[str] = Field(frozenset(), exclude=True)
    # For a spec that was read back: the secrets in it that are still masked, because they are not known here.
    lost_secrets: tuple[str, ...] = Field((), exclude=True)

    def agent(self, agent_id: str) -> Agent:
        return self.agents[self.agent_ids[agent_id]]

    def inside(self, name: str) -> RunSpec:
        """Return the run as the pipeline inside a task sees it. Its inputs are still the templates that give them."""

        def own[T](found: dict[str, T]) -> dict[str, T]:
            return {key.removeprefix(f"{name}/"): each for key, each in found.items() if key.startswith(f"{name}/")}

        task, frozen = self.pipeline.tasks[name], self.task_files.get(name, {})
        fixed = {
            target: source
            for prefix, files in (("files.", task.files), (INNER_FILES, task.inner.files))
            for target, entry in files.items()
            if "{" not in f"{target}{entry}"
            for source in frozen.get(prefix + target, {}).values()
        }
        changes = {key: own(getattr(self, key)) for key in ("teams", "sandboxes", "task_files")} | {
            "pipeline": task.inner.model_copy(update={"workspace": self.pipeline.workspace}),
            "inputs": task.inner.inputs | task.plain().get("with", {}),
            "agent_ids": {k: v for k, v in self.agent_ids.items() if k.startswith(judge_id(""))} | own(self.agent_ids),
            "script": {key: steps for key, steps in self.script.items() if key.startswith("*")} | own(self.script),
            "files": self.files | fixed,
        }
        return self.model_copy(update=changes)

    def walk(self, names: Iterable[str] | None = None, prefix: str = "") -> Iterator[tuple[str, RunSpec, str]]:
        """Yield these tasks, or all, and the tasks inside them: each one's path, the run as it sees it, its name."""
        for name in self.pipeline.tasks if names is None else names:
            yield prefix + name, self, name
            if self.pipeline.tasks[name].inner:
                yield from self.inside(name).walk(None, f"{prefix}{name}/")

    def members(self, task: str) -> dict[str, Agent]:
        names = self.teams[task].members if task in self.teams else {}
        return {name: self.agent(member_id(task, name)) for name in names}

    def sandbox(self, task: str) -> Sandbox:
        """Return the sandbox that a task's commands run in."""
        return self.sandboxes.get(task) or self.agent(task).sandbox

    def agents_for(self, task: str, uses: Iterable[Uses]) -> dict[str, Agent]:
        """Look up, by their ids, the agents that these parts of a task call."""
        ids = []
        for each in uses:
            ids += [task] if each.agent else [judge_id(each.judge)] if each.judge else []
            ids += [member_id(task, name) for name in self.teams[task].members] if each.team else []
        return {agent_id: self.agent(agent_id) for agent_id in ids}

    def require_secrets(self) -> None:
        """Raise UserError if the run would be given the mask in place of a secret."""
        if self.lost_secrets and MASK in json.dumps(self.plain(exclude={"overrides", "arm"})):
            raise UserError(
                f"this run uses the secret {', '.join(self.lost_secrets)}, which is never stored. Set that variable. "
                "One that was typed can be typed again for `resume`; better, keep it in .env and use ${oc.env:NAME}."
            )

    @property
    def in_place(self) -> str | None:
        """The user's folder, if the run works in it."""
        shared = self.pipeline.workspace
        return self.workspace.path if self.workspace and shared and shared.path is not None else None

    @property
    def scripted(self) -> bool:
        return any(agent.model.provider == "demo" for agent in self.agents.values())

    @property
    def starting_files(self) -> Manifest:
        """The files that every task's workspace starts with."""
        found = dict(self.workspace.files) if self.workspace else {}
        for name, source in self.files.items():
            found |= source.mounted_at(name)
        found.pop(".", None)
        return found

    @property
    def pairwise_judges(self) -> set[str]:
        """The ids of the judges that only pairwise scores call. A run by itself never does."""
        tasks = self.pipeline.all_tasks().values()
        checks = [each for task in tasks for each in (*task.checks.values(), *task.scores.values())]
        judges = [(judge_id(name), check.is_pairwise) for check in checks if (name := check.uses.judge)]
        return {name for name, _ in judges} - {name for name, is_pairwise in judges if not is_pairwise}

    @property
    def sources(self) -> list[Source]:
        named = (*self.files.values(), *self.data.values(), *self.context_files.values())
        entries = (each for task in self.task_files.values() for each in task.values())
        return [*named, *(s for each in entries for s in each.values()), *([self.workspace] if self.workspace else [])]

    def frozen_files(self, task: str, *, of_scores: bool) -> dict[str, dict[str, Source]]:
        """Select the entries of `task_files` that belong to a task's scores, or else to its work and checks."""
        entries = self.task_files.get(task, {})
        return {key: each for key, each in entries.items() if key.startswith("scores.") == of_scores}

    @property
    def key_variables(self) -> set[str]:
        """The variables whose values the runner sends to a model, an embedding server or an MCP server."""
        names = {name for agent in self.agents.values() for name in agent.key_variables}
        embeddings = [base.embedding for base in self.knowledge.values() if base.embedding]
        return names | {each.api_key_env for each in embeddings if each.api_key_env}

    @property
    def agent_files(self) -> list[Manifest]:
        """Skills and local plugins: files that are config, not input."""
        agents = self.agents.values()
        skills = [skill.files for agent in agents for skill in agent.skills.values()]
        return skills + [agent.plugin_files for agent in agents]


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    # The resolved tree, for .hydra/config.yaml. A run that continues from its frozen spec has none.
    config: dict[str, Any] | None


def judge_id(agent: str) -> str:
    return f"judge:{agent}"
