"""A config tree in, a RunSpec out. Every mistake that can be found without running is found here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from runner.config.agents import Agents
from runner.config.code import Code
from runner.config.compose import Composer, Config
from runner.config.files import PipelineFiles
from runner.config.inputs import bind_inputs
from runner.config.interpolation import escape
from runner.config.scripts import load_script
from runner.config.skills import find_skills
from runner.errors import UserError, located, unknown
from runner.graph.order import Graph
from runner.graph.schemas import check_schema
from runner.graph.templates import is_template
from runner.project import Project
from runner.spec.agent import Agent, AgentChoice, Sandbox, harness_name
from runner.spec.base import digest, validate
from runner.spec.knowledge import KnowledgeBase
from runner.spec.pipeline import Pipeline, Task
from runner.spec.run import Job, RunSpec, Settings, judge_seat
from runner.spec.team import Team, member_seat
from runner.store.blobs import Blobs
from runner.store.snapshots import Snapshots
from runner.text import read_text

# A member has only what it lists.
MEMBER_DEFAULTS = AgentChoice(skills=(), preload_skills=(), mcp=())


@dataclass(frozen=True)
class Inline:
    """A pipeline that has no file. Its inputs are text, whatever they hold."""

    name: str
    pipeline: dict[str, Any]
    inputs: dict[str, Any]


class Builder:
    """Builds the jobs of one command. It reads each file once, so that they all see the same."""

    def __init__(self, project: Project, composer: Composer | None = None, *, dry: bool = False) -> None:
        self.project = project
        self.composer = composer or Composer(project)
        self.snapshots = Snapshots(project, Blobs(project.state, dry=dry))
        self.code = Code(project)
        self._skills = cache(partial(find_skills, project))

    def job(self, overrides: Sequence[str], inline: Inline | None = None) -> Job:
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
        with located(file):
            pipeline = self._with_prompt_files(pipeline, config)
            files = PipelineFiles(pipeline, Graph.of(pipeline), inputs, self.snapshots)
            parts = _Parts(config, pipeline, agents, self.code, files)
        names = {id(agent): digest(agent.plain())[:12] for agent in {id(a): a for a in parts.seated.values()}.values()}
        spec = RunSpec(
            name=config.choices["pipeline"],
            pipeline=pipeline,
            inputs=inputs,
            settings=settings,
            choices=config.choices,
            overrides=tuple(overrides),
            seats={seat: names[id(agent)] for seat, agent in parts.seated.items()},
            agents={names[id(agent)]: agent for agent in parts.seated.values()},
            teams=parts.teams,
            sandboxes=parts.sandboxes,
            files=parts.files.files,
            data=parts.files.data,
            context_files=parts.files.context_files,
            workspace=parts.files.workspace,
            code=parts.code,
            script=load_script(config, demo, pipeline) if demo else {},
            knowledge=_knowledge(config, settings, pipeline),
            inline=inline is not None,
        )
        check_priced(spec)
        return Job(spec, config.get())

    def _with_prompt_files(self, pipeline: Pipeline, config: Config) -> Pipeline:
        """A prompt file lies in the project, or beside its pipeline."""
        own_file = self.composer.file("pipeline", config.choices["pipeline"])
        tasks = dict(pipeline.tasks)
        for name, task in pipeline.tasks.items():
            if task.prompt_file:
                beside = [own_file.parent / task.prompt_file] if own_file else []
                path = next((p for p in (self.project.locate(task.prompt_file), *beside) if p.is_file()), None)
                with located(f"tasks.{name}.prompt_file"):
                    self.snapshots.check(task.prompt_file, path or self.project.locate(task.prompt_file))
                    if not (prompt := read_text(path or self.project.locate(task.prompt_file))).strip():
                        raise UserError(f"{task.prompt_file} is empty.")
                tasks[name] = task.model_copy(update={"prompt": prompt, "prompt_file": None})
        return pipeline.model_copy(update={"tasks": tasks})


class _Parts:
    """What each task needs beside its own keys."""

    def __init__(self, config: Config, pipeline: Pipeline, agents: Agents, code: Code, files: PipelineFiles) -> None:
        self.files = files
        self.seated: dict[str, Agent] = {}
        self.sandboxes: dict[str, Sandbox] = {}
        self.teams: dict[str, Team] = {}
        self.code: dict[str, str] = {}
        for name, task in pipeline.tasks.items():
            with located(f"tasks.{name}"):
                if task.team is not None:
                    self._add_team(name, *config.mount("team", task.team), agents)
                self._add_agents(name, task, agents)
                files.add_task(name, task)
                with located("call"):
                    self.code |= {target: code.fingerprint(target) for target in task.functions}
                if task.schema_ is not None:
                    with located("schema"):
                        check_schema(task.schema_)

    def _add_team(self, name: str, written: Any, file: str, key: str, agents: Agents) -> None:
        team = self.teams[name] = validate(Team, written, file, key)
        for member, seat in team.members.items():
            with located(f"{file}: {key}.members.{member}"):
                self.seated[member_seat(name, member)] = agents.resolve(seat, MEMBER_DEFAULTS)

    def _add_agents(self, name: str, task: Task, agents: Agents) -> None:
        if task.kind == "prompt":
            self.seated[name] = agents.resolve(task)
        elif task.run or any(check.run for check in task.all_checks):
            self.sandboxes[name] = agents.sandbox(task.sandbox)
        seats = [member_seat(name, member) for member in self.teams[name].members] if task.team else [name]
        skills = {skill for seat in seats if seat in self.seated for skill in self.seated[seat].skills}
        for check in task.all_checks:
            if check.judge:
                self.seated[judge_seat(check.agent)] = agents.judge(check.agent)
            if (
                check.skill_loaded
                and not is_template(check.skill_loaded)
                and harness_name(check.skill_loaded) not in skills
            ):
                raise UserError(
                    f"skill_loaded: the task has no such skill: {unknown('skill', check.skill_loaded, skills)}"
                )


def _knowledge(config: Config, settings: Settings, pipeline: Pipeline) -> dict[str, KnowledgeBase]:
    names = [each.knowledge for task in pipeline.tasks.values() for each in task.context if each.knowledge]
    names += settings.project.knowledge if settings.project else ()
    return {name: validate(KnowledgeBase, *config.mount("knowledge", name)) for name in names}


def check_priced(spec: RunSpec) -> None:
    """Raises UserError for a dollar budget that could never be reached."""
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
