"""A pipeline as its author writes it."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from runner.limits import TASKS
from runner.spec.agent import Seat
from runner.spec.attachment import Attachment
from runner.spec.base import Duration, Names, Spec, as_list

KINDS = ("prompt", "prompt_file", "run", "call", "approve", "team")
AGENT_KEYS = {*Seat.model_fields, "schema_", "revisions", "max_steps", "context", "session"}
# The keys that only some kinds take.
OWN_KEYS = {
    "prompt": AGENT_KEYS,
    "run": {"sandbox"},
    "call": {"with_"},
    "approve": set(),
    "team": {"goal", "revisions"},
}
SCHEDULING_KEYS = (
    "description",
    "needs",
    "when",
    "for_each",
    "max_failures",
    "timeout",
    "retries",
    "max_steps",
    "cache",
)
CHECK_FORMS = ("contains", "regex", "expr", "run", "call", "skill_loaded", "judge")
# A number or a file's name, written where an expression belongs.
_NO_LIST = re.compile(r"[\d.]+|(?!inputs\.|tasks\.)[\w./-]+\.(csv|tsv|jsonl?)")


def _name(name: str) -> str:
    if not re.fullmatch(r"\w+(-\w+)*", name) or len(name.encode()) > 120:
        raise ValueError(f"'{name}' cannot be a name. Use up to 40 letters, digits, '_' and '-'.")
    return name


def inside_workspace(path: str) -> str:
    clean = PurePosixPath(path)
    if clean.is_absolute() or ".." in clean.parts or not path or "\0" in path:
        raise ValueError(f"'{path}' must be a relative path inside the workspace.")
    if any("**" in part and part != "**" for part in clean.parts):
        raise ValueError(f"in '{path}', ** must be a whole folder name, as in **/*.md.")
    return str(clean)


def _argv(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("write a list, one element per argument: [python, test.py]. For a shell: [sh, -c, '...'].")
    # `[true]` is the command of that name.
    return (
        [str(part).lower() if isinstance(part, bool) else part for part in value] if isinstance(value, list) else value
    )


def _function(target: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", target):
        raise ValueError("write it as module:function, such as scripts.stats:summarise.")
    return target


def _expression(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    wrapped = re.fullmatch(r"\s*\{\{((?:(?!\}\}).)*)\}\}\s*", value, re.DOTALL) if isinstance(value, str) else None
    return wrapped[1].strip() if wrapped else value


Name = Annotated[str, AfterValidator(_name)]
WorkspacePath = Annotated[str, AfterValidator(inside_workspace)]
Argv = Annotated[tuple[str, ...], BeforeValidator(_argv), Field(min_length=1)]
Function = Annotated[str, AfterValidator(_function)]
Expression = Annotated[str, BeforeValidator(_expression)]


class Check(Spec):
    """A test of a task's work: a gate under `checks`, a measure under `scores`."""

    file: WorkspacePath | None = None
    contains: str | None = None
    regex: str | None = None
    expr: Expression | None = None
    run: Argv | None = None
    call: Function | None = None
    with_: dict[str, Any] = Field({}, alias="with")
    skill_loaded: str | None = None
    judge: str | None = None
    agent: str = "judge"

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = [form for form in CHECK_FORMS if getattr(self, form) is not None]
        if len(forms) > 1 or not (forms or self.file):
            raise ValueError(f"give exactly one of {', '.join(CHECK_FORMS)}, or `file` alone.")
        if self.file and self.form in ("run", "call", "skill_loaded"):
            raise ValueError(f"`file` does not go with `{self.form}`.")
        if (self.with_ and not self.call) or (self.agent != "judge" and not self.judge):
            raise ValueError("`with` goes with `call`, and `agent` with `judge`.")
        if self.regex is not None and "{{" not in self.regex:
            try:
                re.compile(self.regex)
            except re.error as error:
                raise ValueError(f"the regex is not valid: {error}.") from error
        return self

    @property
    def form(self) -> str:
        return next((form for form in CHECK_FORMS if getattr(self, form) is not None), "file")


class ItemFile(Spec):
    file: str


