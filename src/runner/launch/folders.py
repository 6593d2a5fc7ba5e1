"""Creates the folders of a run or a sweep."""

from collections.abc import Sequence
from typing import Any

from runner.comparison.arms import arm_name
from runner.executors.base import JobSet
from runner.launch.command import Command
from runner.project_dir import ProjectDir
from runner.spec.run import Job, RunSpec
from runner.store.folder import RunFolder
from runner.store.index import new_folder, new_job_folder


def create_folders(project: ProjectDir, command: Command) -> JobSet:
    """Give every job its folder now, so that a resume finds those that never started."""
    top, spec = new_folder(project), command.jobs[0].spec
    if not command.sweep:
        return JobSet(top, [_create(top, command.jobs[0], None)])
    job_set = add_jobs(top, command.jobs, 0)
    about = {**_description(spec), "arm": {}, "repeat": 0, "name": f"{spec.name} sweep"}
    top.create(**about, runs=[folder.id for folder, _ in job_set.jobs])
    return job_set


def add_jobs(sweep: RunFolder, jobs: Sequence[Job], first: int) -> JobSet:
    return JobSet(sweep, [_create(new_job_folder(sweep, n), job, sweep.id) for n, job in enumerate(jobs, first)])


def _create(folder: RunFolder, job: Job, sweep: str | None) -> tuple[RunFolder, Job]:
    folder.save_spec(job)
    folder.create(**_description(job.spec), sweep=sweep)
    folder.unload()
    return folder, job


def _description(spec: RunSpec) -> dict[str, Any]:
    """Describe a run for its record. MLflow cuts names short, so a job's name is only its swept values."""
    name = (arm_name(spec.arm) + (f" #{spec.repeat + 1}" if spec.settings.repeats > 1 else "")).strip()
    return {
        "name": name or spec.name,
        "pipeline": spec.name,
        "project": spec.choices.get("project"),
        "session": spec.session,
        "scripted": spec.scripted,
        "arm": spec.arm,
        "repeat": spec.repeat,
    }
