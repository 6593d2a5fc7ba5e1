"""Overrides in, one config tree out.

Hydra chooses and merges the files. Values are then set on a copy, which keeps them exactly as typed. A sweep over
options that nothing else adds to is composed once, because Hydra takes 0.1 s each time.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import layout, source
from runner.config.interpolation import TEXT_KEYS, protect_text, resolve
from runner.config.overrides import Override, quote
from runner.config.source import PLACEHOLDER
from runner.errors import UserError, unknown
from runner.project_dir import ProjectDir
from runner.spec.base import validate
from runner.spec.knowledge import KnowledgeBase
from runner.spec.settings import Settings

PRIMARY = "runner"
AGENT_GROUPS = ("model", "persona", "plugins", "sandbox")
# Group -> where the options that a pipeline names are mounted, so that `agents.judge.model=glm` reaches them.
MOUNTS = {
    "agent": "agents",
    "model": "models",
    "persona": "personas",
    "plugins": "plugin_sets",
    "sandbox": "sandboxes",
    "mcp": "mcp_servers",
    "team": "teams",
    "knowledge": "knowledge",
    "pipeline": "pipelines",
}
# Groups even in a project that has no options for them yet.
GROUPS = {"pipeline", "agent", "project", "executor", "experiment", *AGENT_GROUPS}
SKILL_KEYS = ("skills", "preload_skills")
TOP_KEYS = {"pipeline", "inputs", "agent", *SKILL_KEYS, *AGENT_GROUPS, *MOUNTS.values(), *Settings.model_fields}


@dataclass
class Config:
    """One job's tree. Its interpolations are filled in as its parts are read."""

    composer: Composer
    tree: dict[str, Any]
    choices: dict[str, str]
    overrides: list[Override]
    # Hydra's own node, and the options that it chose for its groups.
    hydra: DictConfig
    # The overrides that Hydra was given.
    for_hydra: list[str]
    _mounted: set[tuple[str, str]] = field(default_factory=set)

    def get(self, *path: str) -> Any:
        return resolve(self.composer.project, self.tree, *path)

    def settings(self) -> Settings:
        return validate(Settings, {key: self.get(key) for key in Settings.model_fields if key in self.tree}, "")

    def mount(self, group: str, name: str) -> tuple[Any, str, str]:
        """Load a named option into the tree, and return its value, its file and its key there."""
        mounts = self.tree.setdefault(MOUNTS[group], {})
        if (group, name) not in self._mounted:
            defined_in_tree = name in mounts and not self.composer.file(group, name)
            mounts[name] = merge({} if defined_in_tree else self.composer.option(group, name), mounts.get(name, {}))
            self._mounted.add((group, name))
            if group != "pipeline":
                self.composer.project.redact.add_config(mounts[name], f"{MOUNTS[group]}.{name}")
        return self.get(MOUNTS[group], name), self.composer.label(group, name), f"{MOUNTS[group]}.{name}"

    def knowledge_base(self, name: str) -> KnowledgeBase:
        return validate(KnowledgeBase, *self.mount("knowledge", name))

    def knowledge_base_names(self) -> list[str]:
        """List the bases that have a file, and those that are written into the tree."""
        in_tree = self.tree.get("knowledge", {})
        if not isinstance(in_tree, dict) or "knowledge" in self.choices:
            raise UserError(
                "knowledge=NAME chooses no base. Write @NAME in a question, or list it in conf/project/NAME.yaml."
            )
        return sorted({*self.composer.options("knowledge"), *in_tree})

    def label(self, group: str) -> str:
        """Name the file of the option that the run chose for this group, for messages."""
        return self.composer.label(group, self.choices.get(group, ""))


@dataclass(frozen=True)
class _Composition:
    tree: str
    choices: dict[str, str]
    hydra: DictConfig

    def can_be_filled(self, groups: Collection[str]) -> bool:
        """Whether these groups' placeholders stand alone, each in its own place and in no other."""
        tree = json.loads(self.tree)
        are_isolated = all(tree.get(group) == {PLACEHOLDER: 1} for group in groups)
        return are_isolated and self.tree.count(PLACEHOLDER) == len(groups)


