"""What all tasks and all checks have. Each kind of task and form of check adds its own keys in its own module."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PlainSerializer, model_validator

from runner.errors import unknown
from runner.limits import ROUNDS
from runner.scoring import FORMS
from runner.spec.agent import AgentRef
from runner.spec.base import Duration, Expression, Name, Names, Spec, WorkspacePath, as_list
from runner.tasks import KINDS

PASSAGES = 8
MAX_PASSAGES = 50
MAX_ROUNDS = 5
# A number or a file's name, written where an expression belongs.
_NO_LIST = re.compile(r"[\d.]+|(?!inputs\.|tasks\.)[\w./-]+\.(csv|tsv|jsonl?|gz|xlsx|parquet)|[\w./-]+/\*[\w.*/-]*")


class Attachment(Spec):
    """An entry of a task's `context`."""

    file: str | None = Field(None, min_length=1)
    knowledge: str | None = Field(None, min_length=1)
    # By default, the task's prompt.
    query: str | None = None
    passages: int = Field(PASSAGES, ge=1, le=MAX_PASSAGES)
    session: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(each is not None for each in (self.file, self.knowledge, self.session)) != 1:
            raise ValueError("an entry has exactly one of file, knowledge and session.")
        if self.knowledge is None and (self.query is not None or self.passages != PASSAGES):
            raise ValueError("`query` and `passages` go with `knowledge`.")
        return self


