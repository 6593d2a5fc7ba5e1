"""Folds a run's events into its record."""

from collections import Counter, defaultdict
from typing import Any

from runner.errors import UserError
from runner.spec.run import FORMAT
from runner.store.measures import measure, measure_task, working_seconds
from runner.store.records import (
    Checkpoint,
    MemberRecord,
    Result,
    RunRecord,
    Spending,
    TaskRecord,
    Usage,
    Verdict,
    pending_verdict,
    task_of,
    with_parts,
)
from runner.store.team_board import Board, Change

Event = dict[str, Any]
# Events that may come long after the last one, when no work was going on.
UNTIMED = ("started", "decided", "upgraded", "abandoned", "resumed", "continued")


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
        # By unit id, until its work has succeeded or its agent has failed.
        self.checkpoints: dict[str, Checkpoint] = {}
        # For a sweep, by the hash of its design: the arms that have ended early, with their sizes and reasons.
        self.stops: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
        # How the run that this one took its results from had ended, as `ending` describes it.
        self.source_ending: Event = {}
        # Whether the latest resume gives the items that the agent failed another try.
        self.retries_items = False
        self._last_time = 0.0
        self._failed_tries: dict[str, Spending | None] = {}
        # By unit id. A team goes on from where it was, so all of its calls count until it starts afresh.
        self._team_usage: dict[str, Usage] = defaultdict(Usage)
        # By task, until it ends: the units that have had news since the start, and how many items it has.
        self._under_way: dict[str, dict[str, None]] = defaultdict(dict)
        self._item_counts: dict[str, int] = {}

    def apply(self, event: Event) -> None:
        record = self.record
        if record.status == "running" and event["type"] not in UNTIMED:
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
        record.tasks = {name: _pending(each, record.tasks.get(name)) for name, each in event.get("tasks", {}).items()}
        record.lower_is_better, record.worst_scores = event.get("lower_is_better", []), {}
        record.scores, record.compared = {}, None
        self._under_way.clear()
        self._item_counts.clear()

    def _on_inherited(self, event: Event) -> None:
        """Take over another run's results."""
        self.results = {result.unit: result for result in map(Result.model_validate, event["results"])}
        self.attempts.update({result.unit: result.attempt for result in self.results.values()})
        self.source_ending, self.record.spent_before = event["ending"], Usage.model_validate(event["spent"])
        for unit in self.boards.keys() & self.results.keys():
            self._team_usage[unit].add(self.results[unit].spending)

    def _on_resumed(self, event: Event) -> None:
        self.retries_items = event["retries_items"]

    def _on_continued(self, event: Event) -> None:
        self.record.continued_in = event["run"]

    def _on_items(self, event: Event) -> None:
        self._item_counts[event["task"]] = event["count"]

    def _on_grown(self, event: Event) -> None:
        """Add the runs of a study's next round."""
        self.record.runs = [*(self.record.runs or []), *event["runs"]]

    def _on_stopped(self, event: Event) -> None:
        self.stops[event["basis"]][event["number"]] = event["size"], event["reason"]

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
            if event["unit"] in self.boards:
                self._team_usage[event["unit"]].add(usage)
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
        self._set_score(event["unit"], event["check"], event["verdict"] and Verdict.model_validate(event["verdict"]))

    def _on_rescoring(self, event: Event) -> None:
        """Make scores pending for a new scorer, or with none remove them."""
        for unit, scorers in event["scorers"].items():
            for name, scorer in scorers.items():
                self._set_score(unit, name, scorer and pending_verdict(scorer))

    def _set_score(self, unit: str, name: str, verdict: Verdict | None) -> None:
        result = self.results[unit]
        scores, replaced = dict(result.scores), result.scores[name].sessions if name in result.scores else {}
        sessions = {role: log for role, log in result.sessions.items() if role not in replaced}
        if verdict is None:
            del scores[name]
        else:
            scores[name] = verdict
            sessions |= verdict.sessions
        self.results[unit] = result.model_copy(update={"scores": scores, "sessions": sessions})
        self._note(result)

    def _on_team(self, event: Event) -> None:
        board, change = self.boards.setdefault(event["unit"], Board()), Change.model_validate(event["change"])
        if change.roster and board.roster and change.roster.basis != board.roster.basis:
            self._team_usage.pop(event["unit"], None)
        board.apply(event["time"], change)

    def _on_result(self, event: Event) -> None:
        result = Result.model_validate(event["result"])
        before = self.results.pop(result.unit, None)
        total = result.with_earlier_tries if result.has_parts else self._with_earlier_tries(result, before)
        self.results[result.unit] = result.model_copy(update={"with_earlier_tries": total})
        if result.status != "interrupted" and not result.is_inconclusive:
            self.checkpoints.pop(result.unit, None)
        self._note(result)

    def _note(self, result: Result) -> None:
        self._under_way[task_of(result.unit)].update({} if result.is_part else {result.unit: None})

    def _on_checkpoint(self, event: Event) -> None:
        """Its files are those that have changed since the last one. `restored` are back as they began."""
        checkpoint = Checkpoint.model_validate(event["checkpoint"])
        work, before = checkpoint.work, self.checkpoints.get(checkpoint.work.unit)
        files = before.work.files if before else {}
        files.update(work.files)
        for name in event.get("restored", ()):
            del files[name]
        checkpoint.work = work.model_copy(update={"files": files})
        self.checkpoints[work.unit] = checkpoint

    def _with_earlier_tries(self, result: Result, before: Result | None) -> Spending | None:
        """Add the agent's own failed tries at the same work, but not what a stop, an outage or an edit undid."""
        is_team, earlier = result.unit in self.boards, self._failed_tries.get(result.unit)
        if result.cached or not before or before.fingerprint != result.fingerprint:
            earlier = None
        elif before.is_agents_failure or is_team:
            earlier = before.spending
        self._failed_tries[result.unit] = earlier
        if not earlier and not is_team:
            return None
        usage = self._team_usage[result.unit] if is_team else Usage.sum([result.usage, earlier or Usage()])
        return Spending.of(usage, result.seconds + (earlier.seconds if earlier else 0))

    def _on_item(self, event: Event) -> None:
        """Amend a result: its item has changed in fields that the work does not read, or its files were pruned."""
        self.results[event["result"]["unit"]] = Result.model_validate(event["result"])

    def _on_dropped(self, event: Event) -> None:
        for unit in event["units"]:
            del self.results[unit]

    def _on_task(self, event: Event) -> None:
        self._under_way.pop(event["task"], None)
        self.end_task(self.record, event)

    def end_task(self, record: RunRecord, event: Event) -> None:
        """Apply a task's ending to the run's record, or to that of a pipeline inside it."""
        task = record.tasks[event["task"]]
        task.status, task.error, task.failure = event["status"], event.get("error"), event.get("failure")
        task.not_started, task.default_scores = event.get("not_started", 0), event.get("default_scores", {})
        task.planned = event.get("planned", 0)
        task.results = [self.results[unit] for unit in event.get("units", [])]
        task.parts = [each for result in task.results for each in list(with_parts([result], self.results))[1:]]
        measure_task(record, task, {})
        task.seconds = working_seconds([*task.results, *task.parts]) or task.seconds
        if "units" in event:
            task.gather()

    def _on_decided(self, event: Event) -> None:
        self.decisions[event["unit"]] = event

    def _on_finished(self, event: Event) -> None:
        record = self.record
        record.status, record.error, record.ended = event["status"], event.get("error"), event["time"]
        for name, units in list(self._under_way.items()):  # a kill has left these tasks without an end
            left = max(0, self._item_counts.get(name, 0) - len(units))
            self._on_task({"task": name, "status": "interrupted", "units": list(units), "not_started": left})
        for task in record.tasks.values():
            if task.status == "running":
                task.status = "interrupted"
        record.worst_scores = event.get("worst_scores", {})
        measure(record)
        last = [record.tasks[name] for name in record.last_tasks]
        record.result = "\n\n".join(task.text for task in last if task.status == "succeeded" and task.text)
        if "totals" in event:  # a sweep's are those of its runs
            self.record = RunRecord.model_validate({**record.model_dump(), **event["totals"]})

    def _on_abandoned(self, event: Event) -> None:
        self._on_finished({**event, "status": "interrupted", "error": "its process was killed"})


def _pending(outline: dict[str, Any], before: TaskRecord | None) -> TaskRecord:
    """Set a task up for a start or a resume. What it has spent stays."""
    task = TaskRecord(**outline, members=before.members if before else {})
    task.add(before or Usage())
    return task


def ending(record: RunRecord) -> Event:
    """Describe how a run and its tasks ended, so that scoring it again can end the same way."""
    keys = {"status", "error", "failure", "not_started", "planned"}
    tasks = {
        name: task.model_dump(include=keys) | {"units": [result.unit for result in task.results]}
        for name, task in record.tasks.items()
    }
    return {"status": record.status, "error": record.error, "tasks": tasks}
