"""What is known about a run: the contents of run.json."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from runner.errors import Failure
from runner.redaction import MASKED, Redactor
from runner.spec.base import Manifest, digest
from runner.spec.run import FORMAT

Status = Literal["pending", "running", "succeeded", "failed", "skipped", "waiting", "interrupted"]
WORST_FIRST: tuple[Status, ...] = ("interrupted", "failed", "waiting", "succeeded", "skipped")
BUCKETS = ("input", "cache_read", "cache_write", "output")
MAIN_ROLE = "agent"
PASSED_ON = {"item", "text", "data"}


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Tokens(Record):
    """The buckets do not overlap."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @classmethod
    def reported(cls, usage: dict[str, int]) -> Tokens:
        """Read the harness's own form."""
        names = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
        return cls(**{bucket: usage.get(name, 0) for bucket, name in zip(BUCKETS, names, strict=True)})

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output


def estimated_tokens(size: int) -> int:
    """Estimate the tokens in this many bytes. English has about four to a token, and so has Chinese."""
    return -(-size // 4)


class Usage(Record):
    tokens: Tokens = Field(default_factory=Tokens)
    # What was billed, and the same at full price whatever the hour. Null when a price is unknown.
    cost_usd: float | None = 0.0
    list_usd: float | None = 0.0
    calls: int = 0
    # Whether some of it was worked out from the size of a call, because the server did not report it.
    estimated: bool = False

    def add(self, other: Usage) -> None:
        self.tokens = Tokens(**{name: getattr(self.tokens, name) + getattr(other.tokens, name) for name in BUCKETS})
        self.cost_usd = _total([self.cost_usd, other.cost_usd])
        self.list_usd = _total([self.list_usd, other.list_usd])
        self.calls += other.calls
        self.estimated |= other.estimated

    def scaled(self, factor: float) -> Usage:
        if factor == 1:
            return self
        tokens = Tokens(**{name: round(getattr(self.tokens, name) * factor) for name in BUCKETS})
        costs = {name: (cost := getattr(self, name)) and round(cost * factor, 12) for name in ("cost_usd", "list_usd")}
        return Usage(tokens=tokens, **costs, calls=round(self.calls * factor), estimated=self.estimated)

    @staticmethod
    def sum(usages: Iterable[Usage]) -> Usage:
        parts = list(usages)
        return Usage(
            tokens=Tokens(**{name: sum(getattr(each.tokens, name) for each in parts) for name in BUCKETS}),
            cost_usd=_total([each.cost_usd for each in parts]),
            list_usd=_total([each.list_usd for each in parts]),
            calls=sum(each.calls for each in parts),
            estimated=any(each.estimated for each in parts),
        )


USAGE_FIELDS = tuple(Usage.model_fields)


def _total(costs: list[float | None]) -> float | None:
    return None if None in costs else round(sum(cost or 0.0 for cost in costs), 12)


class Spending(Usage):
    """What a comparison counts: the work behind a result wherever it was done, and not what was undone."""

    seconds: float = 0

    @classmethod
    def of(cls, usage: Usage, seconds: float) -> Spending:
        return cls(**{name: getattr(usage, name) for name in USAGE_FIELDS}, seconds=round(seconds, 3))


class Verdict(Record):
    """What a check or score found. With no `score` it could not be carried out."""

    score: float | None
    passed: bool
    reason: str = ""
    # Why it has no score.
    failure: Failure | Literal["stopped"] | None = None
    # For a score: the hash of its definition and code, and its judge's logs by role.
    scorer: str = ""
    sessions: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, passed: bool, otherwise: str) -> Verdict:
        """Make a verdict of 1 or 0, with the reason for a 0."""
        return cls(score=float(passed), passed=passed, reason="" if passed else otherwise)


def pending_verdict(scorer: str) -> Verdict:
    return Verdict(score=None, passed=False, reason="it was stopped", failure="stopped", scorer=scorer)


class Origin(Record):
    """The run that did the work which this one reuses."""

    run: str
    usage: Usage
    seconds: float


