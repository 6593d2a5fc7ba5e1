"""Folds a run's events into its record."""

from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

from runner.errors import UserError
from runner.spec.run import FORMAT
from runner.store.records import MemberRecord, Result, RunRecord, TaskRecord, Usage, Verdict, task_of
from runner.store.team_board import Board, Change

Event = dict[str, Any]


def check_format(found: int, source: object) -> None:
    if found > FORMAT:
        raise UserError(f"{source} has format {found}, and this dsh-runner reads up to {FORMAT}. Upgrade dsh-runner.")


class State:
    """A run as its events tell it."""

    def __init__(self, run_id: str, directory: str) -> None:
        self.record = RunRecord(id=run_id, dir=directory)
        # By unit id: the last result, in the order of finishing; attempts begun, in that order; a person's answer.
        self.results: dict[str, Result] = {}
        self.attempts: Counter[str] = Counter()
        self.decisions: dict[str, Event] = {}
        self.boards: dict[str, Board] = {}
        self._last_time = 0.0

    def apply(self, event: Event) -> None:
        record = self.record
        if record.status == "running" and event["type"] not in ("started", "decided", "upgraded", "abandoned"):
            record.seconds = round(record.seconds + max(0, event["time"] - self._last_time), 3)
        self._last_time = event["time"]
        if handler := getattr(self, f"_on_{event['type']}", None):
            handler(event)

    def _on_created(self, event: Event) -> None:
        check_format(event["format"], self.record.dir)
        known = {"id": self.record.id, "dir": self.record.dir, "format": event["format"], "created": event["time"]}
        self.record = RunRecord(**known, **event["record"])

    def _on_started(self, event: Event) -> None:
        record = self.record
        record.status, record.error, record.ended, record.result = "running", None, None, ""
        record.manifest = event.get("manifest", record.manifest)
        record.tasks = {name: _pending_again(record.tasks.get(name)) for name in event.get("tasks", [])}

    def _on_grown(self, event: Event) -> None:
        """Add the runs of a study's next round."""
        self.record.runs = [*(self.record.runs or []), *event["runs"]]

    def _on_upgraded(self, event: Event) -> None:
        check_format(event["format"], self.record.dir)
        self.record.format = event["format"]

    def _on_attempt(self, event: Event) -> None:
        earlier = self.attempts.pop(event["unit"], 0)
        self.attempts[event["unit"]] = event.get("number", earlier + 1)
        self.record.tasks[task_of(event["unit"])].status = "running"

    def _on_spent(self, event: Event) -> None:
        usage = Usage.model_validate(event["usage"])
        if event["judge"]:
            self.record.judge.add(usage)
        else:
            self.record.add(usage)
            task = self.record.tasks[task_of(event["unit"])]
            task.add(usage)
            if "member" in event:
                task.members.setdefault(event["member"], MemberRecord()).add_call(usage)

    def _on_indexed(self, event: Event) -> None:
        self.record.add(usage := Usage.model_validate(event["usage"]))
        self.record.indexing.add(usage)

    def _on_queued(self, event: Event) -> None:
        self.record.queued_seconds = round(self.record.queued_seconds + event["seconds"], 3)

    def _on_withheld(self, event: Event) -> None:
        self.record.withheld = {name: s for name, s in (self.record.withheld | event["files"]).items() if s}

    def _on_scored(self, event: Event) -> None:
        """Set one score of a result, or with no verdict remove it."""
        result, name = self.results[event["unit"]], event["check"]
        scores, replaced = dict(result.scores), result.scores[name].sessions if name in result.scores else {}
        sessions = {role: log for role, log in result.sessions.items() if role not in replaced}
        if event["verdict"] is None:
            del scores[name]
        else:
            scores[name] = Verdict.model_validate(event["verdict"])
            sessions |= scores[name].sessions
        self.results[result.unit] = result.model_copy(update={"scores": scores, "sessions": sessions})

    def _on_team(self, event: Event) -> None:
        self.boards.setdefault(event["unit"], Board()).apply(event["time"], Change.model_validate(event["change"]))

    def _on_result(self, event: Event) -> None:
        result = Result.model_validate(event["result"])
        self.results.pop(result.unit, None)
        self.results[result.unit] = result

    def _on_dropped(self, event: Event) -> None:
        for unit in event["units"]:
            del self.results[unit]

    def _on_task(self, event: Event) -> None:
        task = self.record.tasks[event["task"]]
        task.status, task.error, task.failure = event["status"], event.get("error"), event.get("failure")
        task.not_started = event.get("not_started", 0)
        task.results = [self.results[unit] for unit in event.get("units", [])]
        task.scores = mean_scores(task.results)
        if ran := [result for result in task.results if result.started]:
            task.seconds = round(max(r.started + r.seconds for r in ran) - min(r.started for r in ran), 3)
        if "units" in event:
            task.gather()

    def _on_decided(self, event: Event) -> None:
        self.decisions[event["unit"]] = event

    def _on_finished(self, event: Event) -> None:
        record = self.record
        record.status, record.error, record.ended = event["status"], event.get("error"), event["time"]
        for task in record.tasks.values():
            if task.status == "running":
                task.status = "interrupted"
        results = [result for task in record.tasks.values() for result in task.results]
        record.scores = mean_scores(results)
        record.reused = Usage.sum(result.cached.usage for result in results if result.cached)
        last = [record.tasks[name] for name in event.get("last", [])]
        record.result = "\n\n".join(task.text for task in last if task.status == "succeeded" and task.text)
        if "totals" in event:  # a sweep's are those of its runs
            self.record = RunRecord.model_validate({**record.model_dump(), **event["totals"]})

    def _on_abandoned(self, event: Event) -> None:
        self._on_finished({**event, "status": "interrupted", "error": "its process was killed"})


def _pending_again(task: TaskRecord | None) -> TaskRecord:
    """Reset a task for a resume, but keep what it has spent."""
    again = TaskRecord(members=task.members if task else {})
    again.add(task or Usage())
    return again


def mean_scores(results: list[Result]) -> dict[str, float | None]:
    found: dict[str, list[float]] = defaultdict(list)
    for result in results:
        for name, verdict in result.scores.items():
            found[name] += [] if verdict.score is None else [verdict.score]
    return {name: fmean(scores) if scores else None for name, scores in found.items()}
