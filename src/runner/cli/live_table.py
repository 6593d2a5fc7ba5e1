"""Progress as a table that updates in place."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from runner.cli.arm_progress import SweepProgress
from runner.cli.format import format_context, printable, usage_cells
from runner.cli.progress import PlainProgress
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.records import RunRecord, Status, TaskRecord, Usage, task_of

STYLES = {"running": "cyan", "succeeded": "green", "failed": "red", "waiting": "yellow", "interrupted": "yellow"}
# When not all rows fit, these come first.
STATUS_PRIORITY = ["running", "failed", "waiting", "interrupted", "pending", "succeeded", "skipped"]
REFRESH_SECONDS = 0.2


class Row(NamedTuple):
    name: str
    status: Status
    cells: list[str]
    # The rows under it: a team's members, or the tasks of a called pipeline.
    inside: list[list[str]]


class LiveTable(PlainProgress):
    """A row per task, or per arm in a sweep."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self._runs: dict[str, RunRecord] = {}
        self._jobs = 0
        self._sweep = SweepProgress()
        self._tools: dict[tuple[str, str | None], str] = {}
        self._items: dict[str, int] = {}
        self._items_done: dict[str, set[str]] = defaultdict(set)
        # By the path of a task inside another, or of a loop: its units that are at work, and those that are done.
        self._parts: dict[str, dict[str, bool]] = defaultdict(dict)
        self._refresh: asyncio.TimerHandle | None = None
        self._is_paused = False

    def __call__(self, folder: RunFolder, event: Event) -> None:
        super().__call__(folder, event)
        record = folder.state.record
        if record.runs is not None:
            self._jobs = event.get("jobs", self._jobs)
        else:
            ended_job = event["type"] == "finished" and record.sweep
            self._runs[folder.id] = record.model_copy(update={"tasks": {}}) if ended_job else record
        if record.runs is not None or record.sweep:
            self._sweep(folder, event)
        elif event["type"] == "tool":
            self._tools[event["task"], event.get("member")] = event["tool"]
        elif event["type"] == "items":
            self._items[event["task"]] = event["count"]
            earlier = (
                each for each in folder.state.results.values() if each.task == event["task"] and not each.is_part
            )
            self._items_done[event["task"]] = {result.unit for result in earlier if result.status == "succeeded"}
        elif event["type"] == "attempt":  # a retry, or an item that a resume does not keep
            self._items_done[event["task"]].discard(event["unit"])
            if event["unit"].count("/") > (event["task"] in self._items):
                self._parts[event["task"]][event["unit"]] = False
        elif event["type"] == "result" and not (result := folder.state.results[event["result"]["unit"]]).is_part:
            self._items_done[result.task].add(result.unit)
        elif event["type"] == "result" and not result.has_parts:
            self._parts[result.task][result.unit] = True
        if self._refresh is None:
            self._refresh = asyncio.get_running_loop().call_later(REFRESH_SECONDS, self._draw)

    def print_line(self, message: str) -> None:
        self._console.print(Text(printable(message)), soft_wrap=True)

    def print_detail(self, message: str) -> None:
        """Print nothing, since the table shows the details."""

    def _draw(self) -> None:
        self._refresh = None
        if self._runs and not self._is_paused:
            self._live.start()
            self._live.update(self._table(), refresh=True)

    def _table(self) -> Table:
        rows = list(self._arm_rows() if self._jobs else self._task_rows())
        columns = ["arm", "status", "doing", "score"] if self._jobs else ["task", "status", "doing"]
        table = Table(*columns, "tokens", "cost", box=None, header_style="dim")
        for column in table.columns:
            column.no_wrap, column.justify = True, "right" if column.header in ("tokens", "cost") else "left"
        room = max(3, self._console.height - 6)
        shown = rows if len(rows) <= room else sorted(rows, key=lambda row: STATUS_PRIORITY.index(row.status))[:room]
        rows_left = room - len(shown)
        for row in shown:
            cells = (Text(printable(cell)) for cell in row.cells)
            table.add_row(Text(printable(row.name)), Text(row.status, STYLES.get(row.status, "dim")), *cells)
            for name, *inner in row.inside[:rows_left]:
                rows_left -= 1
                table.add_row(Text(f"  {name}"), "", *(Text(printable(cell)) for cell in inner), style="dim")
        statuses = [each.status for each in (self._runs.values() if self._jobs else rows)]
        done = f"{statuses.count('succeeded')}/{self._jobs or len(rows)}"
        total = _usage_cells(Usage.sum(run.spent for run in self._runs.values()))
        table.add_row("total", done, *[""] * (len(columns) - 2), *total, style="bold")
        return table

    def _arm_rows(self) -> Iterator[Row]:
        for arm in self._sweep.arms.values():
            yield Row(arm.name, arm.status, [arm.activity, arm.scores, *_usage_cells(arm.usage)], [])

    def _task_rows(self) -> Iterator[Row]:
        for name, task in (each for run in self._runs.values() for each in run.tasks.items()):
            inside = [
                [member, f"{self._tools.get((name, member), '')} {format_context(usage)}".strip(), *_usage_cells(usage)]
                for member, usage in task.members.items()
            ]
            for path in (path for path in self._parts if task_of(path) == name):
                counted = Counter(self._parts[path].values())
                activity = f"{counted[True]} done" + f", {counted[False]} running" * bool(counted[False])
                inside.append([path.partition("/")[2] or "rounds", activity])
            yield Row(name, task.status, [self._activity(name, task), *_usage_cells(task)], inside)

    def _activity(self, name: str, task: TaskRecord) -> str:
        count = self._items.get(name)
        items = f"{min(len(self._items_done[name]), count)}/{count} " if count else ""
        return items + self._tools.get((name, None), "") if task.status == "running" else ""

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.close()
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def close(self) -> None:
        if self._refresh:
            self._refresh.cancel()
        self._draw()
        self._live.stop()


def _usage_cells(usage: Usage) -> tuple[str, str]:
    return usage_cells(usage) if usage.calls else ("", "")