class Result(Record):
    """The outcome of one attempt at a task, or at one item of it. Only its scores are added later."""

    model_config = ConfigDict(frozen=True)

    # The unit's id.
    unit: str
    # For a task inside another, its path, such as `each/draft`.
    task: str
    # The item of a fan-out, and its name.
    item: Any = None
    key: str | None = None
    # Set for one round of a loop.
    round: int | None = None
    attempt: int = 0
    status: Status
    text: str = ""
    data: Any = None
    error: str | None = None
    failure: Failure | None = None
    # The secret behind each mask in `item`, `text` and `data`, so that later tasks get them as they were.
    redacted: list[str | None] = Field(default_factory=list)
    # The hash of all that decided this result.
    fingerprint: str = ""
    prompt: str = ""
    # What it changed in its workspace; null for a path that it removed.
    files: dict[str, str | None] = Field(default_factory=dict)
    # Whether only a score could still read those, and the files that were then too large to store or have been pruned.
    is_scratch: bool = False
    left_out: list[str] = Field(default_factory=list)
    outputs: Manifest = Field(default_factory=dict)
    checks: dict[str, Verdict] = Field(default_factory=dict)
    scores: dict[str, Verdict] = Field(default_factory=dict)
    skills_loaded: list[str] = Field(default_factory=list)
    # The places in knowledge bases that the agent was shown.
    sources: list[str] = Field(default_factory=list)
    # Role -> session log, from the project's root.
    sessions: dict[str, str] = Field(default_factory=dict)
    usage: Usage = Field(default_factory=Usage)
    started: float = 0
    seconds: float = 0
    cached: Origin | None = None
    # With the agent's own failed tries before it, or with all that its team or its parts have done.
    with_earlier_tries: Spending | None = None
    # The units that it is made of: its rounds, or those of its pipeline. And how that pipeline's tasks ended.
    parts: list[str] = Field(default_factory=list)
    inner: dict[str, dict[str, Any]] | None = None

    @property
    def has_parts(self) -> bool:
        return bool(self.parts) or self.inner is not None

    @property
    def is_part(self) -> bool:
        return self.round is not None or "/" in self.task

    def has_score(self, name: str) -> bool:
        """Whether a score applies. It does not to work that a condition has skipped."""
        if self.status == "skipped":
            return bool(self.error)
        return not (self.has_parts and self.status == "succeeded") or name in self.scores

    @property
    def spending(self) -> Spending:
        return self.with_earlier_tries or Spending.of((self.cached or self).usage, (self.cached or self).seconds)

    @property
    def work_logs(self) -> dict[str, str]:
        return {role: log for role, log in self.sessions.items() if not is_judge(role)}

    @property
    def work_hash(self) -> str:
        """A hash of this very answer, which its scores are keyed by."""
        return digest([self.fingerprint, self.status, self.text, self.data, self.files, self.sessions.get(MAIN_ROLE)])

    def reused_from(self, run_id: str) -> Result:
        """Return the result as another run holds it, which has paid nothing for it."""
        spent = self.spending
        origin = Origin(run=self.cached.run if self.cached else run_id, usage=Usage.sum([spent]), seconds=spent.seconds)
        return self.model_copy(update={"cached": origin, "usage": Usage(), "seconds": 0, "with_earlier_tries": None})

    def without_scores(self, names: Iterable[str]) -> Result:
        gone = {name: self.scores[name] for name in names if name in self.scores}
        judges = {role for verdict in gone.values() for role in verdict.sessions}
        scores = {name: verdict for name, verdict in self.scores.items() if name not in gone}
        sessions = {role: log for role, log in self.sessions.items() if role not in judges}
        return self.model_copy(update={"scores": scores, "sessions": sessions})

    @property
    def is_agents_failure(self) -> bool:
        return self.failure == "agent"

    @property
    def has_passed(self) -> bool:
        """Whether it has succeeded, and passed every score. Work that a condition has skipped does not fall short."""
        if self.status == "skipped":
            return not self.error
        return self.status == "succeeded" and all(v.passed and v.score is not None for v in self.scores.values())

    @property
    def unscored(self) -> list[str]:
        return [name for name, verdict in self.scores.items() if verdict.score is None]

    @property
    def is_inconclusive(self) -> bool:
        """Whether it failed in a way that says nothing about the work, and that a resume may get past."""
        return self.failure in ("outage", "account")

    def unmasked(self, redact: Redactor) -> Result:
        if not self.redacted:
            return self
        own = redact.restore_data({**self.model_dump(include=PASSED_ON), MASKED: self.redacted})[0]
        return self.model_copy(update={**own, MASKED: []})

    def with_item(self, item: Any, redact: Redactor) -> Result:
        return self.unmasked(redact).model_copy(update={"item": item}).masked(redact)

    def masked(self, redact: Redactor) -> Result:
        own = self.unmasked(redact)
        return own.model_copy(update=redact.mask_data(own.model_dump(include=PASSED_ON)))

    @property
    def contents(self) -> Manifest:
        """The stored files that this result depends on."""
        return {**{name: entry for name, entry in self.files.items() if entry}, **self.outputs}

    @property
    def lasting_contents(self) -> Manifest:
        """Those that it cannot do without."""
        return self.outputs if self.is_scratch else self.contents