def _attachments(value: Any) -> Any:
    entries = [value] if isinstance(value, str | dict) else value
    return (
        [{"file": each} if isinstance(each, str) else each for each in entries] if isinstance(entries, list) else value
    )


def _tolerance(value: str) -> str:
    if not re.fullmatch(r"\d+|\d+(\.\d+)?%", value):
        raise ValueError("write a number of items, or a share such as 10%.")
    return value


class Task(Seat):
    description: str = ""
    prompt: str | None = Field(None, pattern=r"\S")
    prompt_file: str | None = None
    run: Argv | None = None
    call: Function | None = None
    with_: dict[str, Any] = Field({}, alias="with")
    approve: str | None = None
    team: str | None = None
    goal: str | None = Field(None, pattern=r"\S")

    needs: Names = ()
    when: Expression | None = None
    for_each: Expression | ItemFile | list[Any] | None = None
    max_failures: Annotated[str, AfterValidator(_tolerance)] = "0"
    timeout: Duration = 1800
    retries: NonNegativeInt = 0
    outputs: Annotated[tuple[WorkspacePath, ...], BeforeValidator(as_list)] = ()
    checks: dict[Name, Check] = {}
    scores: dict[Name, Check] = {}
    cache: bool | None = None

    schema_: dict[str, Any] | None = Field(None, alias="schema")
    revisions: NonNegativeInt = 0
    max_steps: PositiveInt = 100
    context: Annotated[tuple[Attachment, ...], BeforeValidator(_attachments)] = ()
    session: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = [kind for kind in KINDS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(f"a task has exactly one of {', '.join(KINDS)}; this has {' and '.join(kinds) or 'none'}.")
        foreign = set().union(*OWN_KEYS.values()) - OWN_KEYS[self.kind]
        if self.kind == "approve":
            foreign |= {"for_each", "outputs", "checks", "scores", "cache", "retries"}
        for key in sorted(foreign & self.model_fields_set):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`{key.rstrip('_')}` does not apply to a `{self.kind}` task. Remove it.")
        if self.team is not None and (self.goal is None or self.cache):
            raise ValueError("a `team` task needs a `goal`, and is never cached.")
        if isinstance(self.for_each, str) and _NO_LIST.fullmatch(self.for_each):
            raise ValueError("for_each takes a list, an expression that gives one, or {file: PATH}.")
        if self.max_failures != "0" and self.for_each is None:
            raise ValueError("`max_failures` goes with `for_each`.")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None).removesuffix("_file")

    @property
    def cacheable(self) -> bool:
        """Commands and functions may have side effects, so they must ask for it."""
        return self.kind == "prompt" if self.cache is None else self.cache

    @property
    def all_checks(self) -> list[Check]:
        return [*self.checks.values(), *self.scores.values()]

    @property
    def functions(self) -> list[str]:
        return [target for target in (self.call, *(check.call for check in self.all_checks)) if target]

    def deciding(self) -> dict[str, Any]:
        """The keys that can change a result. The agent counts by what it is, not by its names."""
        return self.plain(exclude={*Seat.model_fields, *SCHEDULING_KEYS})

    def failures_allowed(self, items: int) -> int:
        if self.max_failures.endswith("%"):
            return int(items * float(self.max_failures[:-1]) / 100)
        return int(self.max_failures)


class SharedWorkspace(Spec):
    git: str | None = None
    path: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.git is None) == (self.path is None):
            raise ValueError("give either `git` or `path`.")
        return self


def _some_tasks(tasks: Any) -> Any:
    if isinstance(tasks, dict) and not 0 < len(tasks) <= TASKS:
        raise ValueError(
            f"a pipeline has 1 to {TASKS:,} tasks, and this has {len(tasks):,}. For many items use for_each."
        )
    return tasks


class Pipeline(Spec):
    description: str = ""
    inputs: dict[Name, Any] = {}
    files: dict[WorkspacePath, str] = {}
    workspace: SharedWorkspace | None = None
    tasks: Annotated[dict[Name, Task], BeforeValidator(_some_tasks)]
