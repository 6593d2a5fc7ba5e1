"""Resolves an AgentRef to an Agent. Its own keys beat its named agent's, which beat the run's."""

from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.config.compose import AGENT_GROUPS, SKILL_KEYS, Config
from runner.config.skills import FoundSkill
from runner.errors import UserError, error_context, unknown
from runner.spec import agent as specs
from runner.spec.agent import Agent, AgentChoice, AgentRef, Model, Plugins, Sandbox, Skill, harness_name
from runner.spec.base import Manifest, Spec, validate
from runner.spec.model_rules import check_model
from runner.store.snapshots import Snapshots

NO_SKILLS = "none"
# What a judge's file leaves out must not come from the run, or it would follow a sweep.
JUDGE_DEFAULTS = AgentChoice(
    model="deepseek-chat", persona="judge", plugins="files", sandbox="read-only", skills=(), preload_skills=(), mcp=()
)


class Agents:
    def __init__(self, config: Config, snapshots: Snapshots, skills: Callable[[], dict[str, FoundSkill]]) -> None:
        self._config = config
        self._snapshots = snapshots
        self._found_skills = skills
        self._resolved: dict[tuple[Any, ...], Agent] = {}

    def resolve(self, ref: AgentRef, defaults: AgentChoice | None = None) -> Agent:
        """Return the agent that `ref` describes. `defaults` rank below its named agent and above the run."""
        key = (*(getattr(ref, name) for name in AgentRef.model_fields), defaults)
        if key not in self._resolved:
            self._resolved[key] = self._build(self._choice(ref, defaults), ref.agent)
        return self._resolved[key]

    def judge(self, name: str) -> Agent:
        agent = self.resolve(AgentRef(agent=name), JUDGE_DEFAULTS)
        if agent.sandbox.mode != "read-only":
            raise UserError(f"agents.{name}.sandbox: a judge must be read-only. Use sandbox: read-only.")
        return agent

    def sandbox(self, name: str | None) -> Sandbox:
        return self._option(Sandbox, "sandbox", name)

    def _choice(self, ref: AgentRef, defaults: AgentChoice | None) -> AgentChoice:
        named = self._option(AgentChoice, "agent", ref.agent) if ref.agent else None
        # The run's agent has already given its groups to the run.
        run = self._run_agent.model_copy(update=dict.fromkeys(AGENT_GROUPS))
        levels = [level for level in (ref, named, defaults, run) if level is not None]
        merged = {
            key: next((value for level in levels if (value := getattr(level, key)) is not None), None)
            for key in AgentChoice.model_fields
        }
        return AgentChoice(**merged)

    @cached_property
    def _run_agent(self) -> AgentChoice:
        named = self._option(AgentChoice, "agent", None) if self._config.tree.get("agent") else AgentChoice()
        # Or the arm that preloads no skill could load it all the same.
        offered = {"skills": named.skills or ()} if self._run_skills else {}
        return named.model_copy(update=offered | self._run_skills)

    @cached_property
    def _run_skills(self) -> dict[str, tuple[str, ...]]:
        """The top-level `skills` and `preload_skills`."""
        written = {key: self._config.get(key) for key in SKILL_KEYS if self._config.tree.get(key) is not None}
        given = validate(AgentChoice, {key: [] if each == NO_SKILLS else each for key, each in written.items()}, "")
        return {key: getattr(given, key) for key in written}

    def may_be_swept_away(self, skill: str) -> bool:
        """Whether this run chooses its skills, and another run could choose this one."""
        return bool(self._run_skills) and harness_name(skill) in self._found_skills()

    def check_skills_offered(self, agents: Collection[Agent]) -> None:
        """Raise UserError if the run's `skills` reach no task, since a sweep over them would compare equal arms."""
        for key, names in self._run_skills.items():
            for name in self._skills(names).keys() - {skill for agent in agents for skill in agent.skills}:
                other = ", or has no `skill` tool and needs preload_skills" if key == "skills" else ""
                raise UserError(f"{key}={name} reaches no task. Each names its own `{key}`{other}.")

    @cached_property
    def run_model(self) -> Model:
        return self._option(Model, "model", None)

    def _option[T: Spec](self, kind: type[T], group: str, name: str | None) -> T:
        if name is not None:
            data, file, key = self._config.mount(group, name)
        elif group in self._config.tree:
            data, file, key = self._config.get(group), self._config.label(group), group
        else:
            raise UserError(f"no {group} is chosen. Add {group}=NAME.")
        for field in (field for field, value in data.items() if value == "???") if isinstance(data, dict) else ():
            raise UserError(f"{file}: {key}.{field} is required. Add {key}.{field}=VALUE to the command.")
        return validate(kind, data, file, key)

    def _build(self, choice: AgentChoice, agent_name: str | None) -> Agent:
        names = {group: getattr(choice, group) or self._config.choices.get(group, "") for group in AGENT_GROUPS}
        if self.run_model.provider == "demo":
            if choice.model:
                self._config.mount("model", choice.model)  # a mistyped name is an error here too
            model, names["model"] = self.run_model, self._config.choices["model"]
        elif (model := self._option(Model, "model", choice.model)).provider == "demo":
            raise UserError("model: scripted and live replies never mix. Use model=demo for the whole run.")
        with error_context(f"model={names['model']}"):
            check_model(model)
        plugins, plugin_files = self._snapshot_local_plugins(self._option(Plugins, "plugins", choice.plugins))
        preloaded = self._skills(choice.preload_skills or ())
        can_load = plugins.tools is None or "skill" in plugins.tools
        is_own = choice.skills != self._run_skills.get("skills")  # the run's go to the tasks that can load them
        if is_own and choice.skills and not can_load and self._skills(choice.skills).keys() - preloaded.keys():
            raise UserError(f"skills: the plugin set '{names['plugins']}' has no skill tool. Use preload_skills.")
        return Agent(
            names={**names, **({"agent": agent_name} if agent_name else {})},
            model=model,
            persona=self._option(specs.Persona, "persona", choice.persona),
            plugins=plugins,
            sandbox=self.sandbox(choice.sandbox),
            skills={**(self._skills(choice.skills) if can_load else {}), **preloaded},
            preload_skills=tuple(preloaded),
            mcp={name: self._option(specs.McpServer, "mcp", name) for name in choice.mcp or ()},
            plugin_files=plugin_files,
        )

    def _skills(self, names: tuple[str, ...] | None) -> dict[str, Skill]:
        if names == ():
            return {}
        found = self._found_skills()
        skills = {}
        for name in [name for name, each in found.items() if not each.is_shipped] if names is None else names:
            if not (skill := found.get(harness_name(name))):
                raise UserError(f"skills: {unknown('skill', name, [each.name for each in found.values()])}")
            files = self._snapshots.take(str(skill.folder)).files
            described = {"name": skill.name, "description": skill.description, "body": skill.body}
            skills[harness_name(name)] = Skill(**described, files=files)
        return skills

    def _snapshot_local_plugins(self, plugins: Plugins) -> tuple[Plugins, Manifest]:
        """Freeze each local plugin with the folder around it, which holds what it imports."""
        rows = dict(plugins.rows)
        files: Manifest = {}
        for row_id, row in plugins.rows.items():
            if row.name and row.name.endswith((".mjs", ".js", ".cjs")) and not row.name.startswith("@"):
                self._snapshots.take(row.name)
                path, project = Path(row.name), self._snapshots.project
                file_only = project.root.is_relative_to(project.locate(row.name).resolve().parent)
                source = self._snapshots.take(row.name if file_only else str(path.parent))
                files |= source.mounted_at(f"local/{row_id}/{path.name if file_only else ''}")
                rows[row_id] = row.model_copy(update={"name": f"./local/{row_id}/{path.name}"})
        return plugins.model_copy(update={"rows": rows}), files