class Checkpoint(Record):
    """An agent's work up to a finished step, for another attempt to go on from."""

    # With the reply, if the agent has given one and it is still to be checked.
    work: Result
    has_answered: bool = False
    # The hash of the files that it started with, in a shared workspace.
    basis: str = ""
    # Its log's events: the first that it has not inherited, and how many belong to finished steps.
    first_event: int = 0
    events: int
    revisions: int = 0


def with_parts(results: Iterable[Result], by_unit: Mapping[str, Result]) -> Iterator[Result]:
    """Yield each result, and then its parts at any depth."""
    for result in results:
        yield result
        if result.parts:
            yield from with_parts((by_unit[unit] for unit in result.parts if unit in by_unit), by_unit)


def unit_id(*steps: str | None) -> str:
    """Join the path to a unit of work: a task, its item's key, and so on for each level of work inside it."""
    return "/".join(step for step in steps if step is not None)


def task_of(unit: str) -> str:
    """Return the run's own task that a unit belongs to, however deep it lies."""
    return unit.partition("/")[0]


def judge_role(name: str, *more: object) -> str:
    """Name a judge's session after its score or check. `more` tells several sessions of one apart."""
    return ".".join(["judge", name, *map(str, more)])


def owner_of(role: str) -> str:
    """Return the role that a subagent works for, or else the role itself."""
    return re.sub(r"(^|-)sub\d+$", "", role) or MAIN_ROLE


def is_judge(role: str) -> bool:
    return bool(re.fullmatch(r"judge(\d+|\..+)", owner_of(role)))


class MemberRecord(Usage):
    """What one member of a team has used, with its subagents."""

    # The most tokens in one model call, and the share of input that the provider had cached.
    peak_context: int = 0
    cache_hit_rate: float = 0

    def add_call(self, usage: Usage) -> None:
        self.add(usage)
        self.peak_context = max(self.peak_context, usage.tokens.total)
        self.cache_hit_rate = round(self.tokens.cache_read / max(1, self.tokens.total - self.tokens.output), 4)


class TaskRecord(Usage):
    status: Status = "pending"
    text: str = ""
    data: Any = None
    error: str | None = None
    failure: Failure | None = None
    # Items that were never begun.
    not_started: int = 0
    # In a sweep that may stop early: all its items, of which its results are the first in that sweep's order.
    planned: int = 0
    seconds: float = 0
    # As in the run's record.
    scores: dict[str, float | None] = {}
    compared: Spending | None = None
    # From the pipeline.
    needs: list[str] = []
    score_names: list[str] = []
    has_items: bool = False
    # The pairwise scores of a task that has no result.
    default_scores: dict[str, float | None] = {}
    # One result, or for a fan-out one per item in input order.
    results: list[Result] = []
    # The results that those are made of: rounds, and the tasks of a called pipeline, at any depth.
    parts: list[Result] = []
    members: dict[str, MemberRecord] = {}

    @property
    def is_agents_failure(self) -> bool:
        return self.failure == "agent"

    @property
    def is_done(self) -> bool:
        """Whether it has succeeded, or was skipped by a condition."""
        return self.status in ("succeeded", "skipped") and not self.error

    def gather(self) -> None:
        """Take its text and data from its results."""
        if [result.key for result in self.results] == [None]:
            self.text, self.data = self.results[0].text, self.results[0].data
        else:
            self.text = "\n\n".join(result.text for result in self.results if result.status == "succeeded")
            self.data = [result.data for result in self.results]