def passages_each(bases: int) -> int:
    """Return how many passages each base gives when one question goes to several."""
    return max(3, min(PASSAGES, 2 * PASSAGES // bases))


@dataclass(frozen=True)
class Uses:
    """What a task or a check needs. Config looks these up, and the engine checks and fingerprints them."""

    agent: AgentRef | None = None
    team: str | None = None
    judge: str | None = None
    # Commands run in the sandbox of the task's agent, or else in the named one, or else in the run's.
    commands: bool = False
    sandbox: str | None = None
    function: str | None = None
    attachments: tuple[Attachment, ...] = ()
    # The task whose conversation the agent continues.
    session: str | None = None
    schema: dict[str, Any] | None = None
    skill: str | None = None


class FileText(Spec):
    """An entry of `files` that gives the file's text, in place of a path."""

    text: str


Files = dict[WorkspacePath, str | FileText]


class TaskOrCheck(Spec):
    files: Files = {}

    @property
    def uses(self) -> Uses:
        return Uses()


class Check(TaskOrCheck):
    """A test of a task's work: a gate under `checks`, a measure under `scores`. Its text values are templates."""

    # Keys that hold a bare expression instead.
    expression_keys: ClassVar[tuple[str, ...]] = ()
    # Whether it holds the work against the baseline arm's, which it can do only once a sweep's runs have ended.
    is_pairwise: ClassVar[bool] = False

    file: WorkspacePath | None = None
    # What it takes of the agent's work into its fresh folder.
    keep: Annotated[tuple[WorkspacePath, ...], BeforeValidator(as_list)] | None = None

    @property
    def has_own_folder(self) -> bool:
        return bool(self.files) or self.keep is not None

    @property
    def needs_workspace(self) -> bool:
        uses = self.uses
        return bool(self.file or self.has_own_folder or uses.commands or uses.function or uses.judge)

    @property
    def named_paths(self) -> list[str]:
        """The workspace's files and folders that may be part of the check itself, as a grader's script is."""
        return []

    async def evaluate(self, work: Any) -> Any:
        """Take an `engine.checks.Work`, and return a `Verdict`. Raise TaskError if the check cannot be carried out."""
        raise NotImplementedError


def classes_of(package: str, table: Mapping[str, tuple[str, ...]], keys: Iterable[str]) -> list[Any]:
    """Import the classes that a table names for these keys."""
    return [resolve_name(f"runner.{package}.{table[key][0]}") for key in keys]


def _parse(package: str, table: Mapping[str, tuple[str, ...]], noun: str, written: Any) -> Any:
    """Validate a task or a check as the class that its one marking key names."""
    if not isinstance(written, Mapping):
        return TaskOrCheck.model_validate(written)
    given = {key: value for key, value in written.items() if value is not None}
    marks = [key for key in table if key in given]
    if noun == "check" and len(marks) > 1 and "file" in marks:  # it only says what the other form looks at
        marks.remove("file")
    if len(marks) == 1 and written.keys() <= (chosen := classes_of(package, table, marks)[0]).known_keys():
        return chosen.model_validate(given)
    known = {key for each in classes_of(package, table, table) for key in each.known_keys()}
    if marks == ["pipeline"] and "inputs" in written:
        raise ValueError("a called pipeline gets its inputs through `with`. Write that in place of `inputs`.")
    for key in written.keys() - known:
        raise ValueError(unknown("key", str(key), known))
    if len(marks) != 1:
        raise ValueError(f"a {noun} has exactly one of {', '.join(table)}; this has {' and '.join(marks) or 'none'}.")
    for key in sorted(given.keys() - chosen.known_keys()):
        fix = "Put it on the tasks inside" if marks == ["pipeline"] else "Remove it"
        raise ValueError(f"`{key}` does not apply to a `{marks[0]}` {noun}. {fix}.")
    return chosen.model_validate(given)


AnyCheck = Annotated[Check, BeforeValidator(partial(_parse, "scoring", FORMS, "check")), PlainSerializer(Spec.plain)]


def _named(checks: Any) -> Any:
    if isinstance(checks, list):
        raise ValueError("give each a name, as in {short: {expr: text | wordcount < 100}}. This is a list.")
    return checks


NamedChecks = Annotated[dict[Name, AnyCheck], BeforeValidator(_named)]


class Dataset(Spec):
    """The items of a fan-out: the rows of a file, or the paths that fit a pattern."""

    file: str | None = Field(None, min_length=1)
    sheet: str | None = None
    glob: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.file is None) == (self.glob is None) or (self.glob and self.sheet):
            raise ValueError("give either `file`, with a `sheet` if it has several, or `glob`.")
        return self

    @property
    def template(self) -> str:
        return self.file or self.glob or ""

    def key(self, path: str) -> str:
        """Name its entry in a run's `data`. For a pattern, that is a JSON file of the items."""
        return f"{path} (matches).json" if self.glob else path


def _tolerance(value: str) -> str:
    if not re.fullmatch(r"\d+|\d+(\.\d+)?%", value):
        raise ValueError("write a number of items, or a share such as 10%.")
    return value


class Task(TaskOrCheck):
    # The kind's own keys that hold templates.
    template_keys: ClassVar[tuple[str, ...]] = ()
    # The keys that say whether and how long it runs. An edit to one does not repeat finished work.
    scheduling_keys: ClassVar[set[str]] = {
        *("needs", "when", "for_each", "max_failures", "until", "max_rounds", "timeout", "retries", "cache")
    }
    # Commands and functions may have side effects, so they must ask for the cache.
    cached_by_default: ClassVar[bool] = False
    # Without one, a task also takes no concurrency slot, and `execute` gets the Unit and returns its Result.
    needs_workspace: ClassVar[bool] = True

    description: str = ""
    needs: Names = ()
    when: Expression | None = None
    for_each: Expression | Dataset | list[Any] | None = None
    max_failures: Annotated[str, AfterValidator(_tolerance)] = "0"
    until: Expression | None = None
    max_rounds: int = Field(MAX_ROUNDS, ge=1, le=ROUNDS)
    timeout: Duration = 1800
    retries: NonNegativeInt = 0
    outputs: Annotated[tuple[WorkspacePath, ...], BeforeValidator(as_list)] = ()
    checks: NamedChecks = {}
    scores: NamedChecks = {}
    cache: bool | None = None

    @model_validator(mode="after")
    def _check_fan_out(self) -> Self:
        if isinstance(self.for_each, str) and _NO_LIST.fullmatch(self.for_each):
            raise ValueError("for_each takes a list, an expression that gives one, {file: PATH} or {glob: PATTERN}.")
        if self.max_failures != "0" and self.for_each is None:
            raise ValueError("`max_failures` goes with `for_each`.")
        if self.max_rounds != MAX_ROUNDS and self.until is None:
            raise ValueError("`max_rounds` goes with `until`.")
        for name in (name for name, check in self.checks.items() if check.is_pairwise):
            raise ValueError(f"checks.{name} compares two arms, so it cannot gate a task. Move it to `scores`.")
        return self

    @property
    def inner(self) -> Any:
        """The `Pipeline` that it runs, if any."""
        return None

    @property
    def has_parts(self) -> bool:
        """Whether its result is made of other results: those of its rounds, or of its pipeline's tasks."""
        return self.until is not None or self.inner is not None

    @property
    def with_inner_tasks(self) -> list[Task]:
        return [
            self,
            *(each for task in (self.inner.tasks.values() if self.inner else ()) for each in task.with_inner_tasks),
        ]

    @property
    def all_scores(self) -> dict[str, Check]:
        """Its scores, and those of the tasks inside it, which count as its own."""
        return {name: check for task in self.with_inner_tasks for name, check in task.scores.items()}

    @property
    def pairwise_scores(self) -> list[str]:
        return [name for name, check in self.all_scores.items() if check.is_pairwise]

    @property
    def calls_model(self) -> bool:
        return any(task.uses.agent or task.uses.team for task in self.with_inner_tasks)

    @property
    def parts(self) -> dict[str, TaskOrCheck]:
        """The task, its checks and its scores, each by the start of its keys."""
        groups = {"checks": self.checks, "scores": self.scores}
        return {"": self} | {f"{group}.{name}.": each for group in groups for name, each in groups[group].items()}

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind, None) is not None)

    @property
    def cacheable(self) -> bool:
        return self.cached_by_default if self.cache is None else self.cache

    @property
    def all_uses(self) -> list[Uses]:
        """What the task, its checks and its scores need."""
        return [each.uses for each in self.parts.values()]

    def failures_allowed(self, items: int) -> int:
        if self.max_failures.endswith("%"):
            return int(items * float(self.max_failures[:-1]) / 100)
        return int(self.max_failures)

    # A kind overrides the methods below. The engine's types are `Any` here, because this layer lies below it.

    def with_files_read(self, read: Callable[[str], str]) -> Self:
        """Return the task with the text of the project's files in place of their paths."""
        return self

    async def fingerprint(self, unit: Any) -> list[Any]:
        """Return whatever decides this Unit's result beside the task's definition, its item and its files."""
        return []

    def time_limit(self, unit: Any) -> float:
        return self.timeout

    def has_new_input(self, folder: Any, unit_id: str) -> bool:
        """Whether a resume must go on with a unit that has succeeded."""
        return False

    async def preview(self, attempt: Any) -> Any:
        """Return the `tasks.sessions.Opening` of its first model call, for `plan`. It must change and cost nothing."""
        return None

    async def execute(self, attempt: Any) -> Any:
        """Do the work of an `engine.unit.Attempt`, and return an `Answer`. Raise TaskError to fail the attempt."""
        raise NotImplementedError

    async def inputs(self, unit: Any) -> dict[str, Any]:
        """For a kind with an `inner` pipeline: return the inputs that a Unit gives it."""
        raise NotImplementedError

    async def run_inner(self, unit: Any, run_attempt: Any, ended: Any) -> Any:
        """Run a Unit's copy of the `inner` pipeline, or if it has `ended` score it. Returns its `RunContext`."""
        raise NotImplementedError


AnyTask = Annotated[Task, BeforeValidator(partial(_parse, "tasks", KINDS, "task")), PlainSerializer(Spec.plain)]