class Composer:
    def __init__(self, project: ProjectDir) -> None:
        self.project = project
        self._composed: dict[tuple[str, ...], _Composition] = {}
        # A composition's overrides, with the placeholder for each plain option -> the first such options, and
        # the groups that have had another since.
        self._first_options: dict[tuple[str, ...], dict[str, str]] = {}
        self._varied: dict[tuple[str, ...], set[str]] = {}
        self._is_plain = cache(source.is_plain)
        self._options: dict[tuple[str, str], dict[str, Any]] = {}

    def options(self, group: str) -> list[str]:
        return sorted({name for root in self.project.roots for name in layout.option_names(root, group)})

    def file(self, group: str, name: str) -> Path | None:
        return next(filter(None, (layout.option_file(root, f"{group}/{name}") for root in self.project.roots)), None)

    def label(self, group: str, name: str) -> str:
        path = self.file(group, name)
        return self.project.display_path(path) if path else "config"

    def is_group(self, key: str) -> bool:
        group = key.partition("@")[0]
        return group in GROUPS or any(layout.location(root, group).is_dir() for root in self.project.roots)

    def option(self, group: str, name: str) -> dict[str, Any]:
        if (group, name) not in self._options:
            path = self.file(group, name)
            if path is None:
                raise UserError(unknown(group, name, self.options(group)))
            content = source.load(path)[0]
            if "defaults" in content:
                content = _to_container(self._hydra_compose(f"{group}/{name}", [])[group])
            self._options[group, name] = content
        return self._options[group, name]

    def compose(self, arguments: Sequence[str], pipeline: dict[str, Any] | None = None) -> Config:
        """Compose the config for these overrides. `pipeline`, if given, takes the place of a pipeline file."""
        overrides = [Override.parse(argument) for argument in arguments]
        for_hydra = [each for each in overrides if self.is_for_hydra(each)]
        config = self._choose(for_hydra, overrides)
        if agent := config.tree.get("agent"):
            # The run's agent supplies the group options that were not typed.
            implied = [Override("", group, agent[group]) for group in AGENT_GROUPS if agent.get(group)]
            config = self._choose([*implied, *for_hydra], overrides)
        if pipeline is not None:
            config.tree["pipeline"] = protect_text(pipeline)
        for override in overrides:
            if override not in for_hydra:
                self._apply(override, config.tree)
            self.project.redact.add_config(override.value, override.key)
        self.project.redact.add_config(
            {key: value for key, value in config.tree.items() if key not in ("pipeline", "pipelines")}
        )
        self._check_top_keys(config)
        return config

    def is_for_hydra(self, override: Override) -> bool:
        return override.key.startswith(("hydra.", "hydra/")) or self.is_group(override.key)

    def _choose(self, for_hydra: list[Override], overrides: list[Override]) -> Config:
        latest = {each.key: each for each in for_hydra}
        checked = {key: self._to_hydra_override(each) for key, each in latest.items()}
        plain = {key: each.as_text for key, each in latest.items() if self._is_plain_choice(each)}
        template = _with_options(checked, dict.fromkeys(plain, PLACEHOLDER))
        first = self._first_options.setdefault(template, plain)
        varied = self._varied.setdefault(template, set())
        varied.update(group for group, name in plain.items() if name != first[group])
        has_searchpath = varied and self._composition(_with_options(checked, first)).hydra.searchpath
        may_fill = varied and not (has_searchpath or self._has_computed_defaults)
        composed = self._composition(_with_options(checked, dict.fromkeys(varied, PLACEHOLDER))) if may_fill else None
        if composed is None or not composed.can_be_filled(varied):
            composed, varied = self._composition(tuple(checked.values())), set()
        filled = {group: plain[group] for group in varied}
        tree = json.loads(composed.tree) | {group: deepcopy(self.option(group, name)) for group, name in filled.items()}
        return Config(self, tree, composed.choices | filled, overrides, composed.hydra, list(checked.values()))

    @cached_property
    def _has_computed_defaults(self) -> bool:
        return source.has_computed_defaults(self.project)

    def _is_plain_choice(self, override: Override) -> bool:
        if override.prefix or override.key not in AGENT_GROUPS or override.as_text.endswith(layout.SUFFIXES):
            return False
        return bool((path := self.file(override.key, override.as_text)) and self._is_plain(path))

    def _composition(self, overrides: tuple[str, ...]) -> _Composition:
        if overrides not in self._composed:
            composed = self._hydra_compose(PRIMARY, list(overrides))
            choices = {g: name for g, name in composed.hydra.runtime.choices.items() if name and "hydra/" not in g}
            own = {name: _to_container(node) for name, node in composed.items_ex(resolve=False) if name != "hydra"}
            self._composed[overrides] = _Composition(json.dumps(own), choices, composed.hydra)
        return self._composed[overrides]

    def _to_hydra_override(self, override: Override) -> str:
        group, name = override.key.partition("@")[0], override.as_text
        if group in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
            raise UserError(f"{override}: runs are always kept in the project's outputs/, which may be a link.")
        if group in ("project", "agent") and override.prefix != "~" and override.value is None:
            return f"{override.prefix}{override.key}=[]"  # Hydra's way to choose none
        if group.startswith("hydra") or override.prefix == "~" or isinstance(override.value, list | None):
            return override.for_hydra()
        if not self.file(group, name):
            hint = " To run several, add -m and use a plain comma." if {",", "，", "、"} & {*name} else ""
            raise UserError(f"{override}: {unknown(group, name, self.options(group))}{hint}")
        prefix = override.prefix or ("+" if group == "experiment" else "")
        return f"{prefix}{override.key}={quote(name.removesuffix('.yaml').removesuffix('.yml'))}"

    def _hydra_compose(self, name: str, overrides: list[str]) -> DictConfig:
        try:
            with (
                source.project_search_path(self.project),
                hydra.initialize(None, job_name="dsh-runner", version_base="1.3"),
            ):
                return hydra.compose(name, overrides, return_hydra_config=True)
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            if isinstance(error.__cause__, UserError):
                raise error.__cause__ from None
            raise UserError(str(error).partition("Config search path")[0].strip()) from error

    def _apply(self, override: Override, tree: dict[str, Any]) -> None:
        *parents, last = override.key.split(".")
        self._check_target(override, tree)
        node: Any = tree
        try:
            for step in parents:
                if isinstance(node, dict) and node.get(step) is None:
                    node[step] = {}
                node = node[int(step) if isinstance(node, list) else step]
            index = int(last) if isinstance(node, list) else last
            if override.prefix == "~":
                del node[index]
            elif parents != ["inputs"]:  # these are read once their types are known
                is_text = last in TEXT_KEYS - {"run", "judge"}  # those two also name a list and an agent
                value = protect_text(override.as_text if is_text else override.value, last)
                node[index] = merge(node.get(index), value) if isinstance(node, dict) else value
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"{override}: the config has no such place as {override.key}.") from error

    def _check_target(self, override: Override, tree: dict[str, Any]) -> None:
        """Refuse an override with an unknown name that would add an entry. Specs refuse the other unknown keys."""
        top, *rest = override.key.split(".")
        if override.prefix.startswith("+"):
            return
        if top not in TOP_KEYS and top not in tree:
            inputs = tree.get("pipeline", {}).get("inputs") or {}
            problem = f"write inputs.{top}." if top in inputs else unknown("key", top, {*TOP_KEYS, *tree})
            raise UserError(f"{override}: {problem}")
        for group, mount in MOUNTS.items():
            if top == mount and rest and rest[0] not in (names := [*self.options(group), *tree.get(mount, {})]):
                raise UserError(f"{override}: {unknown(group, rest[0], names)}")
        if top == "teams" and rest[1:2] == ["members"] and rest[2:] and self.file("team", rest[0]):
            members = merge(self.option("team", rest[0]), tree.get("teams", {}).get(rest[0], {})).get("members") or {}
            if rest[2] not in members:
                raise UserError(f"{override}: {unknown('member', rest[2], members)} To add one, start with +.")
        tasks = tree.get("pipeline", {}).get("tasks") or {}
        if top == "pipeline" and rest[:1] == ["tasks"] and rest[1:] and rest[1] not in tasks:
            raise UserError(f"{override}: {unknown('task', rest[1], tasks)}")

    def _check_top_keys(self, config: Config) -> None:
        """Refuse an unknown top-level key, unless it is added with `+`, is a group's, or is referred to."""
        added = {each.key.rpartition("@")[2].split(".")[0] for each in config.overrides if each.prefix.startswith("+")}
        for key in config.tree.keys() - TOP_KEYS - added - config.choices.keys():
            if f"${{{key}" not in json.dumps(config.tree):
                raise UserError(f"conf/config.yaml or an experiment: {unknown('key', key, TOP_KEYS)}")


def _with_options(overrides: Mapping[str, str], options: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{key}={quote(options[key])}" if key in options else overrides[key] for key in overrides)


def merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{key: merge(base.get(key), value) for key, value in changes.items()}}


def _to_container(node: Any) -> Any:
    return OmegaConf.to_container(node) if OmegaConf.is_config(node) else node