class RunRecord(Usage):
    """A run, or a sweep, which has `runs` in place of tasks."""

    format: int = FORMAT
    id: str
    dir: str
    name: str = ""
    pipeline: str = ""
    status: Status = "pending"
    error: str | None = None
    scripted: bool = False
    # The named project and the persistent session that it belongs to.
    project: str | None = None
    session: str | None = None
    sweep: str | None = None
    runs: list[str] | None = None
    arm: dict[str, str] = {}
    repeat: int = 0
    created: float = 0
    ended: float | None = None
    # Time spent running, over all resumes.
    seconds: float = 0
    # The part of it that was lost to waiting behind other runs.
    queued_seconds: float = 0
    # The part of the totals above that went into indexing knowledge bases, which later runs reuse.
    indexing: Usage = Field(default_factory=Usage)
    # Files that hold a secret, and so stay out of MLflow: the name there -> the secret's name.
    withheld: dict[str, str] = {}
    # Judges' spending is not in the totals above. Neither is what cache hits first cost.
    judge: Usage = Field(default_factory=Usage)
    reused: Usage = Field(default_factory=Usage)
    # What the run that this one resumes had spent, which its budget still counts.
    spent_before: Usage = Field(default_factory=Usage)
    # The values that a comparison shows. `compared` is null if work was left undone, which would look cheap.
    scores: dict[str, float | None] = {}
    compared: Spending | None = None
    lower_is_better: list[str] = []
    # By score: what a failure counts as, where the sweep's other runs decide that.
    worst_scores: dict[str, float] = {}
    # The sweep that a resume of this unfinished one has made.
    continued_in: str | None = None
    # The text of the tasks that nothing else needs.
    result: str = ""
    tasks: dict[str, TaskRecord] = {}
    manifest: dict[str, Any] = {}
    mlflow_run_id: str | None = None
    mlflow_experiment_id: str | None = None
    mlflow_uri: str | None = None

    @property
    def spent(self) -> Usage:
        return Usage.sum([self, self.judge])

    @property
    def budget_used(self) -> Usage:
        return Usage.sum([self.spent, self.spent_before])

    @property
    def outcome(self) -> Literal["succeeded", "failed", "unfinished"]:
        """A run has failed only if its agent did. An outage, a refused account or a budget leaves it unfinished."""
        if self.status == "failed" and any(task.is_agents_failure for task in self.tasks.values()):
            return "failed"
        return "succeeded" if self.status == "succeeded" else "unfinished"

    @property
    def last_tasks(self) -> list[str]:
        needed = {need for task in self.tasks.values() for need in task.needs}
        return [name for name in self.tasks if name not in needed]

    @property
    def results(self) -> list[Result]:
        return [result for task in self.tasks.values() for result in task.results]

    @property
    def statuses(self) -> dict[str, Status]:
        """Each task's status by its path. One inside another has the worst of its units."""
        parts = sorted(self.all_results, key=lambda result: -WORST_FIRST.index(result.status))
        return {part.task: part.status for part in parts} | {name: task.status for name, task in self.tasks.items()}

    @property
    def all_results(self) -> list[Result]:
        return [result for task in self.tasks.values() for result in (*task.results, *task.parts)]

    @property
    def work(self) -> list[Result]:
        """The results that are not made of others."""
        return [result for result in self.all_results if not result.has_parts]

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(source for result in self.results for source in result.sources))

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "running")
