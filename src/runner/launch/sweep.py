"""Runs a sweep's rounds of jobs, then compares them and records how it ended."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from importlib import import_module

from runner.comparison.objective import job_value
from runner.engine.budget_scope import Batch, Stop
from runner.errors import TaskError, UserError
from runner.executors.base import JobSet
from runner.launch.folders import add_jobs
from runner.launch.study import Study
from runner.spec.run import Job
from runner.store.folder import RunFolder
from runner.store.measures import run_scores, score_range
from runner.store.records import WORST_FIRST, RunRecord
from runner.tracking.summary import DESCRIPTION_FILE

PRELOAD_SECONDS = 0.4
RunJobs = Callable[[JobSet], Awaitable[None]]
# Has a run's events shown and uploaded.
Watch = Callable[[RunFolder], None]
FIGURES, PAGE = "comparison.json", "comparison.html"


async def run_sweep(job_set: JobSet, batch: Batch, study: Study | None, run_jobs: RunJobs, watch: Watch) -> None:
    top, loop = job_set.top, asyncio.get_running_loop()
    # Once the runs are under way they mostly wait.
    preload = loop.call_later(PRELOAD_SECONDS, loop.run_in_executor, None, _load_comparison, job_set.jobs[:1])
    top.append("started", jobs=len(job_set.jobs))
    await run_jobs(job_set)
    preload.cancel()
    while study and (jobs := await _next_round(study, job_set, batch)):
        job_set = add_jobs(top, jobs, len(top.state.record.runs or ()))
        top.append("grown", runs=[folder.id for folder, _ in job_set.jobs])
        await run_jobs(job_set)
    _share_worst_scores(top, watch)
    runs = await asyncio.to_thread(write_comparison, top)
    counts = Counter(run.status for run in runs)
    status = next((status for status in WORST_FIRST if counts[status]), "interrupted")
    error = f"{counts['failed']} of {len(runs)} runs failed" if counts["failed"] else None
    if (stop := batch.stopped or batch.refusal) and (counts["succeeded"] + counts["skipped"] < len(runs) or study):
        status, error = stop.status, stop.reason
    top.append("finished", status=status, error=error, **top.totals(top.state.record, runs))


def _load_comparison(jobs: Sequence[tuple[RunFolder, Job]]) -> None:
    """Load what the comparison will need. Only intervals need SciPy's functions, which take longest."""
    import_module("runner.comparison.compare")
    import_module("runner.comparison.html_report").template()
    for spec in (job.spec for _, job in jobs):
        if spec.settings.repeats > 1 or any(task.for_each is not None for task in spec.pipeline.tasks.values()):
            import_module("scipy.special")


async def _next_round(study: Study, ended: JobSet, batch: Batch) -> Sequence[Job]:
    """Tell a study how its last round went, and take the next one."""
    if batch.stopped or batch.refusal:
        return []
    values: list[object] = []
    for trial in study.trials:
        try:
            values.append(job_value([folder for folder, job in ended.jobs if job.spec.arm == trial]))
        except TaskError as error:
            values.append(error)
    study.tell(values, ended.top.path)
    try:
        return await asyncio.to_thread(study.ask)
    except UserError as error:
        batch.stop(Stop("failed", str(error)))
        return []


def _share_worst_scores(sweep: RunFolder, watch: Watch) -> None:
    """Count a failure as the same value in every run. For a score without fixed ends, that is the sweep's worst."""
    runs = {folder: folder.read() for folder in sweep.runs()}
    scores = {folder: {name: run_scores(run, name) for name in run.scores} for folder, run in runs.items()}
    lower = {name for run in runs.values() for name in run.lower_is_better}
    worst = {}
    for name in {name for own in scores.values() for name in own}:
        values = [value for own in scores.values() if name in own for value in own[name].values]
        worst[name] = score_range(values)[name in lower]
    for folder, run in runs.items():
        if run.ended and any(each.mean(worst[name]) != run.scores[name] for name, each in scores[folder].items()):
            folder.reopen()
            watch(folder)
            folder.append("finished", status=run.status, error=run.error, worst_scores=worst)


def write_comparison(sweep: RunFolder) -> list[RunRecord]:
    """Return the records of its runs, which it has had to read."""
    # Only a sweep pays for SciPy's import.
    from runner.comparison.compare import compare
    from runner.comparison.exports import as_csv, as_markdown
    from runner.comparison.grouping import arms_of
    from runner.comparison.html_report import page

    arms = arms_of([sweep])
    comparison = compare(arms)
    sweep.write(FIGURES, comparison.model_dump_json(indent=1))
    sweep.write("comparison.csv", as_csv(comparison))
    sweep.write(DESCRIPTION_FILE, as_markdown(comparison))
    sweep.write(PAGE, page(comparison, arms))
    return sweep.records() if any(arm.skipped for arm in arms) else [run.record for arm in arms for run in arm.runs]
