"""What a command will spend, going by earlier runs of the same tasks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean, stdev
from typing import NamedTuple

from runner.engine.budget import price_call
from runner.errors import UserError
from runner.graph.definition import task_definition, task_definitions, workspace_definition
from runner.graph.order import Graph
from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.index import matching
from runner.store.records import Record, Result, TaskRecord, Usage, task_of, with_parts

# How many of a pipeline's latest runs are looked at, and how many results of a task are enough.
MAX_RUNS, ENOUGH = 200, 200
# The range where it cannot be measured: after one result, or from results of another agent or prompt.
ROUGH_FACTOR = 2
# Student's t at 97.5%, in powers of 1 / df. SciPy would add a third to the time of `plan`.
T_SERIES = (1.96, 2.372, 2.823, 2.556, 1.59)


class Amount(Record):
    calls: int
    tokens: int
    # At list prices. Null when a price is unknown.
    cost_usd: float | None


class Estimate(Amount):
    low: Amount
    high: Amount
    # The earlier runs that it rests on, and the tasks whose range is a guess.
    runs: list[str]
    rough: list[str]


class Keys(NamedTuple):
    """What a task must share with an earlier one: all that decides what a unit spends, or just its name and kind."""

    same: str
    like: str


@dataclass
class History:
    # By the work, so that a copy from the cache counts once: what the agent spent, and what judges did.
    units: dict[object, tuple[Usage, Usage]] = field(default_factory=dict)
    # How many units each run had.
    sizes: list[int] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)


def _keys(spec: RunSpec, name: str) -> Keys:
    task, definition = spec.pipeline.tasks[name], task_definition(spec, name)
    judges = {key: each for key, each in definition["scores"].items() if "agent" in each}
    items = {key: each for key, each in definition["order"].items() if key not in ("limit", "seed")}
    inner = {path: each | {"settings": None} for path, each in task_definitions(spec, [name]).items() if path != name}
    same = digest([name, definition["work"], judges, items, workspace_definition(spec), inner])
    return Keys(same, digest([name, task.kind, task.for_each is None, spec.scripted]))


def _paid_tasks(spec: RunSpec) -> list[str]:
    paid = (path for path, task in spec.pipeline.all_tasks().items() if spec.agents_for(path, task.all_uses))
    return list(dict.fromkeys(map(task_of, paid)))


def estimate(project: ProjectDir, specs: Sequence[RunSpec], items: Sequence[Mapping[str, int]]) -> Estimate | None:
    """`items` has, for each spec, the size of the fan-outs that are known. Returns None if a task has no history."""
    counts: dict[tuple[Keys, int | None], int] = defaultdict(int)
    examples: dict[Keys, tuple[RunSpec, str]] = {}
    for spec, name, keys, size in _distinct_work(specs, items):
        counts[keys, size] += 1
        examples.setdefault(keys, (spec, name))
    histories = _histories(project, examples)
    totals, runs, rough = [[0.0] * 3 for _ in range(3)], dict[str, None](), dict[str, None]()
    for (keys, size), times in counts.items():
        is_same, (spec, name) = bool(histories[keys.same].units), examples[keys]
        if not (past := histories[keys.same if is_same else keys.like]).units:
            return None
        is_rough = not is_same or len(past.units) < 2 or (size is None and len(past.sizes) < 2)
        runs |= dict.fromkeys(past.runs)
        rough |= {name: None} if is_rough else {}
        sizes = [size] if size is not None else past.sizes
        columns = zip(*(_measures(spec, name, *each) for each in past.units.values()), strict=True)
        for measure, values in enumerate(columns):
            for end, count in enumerate((min(sizes), fmean(sizes), max(sizes))):
                totals[end][measure] += _total(values, count * times, is_rough=is_rough)[end]
    low, middle, high = (
        Amount(calls=round(calls), tokens=round(tokens), cost_usd=None if math.isnan(usd) else round(usd, 8))
        for calls, tokens, usd in totals
    )
    return Estimate(**dict(middle), low=low, high=high, runs=list(runs), rough=list(rough))


def _distinct_work(
    specs: Sequence[RunSpec], items: Sequence[Mapping[str, int]]
) -> Iterator[tuple[RunSpec, str, Keys, int | None]]:
    """Yield each task that calls a model, with its number of units. What arms share through the cache comes once."""
    seen, arms = set(), dict[int, tuple[dict[str, Keys], dict[str, str]]]()
    for number, (spec, sizes) in enumerate(zip(specs, items, strict=True)):
        if id(spec.agents) not in arms:  # repeats share their agents
            keys, lineage = {name: _keys(spec, name) for name in spec.pipeline.tasks}, dict[str, str]()
            for name, needs in Graph.of(spec.pipeline).needs.items():
                order = task_definition(spec, name)["order"]
                lineage[name] = digest([keys[name], order, [lineage[need] for need in needs]])
            arms[id(spec.agents)] = keys, lineage
        keys, lineage = arms[id(spec.agents)]
        for name in _paid_tasks(spec):
            task = spec.pipeline.tasks[name]
            is_shared = (
                all(each.cacheable for each in task.with_inner_tasks if not each.inner)
                and spec.settings.cache != "never"
                and not spec.workspace
            )
            if (work := (lineage[name], spec.repeat, spec.sample, None if is_shared else number)) not in seen:
                seen.add(work)
                yield spec, name, keys[name], 1 if task.for_each is None else sizes.get(name)


def _histories(project: ProjectDir, wanted: Mapping[Keys, tuple[RunSpec, str]]) -> dict[str, History]:
    found: dict[str, History] = defaultdict(History)
    for pipeline in {spec.name for spec, _ in wanted.values()}:
        for folder in islice(_runs_of(project, pipeline), MAX_RUNS):
            if all(len(found[keys.same].units) >= ENOUGH for keys in wanted):
                break
            with suppress(UserError):  # a damaged run says nothing
                _add_run(folder, {key for keys in wanted for key in keys if len(found[key].units) < ENOUGH}, found)
    return found


def _runs_of(project: ProjectDir, pipeline: str) -> Iterator[RunFolder]:
    for top in matching(project, {"pipeline": pipeline}):
        with suppress(UserError):
            yield from top.runs()


def _add_run(folder: RunFolder, wanted: set[str], found: dict[str, History]) -> None:
    spec = folder.spec()
    # These did no work of their own, and their judges scored only what had changed.
    if spec.replay_of or spec.rescore_of:
        return
    keys = {name: wanted.intersection(_keys(spec, name)) for name in _paid_tasks(spec)}
    if not any(keys.values()):
        return
    record, judged = folder.read(), defaultdict[str, Usage](Usage)
    for event in folder.events() if record.judge.calls else ():
        if event["type"] == "spent" and event.get("judge"):
            judged[event.get("unit", "")].add(Usage.model_validate(event["usage"]))
    parts = {result.unit: result for task in record.tasks.values() for result in task.parts}
    for name, own in keys.items():
        task = record.tasks.get(name, TaskRecord())
        done = [each for each in task.results if each.status in ("succeeded", "skipped") or each.is_agents_failure]
        if task.is_done and not done:  # its condition was false, or it had no items
            done = [Result(unit=name, task=name, status="skipped")]
        for history in (found[key] for key in own if done):
            history.sizes.append(len(task.results) + task.not_started)
            history.runs.append(record.sweep or record.id)
            for each in done:  # an older run comes later, and is the one that paid
                work = each.cached.run if each.cached else record.id, each.unit
                history.units[work] = each.spending, Usage.sum(judged[part.unit] for part in with_parts([each], parts))


def _measures(spec: RunSpec, name: str, work: Usage, judged: Usage) -> tuple[int, int, float]:
    """Return a unit's calls, tokens and dollars, at the price that its model has now."""
    agents = list(spec.agents_for(name, [spec.pipeline.tasks[name].uses]).values())
    cost = price_call(work.tokens, agents[0].model.known_price).list_usd if len(agents) == 1 else work.list_usd
    dollars = math.nan if cost is None or judged.list_usd is None else cost + judged.list_usd
    return work.calls + judged.calls, work.tokens.total + judged.tokens.total, dollars


def _total(values: Sequence[float], count: float, *, is_rough: bool) -> tuple[float, float, float]:
    """Predict the sum of `count` more values, with its 95% range."""
    if math.isnan(total := count * fmean(values)):
        return total, total, total
    size, margin = len(values), 0.0
    if size > 1:
        t = sum(term / (size - 1) ** power for power, term in enumerate(T_SERIES))
        margin = t * stdev(values) * math.sqrt(count + count**2 / size)
    # Spending has a long tail, so the range is taken on a log scale, where it also stays above 0.
    factor = max(math.exp(min(margin / total, 2)) if total else 1, ROUGH_FACTOR if is_rough else 1)
    return total / factor, total, total * factor
