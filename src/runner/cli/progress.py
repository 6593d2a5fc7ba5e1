"""Progress as plain lines on stderr."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.cli.format import eprint, format_context, format_usage
from runner.comparison.arms import arm_name
from runner.store.folder import RunFolder
from runner.store.journal import Event


class PlainProgress:
    """A line per task for one run. In a sweep, a line per run, and each failure as it happens."""

    def __init__(self) -> None:
        # By job. One ends again when it gets its pairwise scores.
        self._statuses: dict[str, str] = {}

    def __call__(self, folder: RunFolder, event: Event) -> None:
        record = folder.state.record
        job = f"[{record.name} {folder.id}] " if record.sweep else ""
        if event["type"] == "started" and not job:
            what = f"sweep {folder.id} of {len(record.runs)} runs" if record.runs else f"run {folder.id}"
            self.print_line(f"{what}: {record.pipeline}" + " (scripted: no model is called)" * record.scripted)
        elif event["type"] == "task" and event["status"] == "failed":
            self.print_line(f"{job}{event['task']} failed: {event['error']}")
        elif event["type"] == "stopped":
            self.print_detail(f"{arm_name(event['arm'])} ends after {event['size']:,}: {event['reason']}")
        elif event["type"] == "notice":
            self.print_line(event["text"])
        elif event["type"] == "finished" and job and record.status not in ("skipped", self._statuses.get(folder.id)):
            self._statuses[folder.id] = record.status
            self.print_detail(f"{job}{record.status} in {record.seconds:.1f} s, {format_usage(record)}")
        elif event["type"] == "attempt" and event["unit"] in record.tasks and not job:
            self.print_detail(f"{event['unit']} started")
        elif event["type"] == "result" and event["result"]["unit"] not in record.tasks and not job:
            result = event["result"]
            note = "(cached)" if "cached" in result else result.get("error") or ""
            if result["status"] != "interrupted":
                self.print_detail(f"{result['unit']} {result['status']} {note}")
        elif event["type"] == "task" and event["status"] != "pending" and not job:
            task = record.tasks[event["task"]]
            cached = " (cached)" if task.results and all(result.cached for result in task.results) else ""
            usage = f", {format_usage(task)}" if task.calls else ""
            details = f" in {task.seconds:.1f} s{usage}" if task.seconds else ""
            error = f": {task.error}" if task.error else ""
            self.print_detail(f"{event['task']} {task.status}{cached}{details}{error}")
            for name, member in task.members.items():
                self.print_detail(f"  {name}: {format_usage(member)}, {format_context(member)}")
        elif event["type"] == "team" and not job:
            for each in event["change"].get("board_tasks", []):
                self.print_detail(f"{event['unit']} {each['id']} {each['status']} ({each.get('owner', 'no owner')})")

    def print_line(self, message: str) -> None:
        eprint(message.rstrip())

    def print_detail(self, message: str) -> None:
        self.print_line(message)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop drawing while the user is asked a question."""
        yield

    def close(self) -> None:
        """End the display."""
