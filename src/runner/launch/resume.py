"""Decides what a resume or a rescore has to do, and whether that makes a new run."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from runner.config.build import Builder, load_stored_spec
from runner.engine.budget_scope import Batch
from runner.engine.context import RunContext, Services
from runner.engine.resume import is_up_to_date, reusable_results, upgrade_event
from runner.errors import UserError
from runner.graph.definition import run_definition, scorer_definitions, task_definitions
from runner.launch import past_runs
from runner.launch.inherit import with_current_items
from runner.launch.rescored import rescored, unused_edits
from runner.spec.base import digest
from runner.spec.run import FORMAT, Job, RunSpec, judge_id
from runner.store.folder import RunFolder
from runner.store.journal import Event, State
from runner.store.records import Result

MAX_EDITS_SHOWN = 5


@dataclass(eq=False)
class PastRun:
    """A run that has been locked, and the job that goes on from it."""

    folder: RunFolder
    spec: RunSpec
    job: Job
    # For a run of an older format. It is journalled only if the run goes on in place.
    upgrade: Event | None = None
    results: list[Result] = field(default_factory=list)

    def context(self, services: Services, spec: RunSpec) -> RunContext:
        return RunContext(services, Batch(spec.settings), self.folder, spec)

    async def load(self, services: Services, builder: Builder) -> None:
        """Read its state as today's format has it, and as ended, without writing to it."""
        folder = self.folder
        folder.reopen()
        if self.spec.format < FORMAT and folder.state.record.format < FORMAT:
            self.spec = past_runs.as_shipped_now(builder, self.spec)
            self.upgrade = await upgrade_event(self.context(services, self.spec))
            if self.job.spec.rescore_of:  # format 1 read numbers and commands' output by other rules
                self.upgrade["scorers"] = self._of_judges(self.upgrade["scorers"])
            folder.state = folder.fold(folder.events({"type": "upgraded", "time": time.time(), **self.upgrade}))
        if folder.state.record.is_open:
            folder.state.apply({"type": "abandoned", "time": time.time()})
        self.results = list(folder.state.results.values())

    def _of_judges(self, scorers: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        tasks = self.spec.pipeline.tasks.values()
        judged = {name for task in tasks for name, check in task.scores.items() if check.uses.judge}
        return {work: {name: each[name] for name in judged & each.keys()} for work, each in scorers.items()}

    def results_for_new_run(self, services: Services, *, retries_items: bool) -> list[Result]:
        """Choose the results to take over. In a shared workspace that depends on the old spec, which stays here."""
        if self.job.spec.rescore_of or self.job.spec.workspace is None:
            return self.results
        self.folder.state.retries_items = retries_items
        return reusable_results(services.cache, self.folder, self.job.spec, self.spec)

    def as_new_run(self, *, in_sweep: bool) -> Job:
        origin = "rescore_of" if self.job.spec.rescore_of else "resume_of"
        changes = {origin: self.folder.id, "format": FORMAT, "arm": self.job.spec.arm if in_sweep else {}}
        return replace(self.job, spec=self.job.spec.model_copy(update=changes))


def to_resume(builder: Builder, folder: RunFolder, overrides: Sequence[str]) -> list[PastRun]:
    """Build the jobs that continue a run, a sweep or one job of it. A rescore that was cut short goes on as one."""
    top = folder.parent or folder
    if newer := top.read().continued_in:
        raise UserError(f"the sweep {top.id} has gone on as {newer}, which has all its work. Use that id.")
    runs, specs = [], {each: load_stored_spec(each) for each in folder.runs()}
    is_scoring = any(spec.rescore_of and _is_scoring_cut_short(each.state) for each, spec in specs.items())
    for each, spec in specs.items():
        if spec.rescore_of and is_scoring:
            runs.append(run := PastRun(each, spec, rescored(builder, spec, spec.rescore_of, overrides)[0]))
            others = frozenset(key for key in spec.agent_ids if not key.startswith(judge_id("")))
            run.job = replace(run.job, spec=run.job.spec.model_copy(update={"idle_agents": others}))
        else:
            runs.append(PastRun(each, spec, past_runs.resumed(builder, spec, overrides)))
    _check_arms_differ(runs, overrides)
    return runs


def _is_scoring_cut_short(state: State) -> bool:
    """Whether a stop, a kill or a provider has kept a rescore from some of its scores."""
    results, tasks = state.record.results, (state.source_ending or {}).get("tasks", {})
    causes = {verdict.failure for result in results for verdict in result.scores.values()}
    is_whole = len(results) == sum(len(task["units"]) for task in tasks.values())
    return not (is_whole and causes.isdisjoint(("stopped", "outage", "account")))


def _definition(spec: RunSpec) -> str:
    return digest(run_definition(spec, settings=False))


def _check_arms_differ(runs: list[PastRun], overrides: Sequence[str]) -> None:
    """Refuse overrides that undo what a sweep varies, such as persona.prompt in a sweep over personas."""
    arms = {tuple(run.spec.arm.items()): run for run in runs}.values() if overrides else ()
    if len({_definition(run.job.spec) for run in arms}) < len({_definition(run.spec) for run in arms}):
        raise UserError(
            f"with {' '.join(overrides)}, arms that vary {' and '.join(runs[0].spec.arm)} would be the same, and their "
            "names wrong. Leave that out, or start a new run."
        )


def check_job_unchanged(run: PastRun) -> None:
    """Refuse to bring an edit to one job of a sweep."""
    if run.folder.parent and _definition(run.spec) != _definition(run.job.spec):
        raise UserError(
            f"{run.folder.id} would no longer be like the other runs of its sweep, since its config or files have "
            f"changed. Resume the whole sweep: dsh-runner resume {run.folder.parent.id}"
        )


def retries_items(runs: list[PastRun]) -> bool:
    """Whether the items that the agent failed get another try. All runs get one or none, or it would favour an arm.

    A second try raises scores, so they get none if the resume has other work: an edit, or what a stop left undone.
    """

    def limits(spec: RunSpec) -> list[object]:
        settings = (each["settings"] for path, each in task_definitions(spec).items() if path in both)
        # A loop with more rounds goes on from those that it has had.
        return [each | dict.fromkeys(("max_failures", "max_rounds", "price")) for each in settings]

    records = [run.folder.state.record for run in runs]
    both = {path for run in runs for path in run.spec.pipeline.all_tasks() if run.job.spec.pipeline.task_at(path)}
    has_failed = any(
        task.failure in ("agent", "check") and task.has_items for each in records for task in each.tasks.values()
    )
    is_left_undone = any(each.status != "succeeded" or any(r.unscored for r in each.results) for each in records)
    is_left_undone |= any(run.spec.settings.stop != "never" for run in runs)
    is_edited = any(_definition(run.spec) != _definition(run.job.spec) for run in runs)
    return has_failed or not (is_left_undone or is_edited) or any(limits(r.spec) != limits(r.job.spec) for r in runs)


def warn_of_retries(runs: list[PastRun]) -> None:
    def is_tried_again(result: Result, known: Mapping[str, Result]) -> bool:
        if failed := [known[part] for part in result.parts if part in known and known[part].status == "failed"]:
            return any(is_tried_again(each, known) for each in failed)
        is_out_of_rounds = bool(result.parts) and result.inner is None
        return result.status == "failed" and not is_out_of_rounds

    states = [run.folder.state for run in runs]
    failed = [(each, state) for state in states for each in state.record.results if each.key and each.is_agents_failure]
    if count := sum(is_tried_again(result, state.results) for result, state in failed):
        logging.getLogger(__name__).warning("Trying %d failed items again. Their scores will be of the new try.", count)


async def would_change(services: Services, run: PastRun, *, pairwise: bool) -> bool:
    """Whether a resume has anything to do for a run that has succeeded. With `pairwise`, those scores count too."""
    if run.spec.session:  # later turns have built on it
        return False
    if _scores_due(run) - (set() if pairwise else _pairwise_scores(run.job.spec)):
        return True
    return not run.job.spec.rescore_of and not await is_up_to_date(run.context(services, run.job.spec), run.spec)


def _pairwise_scores(spec: RunSpec) -> set[str]:
    return {name for task in spec.pipeline.tasks.values() for name in task.pairwise_scores}


def _scores_due(run: PastRun) -> set[str]:
    """Name the scores that are missing, new, edited or gone."""
    old, new = scorer_definitions(run.spec), scorer_definitions(run.job.spec)
    missing = {name for result in run.folder.state.record.results for name in result.unscored}
    return missing | {name for name in old | new if old.get(name) != new.get(name)}


async def to_rescore(
    services: Services, builder: Builder, folder: RunFolder, overrides: Sequence[str]
) -> list[PastRun]:
    runs, edits = [], dict[str, None]()
    for each in folder.runs():
        spec = load_stored_spec(each)
        job, now = rescored(builder, spec, each.id, overrides)
        await (run := PastRun(each, spec, job)).load(services, builder)
        run.results = await with_current_items(run.context(services, now), spec, edits)
        changes: dict[str, object] = {"idle_agents": _idle_agents(run)}
        if any(result is not each.state.results[result.unit] for result in run.results):
            changes["data"] = spec.data | {path: now.data[path] for path in now.data.keys() & spec.data.keys()}
        run.job = replace(job, spec=job.spec.model_copy(update=changes))
        edits |= dict.fromkeys(unused_edits(job.spec, now))
        runs.append(run)
    if not any(task.all_scores for run in runs for task in run.job.spec.pipeline.tasks.values()):
        raise UserError(f"no task of run {folder.id} has `scores` in the pipeline {runs[0].spec.name}. Add one.")
    if edits:
        shown = "; ".join(list(edits)[:MAX_EDITS_SHOWN]) + "; and more" * (len(edits) > MAX_EDITS_SHOWN)
        logging.getLogger(__name__).warning("A rescore uses the work as it was stored. Since then, %s.", shown)
    return runs


def _idle_agents(run: PastRun) -> frozenset[str]:
    """Name the agents that a rescore does not call: all but the judges of scores that have changed or are missing."""
    spec, due = run.job.spec, _scores_due(run)
    scores = [
        check for task in spec.pipeline.all_tasks().values() for name, check in task.scores.items() if name in due
    ]
    return frozenset(spec.agent_ids) - {judge_id(judge) for check in scores if (judge := check.uses.judge)}
