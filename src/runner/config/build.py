"""A config tree in, a RunSpec out. Every mistake that can be found without running is found here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from runner.config.agents import Agents
from runner.config.compose import Composer, Config
from runner.config.datasets import Datasets
from runner.config.files import PipelineFiles
from runner.config.functions import Functions
from runner.config.hidden_files import without_hidden_files
from runner.config.inputs import bind_inputs
from runner.config.interpolation import escape
from runner.config.nesting import Expansion
from runner.config.scripts import load_script
from runner.config.skills import find_skills
from runner.errors import UserError, error_context, unknown
from runner.graph.references import check_expressions
from runner.graph.schemas import check_schema
from runner.graph.templates import is_template
from runner.project_dir import ProjectDir
from runner.redaction import MASK
from runner.spec.agent import Agent, AgentChoice, Sandbox, harness_name
from runner.spec.base import digest, validate
from runner.spec.pipeline import Pipeline
from runner.spec.run import Job, RunSpec, judge_id
from runner.spec.task import Uses
from runner.spec.team import Team, member_id
from runner.store.blobs import Blobs
from runner.store.folder import RunFolder
from runner.store.snapshots import Snapshots

# A member has only what it lists.
MEMBER_DEFAULTS = AgentChoice(skills=(), preload_skills=(), mcp=())


@dataclass(frozen=True)
class InlinePipeline:
    """A pipeline that has no file. Its inputs are text, whatever they hold."""

    name: str
    pipeline: dict[str, Any]
    inputs: dict[str, Any]


class Builder:
    """Builds the jobs of one command. It reads each file once, so that they all see the same."""

    def __init__(self, project: ProjectDir, composer: Composer | None = None, *, dry: bool = False) -> None:
        self.project = project
        self.composer = composer or Composer(project)
        self.snapshots = Snapshots(project, Blobs(project.state, dry=dry))
        self.datasets = Datasets(self.snapshots)
        self.code = Functions(project)
        self._skills = cache(partial(find_skills, project))

    def job(self, overrides: Sequence[str], inline: InlinePipeline | None = None) -> Job:
        config = self.composer.compose(overrides, inline.pipeline if inline else None)
        if inline:
            config.choices["pipeline"], config.tree["inputs"] = inline.name, escape(inline.inputs)
        if not isinstance(config.tree.get("pipeline"), dict):
            raise UserError("no pipeline is chosen. Add pipeline=NAME.")
        file = config.label("pipeline")
        inputs = bind_inputs(config)
        settings = config.settings()
        pipeline = validate(Pipeline, config.get("pipeline"), file)
        agents = Agents(config, self.snapshots, partial(self._skills, settings.skill_paths))
        demo = agents.run_model if agents.run_model.provider == "demo" else None
        with error_context(file):
            pipeline = (expansion := Expansion(config, self.snapshots, pipeline)).pipeline
            files = PipelineFiles(pipeline, inputs, self.snapshots, self.datasets)
            resolved = _Dependencies(config, pipeline, agents, self.code, files)
        agents.check_skills_offered(resolved.agents_by_id.values())
        distinct = {id(agent): agent for agent in resolved.agents_by_id.values()}
        names = {key: digest(agent.plain())[:12] for key, agent in distinct.items()}
        attachments = [each for task in pipeline.all_tasks().values() for each in task.uses.attachments]
        bases = [each.knowledge for each in attachments if each.knowledge]
        bases += settings.project.knowledge if settings.project else ()
        spec = RunSpec(
            name=config.choices["pipeline"],
            pipeline=pipeline,
            inputs=inputs,
            settings=settings,
            choices=config.choices,
            overrides=tuple(overrides),
            agent_ids={agent_id: names[id(agent)] for agent_id, agent in resolved.agents_by_id.items()},
            agents={names[id(agent)]: agent for agent in resolved.agents_by_id.values()},
            teams=resolved.teams,
            sandboxes=resolved.sandboxes,
            files=files.files,
            data=files.data,
            context_files=files.context_files,
            task_files=files.task_files,
            workspace=files.workspace,
            code=resolved.code,
            script=load_script(config, demo, pipeline, expansion.called) if demo else {},
            knowledge={name: config.knowledge_base(name) for name in bases},
            inline=inline is not None,
        )
        check_prices(spec)
        with error_context(file):
            spec = without_hidden_files(self.project, spec)
        return Job(spec, config.get())


class _Dependencies:
    """Looks up what each task, check and score uses."""

    def __init__(
        self, config: Config, pipeline: Pipeline, agents: Agents, code: Functions, files: PipelineFiles
    ) -> None:
        self._config, self._agents, self._code = config, agents, code
        self.agents_by_id: dict[str, Agent] = {}
        self.sandboxes: dict[str, Sandbox] = {}
        self.teams: dict[str, Team] = {}
        self.code: dict[str, str] = {}
        self._add_tasks(pipeline, "", files)

    def _add_tasks(self, pipeline: Pipeline, prefix: str, files: PipelineFiles) -> None:
        for name, task in pipeline.tasks.items():
            with error_context(f"tasks.{name}", "."):
                check_expressions(task)
            with error_context(f"tasks.{name}"):
                self._add(prefix + name, task.uses, task.uses)
            for group, checks in (("checks", task.checks), ("scores", task.scores)):
                for key, check in checks.items():
                    with error_context(f"tasks.{name}.{group}.{key}"):
                        self._add(prefix + name, check.uses, task.uses)
            with error_context(f"tasks.{name}"):
                files.add_task(name, task)
            if task.inner:
                with error_context(f"tasks.{name}.pipeline"):
                    self._add_tasks(task.inner, f"{prefix}{name}/", files.inside(name, task))

    def _add(self, name: str, uses: Uses, task_uses: Uses) -> None:
        if uses.agent:
            self.agents_by_id[name] = self._agents.resolve(uses.agent)
        if uses.judge:
            self.agents_by_id[judge_id(uses.judge)] = self._agents.judge(uses.judge)
        if uses.team is not None:
            written, file, key = self._config.mount("team", uses.team)
            self.teams[name] = validate(Team, written, file, key)
            for member, ref in self.teams[name].members.items():
                with error_context(f"{file}: {key}.members.{member}"):
                    self.agents_by_id[member_id(name, member)] = self._agents.resolve(ref, MEMBER_DEFAULTS)
        if uses.commands and not task_uses.agent:
            self.sandboxes[name] = self._agents.sandbox(task_uses.sandbox)
        if uses.function:
            with error_context("call"):
                self.code[uses.function] = self._code.fingerprint(uses.function)
        if uses.schema is not None:
            with error_context("schema"):
                check_schema(uses.schema)
        if uses.skill and not is_template(uses.skill) and not self._agents.may_be_swept_away(uses.skill):
            own = [agent for agent_id, agent in self.agents_by_id.items() if agent_id.partition(".")[0] == name]
            if harness_name(uses.skill) not in (skills := {skill for agent in own for skill in agent.skills}):
                problem = unknown("skill", uses.skill, skills)
                raise UserError(f"skill_loaded: the task has no such skill: {problem} Name a shipped one in `skills`.")


def check_prices(spec: RunSpec) -> None:
    """Raise UserError if there is a dollar budget and a model has no price."""
    if not (spec.settings.budget.usd or spec.settings.budget.sweep.usd):
        return
    for agent in spec.agents.values():
        if agent.model.known_price is None:
            raise UserError(
                f"budget: the model '{agent.names['model']}' ({agent.model.id}) has no price, so dollars cannot be "
                "counted. Give it price.input and price.output, or use budget.tokens."
            )
    for name, base in spec.knowledge.items():
        if base.embedding and base.embedding.is_paid and base.embedding.price is None:
            raise UserError(
                f"budget: the embedding model of the knowledge base '{name}' has no price, so dollars cannot be "
                "counted. Give it embedding.price.input, or use budget.tokens."
            )


def load_stored_spec(folder: RunFolder) -> RunSpec:
    """Read a run's spec, with the secrets that the environment or the project's config still has."""
    spec = folder.spec(to_run=True)
    if spec.lost_secrets and not spec.inline:
        with suppress(UserError):  # composing the config makes its secrets known
            Builder(folder.project, dry=True).job([each for each in spec.overrides if MASK not in each])
        return folder.spec(to_run=True)
    return spec
