"""A run's folder, which every other view of the run is read from."""

import errno
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.redaction import MASKED, SECRET_NAME
from runner.spec.run import FORMAT, Job, RunSpec
from runner.store.files import is_locked, json_line, locked, read_lines, write_atomically
from runner.store.journal import Event, State, check_format
from runner.store.migration import migrate_events, migrate_record, migrate_spec
from runner.store.records import RunRecord, Spending, Usage
from runner.yamlfile import dump_yaml

Listener = Callable[["RunFolder", Event], None]
SAVE_EVERY_SECONDS = 2.0
TRACKING_FIELDS = ("mlflow_run_id", "mlflow_experiment_id", "mlflow_uri")
# Fields of events that name tasks, items and files. Masked, they would name nothing.
IDENTIFIERS = {
    *("type", "status", "task", "tasks", "last", "key", "unit", "units", "member", "role", "check", "fingerprint"),
    *("scorers", "default_scores", "worst_scores", "lower_is_better", "parts", "basis", MASKED),
    *("files", "left_out", "outputs", "restored", "sessions"),
}


class RunFolder:
    def __init__(self, project: ProjectDir, path: Path) -> None:
        self.project = project
        self.path = path
        self.id = path.name
        self.journal = path / "events.jsonl"
        self.artifacts = path / "artifacts"
        self.sessions = project.sessions / self.id
        # Which MLflow run this is, and what has been uploaded. Only `tracking` writes it.
        self.tracking = path / "mlflow.json"
        self.listeners: list[Listener] = []
        self._next_save = 0.0
        # The journal's size and the record when this object ended the run. A large run takes long to read back.
        self._ended: tuple[int, RunRecord] | None = None

    def create(self, **record: Any) -> None:
        self.append("created", format=FORMAT, record=record)

    def save_spec(self, job: Job) -> None:
        """Store what the run is about to do."""
        spec, config, redact = job.spec, job.config, self.project.redact
        stored = redact.mask_data({**spec.plain(), "format": FORMAT})
        write_atomically(self.path / "spec.json", json.dumps(stored, ensure_ascii=False))
        if config is not None:
            write_atomically(self.path / ".hydra/config.yaml", dump_yaml(redact.mask_data(config, permanent=True)))
            write_atomically(self.path / ".hydra/overrides.yaml", dump_yaml(list(stored.get("overrides", []))))

    def write(self, name: str, text: str) -> None:
        write_atomically(self.path / name, self.project.redact(text))

    def spec(self, *, to_run: bool = False) -> RunSpec:
        """Read the spec. With `to_run`, its masked secrets are put back, so it must not be shown."""
        return read_spec(self.path / "spec.json", self.project if to_run else None)

    def events(self, *more: Event) -> list[Event]:
        """Read the journal, as it would be with `more` at its end."""
        try:
            return migrate_events([*read_lines(self.journal), *more], self.path / "spec.json")
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"cannot read the journal of run {self.id}: {error}") from error

    def created(self) -> dict[str, Any]:
        """Return the fields that the record began with, which is far quicker than `read`. A damaged run has none."""
        with suppress(OSError, ValueError, LookupError, TypeError), self.journal.open("rb") as journal:
            return dict(json.loads(journal.readline())["record"])
        return {}

    @cached_property
    def state(self) -> State:
        return self.fold(self.events() if self.journal.exists() else [])

    def fold(self, events: list[Event]) -> State:
        state = State(self.id, str(self.path))
        for number, event in enumerate(events, 1):
            try:
                state.apply(event)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise UserError(f"the journal of run {self.id} is damaged at line {number}: {error!r:.100}") from error
        return state

    def unload(self) -> None:
        """Drop what is in memory. The next look at `state` reads the journal again."""
        self.__dict__.pop("state", None)
        self._ended = None

    def append(self, kind: str, /, **fields: Any) -> None:
        """Journal an event, then act on it. The caller has locked the run."""
        event = {"type": kind, "time": round(time.time(), 3), **fields}
        if self.project.redact.may_contain_secret(line := json_line(event)):
            line = json_line(self.project.redact.mask_data(event, IDENTIFIERS, permanent=True))
        data, state = line.encode(errors="replace"), self.state
        with open(self.journal, "ab", buffering=0) as journal:
            written, size = journal.write(data), journal.tell()
            if written != len(data):
                journal.truncate(size - written)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.journal))
        event = json.loads(data)
        state.apply(event)
        self._ended = (size, state.record) if kind == "finished" else None
        # `read` folds an open run's journal, so a sweep's many jobs need not keep run.json fresh.
        is_stale = state.record.sweep is None and time.monotonic() > self._next_save
        if kind in ("started", "grown", "continued", "finished", "abandoned") or is_stale:
            self.save()
        self.announce(event)

    def announce(self, event: Event) -> None:
        """Tell listeners, without the journal: for what matters only while it is happening."""
        for listener in self.listeners:
            listener(self, event)

    def save(self) -> None:
        began = time.monotonic()
        with locked(self.path / ".save.lock"):
            self._write_record(self.state.record)
        # A big run takes longer to write, so it is written less often.
        self._next_save = time.monotonic() + max(SAVE_EVERY_SECONDS, 50 * (time.monotonic() - began))

    def refresh(self, ended: RunRecord) -> bool:
        """Put the MLflow ids into an ended run's run.json. False if the run has been resumed meanwhile."""
        with locked(self.path / ".save.lock"):
            with suppress(OSError, ValueError, LookupError, TypeError):
                stored, tracked = from_json((self.path / "run.json").read_bytes()), self.add_tracking(ended)
                if all(stored[key] == getattr(tracked, key) for key in ("ended", *TRACKING_FIELDS)):
                    return True
            record = self.read()
            if record.ended == ended.ended:
                self._write_record(record)
            return record.ended == ended.ended

    def _write_record(self, record: RunRecord) -> None:
        write_atomically(self.path / "run.json", self.add_tracking(record).model_dump_json(indent=1))

    def read(self) -> RunRecord:
        """Return the run as it is now, for anyone who has not locked it."""
        saved = None
        with suppress(OSError):
            if self._ended and self._ended[0] == self.journal.stat().st_size:
                return self.add_tracking(self._ended[1].model_copy())
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = from_json((self.path / "run.json").read_bytes())
            check_format(stored["format"], self.path)
            is_current = stored["format"] == FORMAT
            saved = RunRecord.model_validate(stored) if is_current else migrate_record(stored, self.path / "spec.json")
            saved.dir = str(self.path)
        if saved is None or saved.is_open:
            return self.add_tracking(self._from_journal())
        if saved.format < FORMAT:  # its journal says more, if it is whole
            with suppress(UserError):
                saved = folded if (folded := self._from_journal()).ended == saved.ended else saved
        return self.add_tracking(saved)

    def _from_journal(self) -> RunRecord:
        state = RunFolder(self.project, self.path).state
        if not state.record.created:
            raise UserError(f"the journal of run {self.id} is empty or missing.")
        if state.record.is_open and not self.is_live:
            state.apply({"type": "abandoned", "time": self.journal.stat().st_mtime, **self.totals(state.record)})
        return state.record

    def totals(self, record: RunRecord, runs: list[RunRecord] | None = None) -> dict[str, Any]:
        """Add up what a sweep's runs have spent, for the event that ends it."""
        if record.runs is None:
            return {}
        runs = runs or [self.child(run_id).read() for run_id in record.runs]
        apart = {key: Usage.sum(getattr(run, key) for run in runs).model_dump() for key in ("judge", "reused")}
        if len(compared := [run.compared for run in runs if run.compared]) == sum(r.status != "skipped" for r in runs):
            apart["compared"] = Spending.of(Usage.sum(compared), sum(each.seconds for each in compared)).model_dump()
        return {"totals": Usage.sum([*runs, record.indexing]).model_dump() | apart}

    def add_tracking(self, record: RunRecord) -> RunRecord:
        with suppress(OSError, ValueError, AttributeError):  # the next upload writes it anew
            tracked = json.loads(self.tracking.read_text(encoding="utf-8"))
            record.mlflow_run_id = None if tracked.get("deleted") else tracked.get("run_id")
            record.mlflow_experiment_id = tracked.get("experiment_id")
            record.mlflow_uri = tracked.get("shown_uri")
        return record

    @property
    def parent(self) -> RunFolder | None:
        """The sweep. A job's id is its sweep's and a number."""
        sweep, _, number = self.id.rpartition(".")
        return RunFolder(self.project, self.path.with_name(sweep)) if sweep and number.isdigit() else None

    def child(self, run_id: str) -> RunFolder:
        return RunFolder(self.project, self.path.with_name(run_id))

    def runs(self) -> list[RunFolder]:
        """Return a sweep's runs, or this one."""
        ids = None if (self.path / "spec.json").exists() else self.read().runs  # a large run takes long to read
        return [self] if ids is None else [self.child(run_id) for run_id in ids]

    def records(self) -> list[RunRecord]:
        return [folder.read() for folder in self.runs()]

    @property
    def is_live(self) -> bool:
        return is_locked(self.journal) or (self.parent is not None and self.parent.is_live)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the one process that may change this run. A job is locked by locking its sweep."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.journal, timeout=0.5))
            except BlockingIOError:
                raise UserError(f"run {self.id} is in progress in another process. Wait for it, or stop it.") from None
            self.reopen()
            yield

    def reopen(self) -> None:
        """Get ready to append: a killed writer may have left half a line."""
        content = self.journal.read_bytes()
        if content and not content.endswith(b"\n"):
            os.truncate(self.journal, content.rfind(b"\n") + 1)
        self.unload()


def read_spec(path: Path, secrets_from: ProjectDir | None) -> RunSpec:
    try:
        return _spec_of(json.loads(path.read_bytes()), path, secrets_from)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"cannot read {path}: {str(error)[:200]}") from error


def _spec_of(stored: dict[str, Any], path: Path, secrets_from: ProjectDir | None) -> RunSpec:
    check_format(stored["format"], path)
    if secrets_from is None or MASKED not in stored:
        return RunSpec.model_validate({key: value for key, value in migrate_spec(stored).items() if key != MASKED})
    secrets_from.add_keys(name for name in stored[MASKED] if name and not SECRET_NAME.search(name))
    stored, lost = secrets_from.redact.restore_data(stored, keys=True)
    return RunSpec.model_validate({**migrate_spec(stored), "lost_secrets": lost})
