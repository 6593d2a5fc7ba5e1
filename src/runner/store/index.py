"""Makes and finds run folders: outputs/DATE/RUN_ID."""

import json
import math
import os
import secrets
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder


def new_folder(project: ProjectDir) -> RunFolder:
    """Create a run's folder. Its id starts with the time of day, so that names sort in the order of starting."""
    now = datetime.now()
    run_id = f"{now:%H%M%S}-{now.microsecond // 1000:03x}{secrets.token_hex(3)}"
    path = project.outputs / f"{now:%Y-%m-%d}" / run_id
    path.mkdir(parents=True)
    return RunFolder(project, path)


def new_job_folder(sweep: RunFolder, number: int) -> RunFolder:
    job = sweep.child(f"{sweep.id}.{number}")
    job.path.mkdir()
    return job


def newest_first(project: ProjectDir, prefix: str = "", *, jobs: bool = False) -> Iterator[RunFolder]:
    """List runs and sweeps, and with `jobs` also the runs inside sweeps."""
    return (RunFolder(project, Path(path)) for path in _paths(_days(project), prefix, jobs=jobs))


def matching(
    project: ProjectDir, wanted: Mapping[str, Any], span: tuple[float, float] | None = None
) -> Iterator[RunFolder]:
    """List the runs and sweeps that were created with these values, such as a `project`, in this span of time.

    Only the first line of each journal is read, since a run.json may be megabytes.
    """
    days, (start, end) = _days(project), span or (0, math.inf)
    if span:
        # Folders are named by the date on the machine, whose zone may have been any.
        first, last = (f"{datetime.fromtimestamp(each, UTC):%Y-%m-%d}" for each in (start - 86400, end + 86400))
        days = [day for day in days if first <= day.name <= last]
    for path in _paths(days):
        try:
            with open(f"{path}/events.jsonl", "rb") as journal:
                created = json.loads(journal.readline())
            fits = start <= created["time"] < end and all(created["record"].get(key) == wanted[key] for key in wanted)
        except OSError, ValueError, LookupError, TypeError, AttributeError:
            continue  # a damaged run belongs to nothing
        if fits:
            yield RunFolder(project, Path(path))


def _days(project: ProjectDir) -> list[Path]:
    return sorted(project.outputs.glob("[0-9]*-*-*/"), reverse=True)


def _paths(days: list[Path], prefix: str = "", *, jobs: bool = False) -> Iterator[str]:
    """List run folders as text. Over thousands of runs, Path objects cost more than reading the files."""
    for day in days:
        for name in sorted(os.listdir(day), reverse=True):
            if name.startswith(prefix) and (jobs or "." not in name) and _is_run(f"{day}/{name}"):
                yield f"{day}/{name}"


def _is_run(path: str) -> bool:
    return os.path.isfile(f"{path}/run.json") or os.path.isfile(f"{path}/events.jsonl")


def find(project: ProjectDir, wanted: str) -> RunFolder:
    """Return the run with this id, or whose id starts so, or the `last` one."""
    if wanted == "last":
        if latest := next(newest_first(project), None):
            return latest
        raise UserError(f"there are no runs in {project.root} yet.")
    stem, dot, number = wanted.partition(".")
    found = [find(project, stem)] if stem == "last" else list(newest_first(project, stem))
    if len(found) > 1:
        raise UserError(f"'{stem}' starts several run ids: {', '.join(run.id for run in found[:5])}. Type more of one.")
    if found and (not dot or number.isdigit()):
        run = found[0].child(found[0].id + dot + number)
        if run.journal.exists():
            return run
    raise UserError(f"there is no run '{wanted}' in {project.root}. `dsh-runner runs` lists them.")
