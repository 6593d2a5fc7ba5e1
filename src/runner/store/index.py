"""Makes and finds run folders: outputs/DATE/RUN_ID."""

import os
import secrets
from collections.abc import Iterator
from datetime import datetime

from runner.errors import UserError
from runner.project import Project
from runner.store.folder import RunFolder


def new_folder(project: Project) -> RunFolder:
    """An id starts with the time of day, so that names sort in the order of starting."""
    now = datetime.now()
    run_id = f"{now:%H%M%S}-{now.microsecond // 1000:03x}{secrets.token_hex(3)}"
    path = project.outputs / f"{now:%Y-%m-%d}" / run_id
    path.mkdir(parents=True)
    return RunFolder(project, path)


def new_job_folder(sweep: RunFolder, number: int) -> RunFolder:
    job = sweep.child(f"{sweep.id}.{number}")
    job.path.mkdir()
    return job


def newest_first(project: Project, prefix: str = "", *, jobs: bool = False) -> Iterator[RunFolder]:
    """Runs and sweeps. With `jobs`, the runs inside sweeps too."""
    for day in sorted(project.outputs.glob("[0-9]*-*-*/"), reverse=True):
        for name in sorted(os.listdir(day), reverse=True):
            if name.startswith(prefix) and (jobs or "." not in name) and (day / name / "run.json").is_file():
                yield RunFolder(project, day / name)


def find(project: Project, wanted: str) -> RunFolder:
    """The run with this id, or whose id starts so, or the `last` one."""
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
