"""Looks into a comparison's scores: by a field of the items, as pass@k over repeats, and item by item."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import comb
from statistics import fmean
from typing import Any

from runner.comparison.arms import Arm
from runner.comparison.difference import difference, estimate
from runner.comparison.items import ItemId
from runner.comparison.records import Comparison, Flip, Part
from runner.comparison.samples import Sample, Scale, Series, pair_up, series_of
from runner.errors import UserError, unknown
from runner.graph.templates import as_text
from runner.spec.settings import SCORE
from runner.store.measures import Value

MAX_GROUPS = 200
NO_VALUE = "(none)"
# A score, a label, each arm's values, and the scale of those.
Laid = tuple[str, str, list[Series], Scale]


def add_breakdown(
    comparison: Comparison, arms: Sequence[Arm], by: str | None, pass_at: Sequence[int], *, flips: bool
) -> None:
    if not (by or pass_at or flips):
        return
    if not (scores := {each: series_of(arms, each) for each in comparison.judged if each.startswith(SCORE)}):
        raise UserError("--by, --flips and --pass-at need a score. Add `scores` to a task of the pipeline.")
    scales = {
        name: Scale.of([each.by_run for each in series], lower_is_better=name in comparison.lower_is_better)
        for name, series in scores.items()
    }
    for family in (list(_by_field(scores, scales, by)) if by else [], list(_pass_at(comparison, scores, pass_at))):
        comparison.breakdown += [_part(comparison, *each, len(family)) for each in family]
    if flips:
        comparison.flips = [each for name in scores for each in _flips(comparison, name, scores[name], scales[name])]


def _part(comparison: Comparison, score: str, label: str, series: list[Series], scale: Scale, parts: int) -> Part:
    """All the `parts` of one kind share one chance of a false verdict."""
    by_arm = dict(zip((arm.name for arm in comparison.arms), series, strict=True))
    measures = {name: estimate(each.own, scale) for name, each in by_arm.items()}
    part = Part(score=score, label=label, measures=measures, differences={})
    for arm in (arm for arm in comparison.rivals if score not in arm.not_compared):
        ours, theirs, _ = pair_up(by_arm[arm.name], by_arm[comparison.baseline])
        if found := difference(ours, theirs, scale, parts * len(comparison.rivals)):
            part.differences[arm.name] = found
    return part


def _by_field(scores: dict[str, list[Series]], scales: dict[str, Scale], by: str) -> Iterator[Laid]:
    root, *keys = by.split(".")
    if root != "item":
        raise UserError(f"--by takes a field of the items. Write --by item.{by}.")
    items: dict[str, dict[ItemId, Any]] = {name: {} for name in scores}
    for name, series in scores.items():
        results = [pair for each in series for pair in each.results.items() if pair[1].key]
        # A saved baseline has no fingerprints, and hashes in place of long fields. A run's own item is worth more.
        items[name] = {item_id: each.item for item_id, each in sorted(results, key=lambda p: bool(p[1].fingerprint))}
    known = [item for own in items.values() for item in own.values()]
    if all(_field(item, keys) is None for item in known):
        names = {name for item in known if isinstance(item, dict) for name in item}
        raise UserError(f"--by: {unknown('field', '.'.join(keys), names)}")
    for name, own in items.items():
        groups: dict[str, set[ItemId]] = defaultdict(set)
        for item_id, item in own.items():
            groups[NO_VALUE if (value := _field(item, keys)) in (None, "") else as_text(value)].add(item_id)
        if len(groups) > MAX_GROUPS:
            raise UserError(f"--by: {by} has {len(groups):,} values, and the limit is {MAX_GROUPS}. Use `results`.")
        for label in sorted(groups, key=lambda text: (not text.isdecimal(), len(text) * text.isdecimal(), text)):
            yield name, f"{by}={label}", [_only(each, groups[label]) for each in scores[name]], scales[name]


def _field(item: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        item = item.get(key) if isinstance(item, dict) else None
    return item


def _only(series: Series, items: Collection[ItemId]) -> Series:
    runs = [({item: v for item, v in values.items() if item in items}, lacking) for values, lacking in series.runs]
    rows = [[*own.values(), *([lacking] * (len(items) - len(own)) if lacking else [])] for own, lacking in runs]
    return replace(series, by_run=replace(series.by_run, rows=rows), runs=runs, size=max(map(len, rows), default=0))


def _repeats(series: Series) -> dict[ItemId, list[Value]]:
    """Return each item's values over the repeats, without the unscored. A task without items is one item."""
    found: dict[ItemId, list[Value]] = defaultdict(list)
    single = [{"": row[0]} for row in series.by_run.rows if len(row) == 1]
    for values in [values for values, _ in series.runs] if series.runs else single:
        for item, value in values.items():
            found[item] += [value] * (value != "unscored")
    return {item: values for item, values in found.items() if item is not None}


def _pass_at(comparison: Comparison, scores: dict[str, list[Series]], sizes: Sequence[int]) -> Iterator[Laid]:
    if not sizes:
        return
    repeats = {name: [*map(_repeats, series)] for name, series in scores.items()}
    names = [
        name
        for name, arms in repeats.items()
        if name not in (*comparison.lower_is_better, *comparison.pairwise)
        and {value for arm in arms for values in arm.values() for value in values} <= {0, 1, "failed"}
    ]
    if not names:
        raise UserError("--pass-at needs a score that is 1 for a pass and otherwise 0.")
    fewest = min(len(arm.runs) - arm.duplicates for arm in comparison.arms)
    for k in dict.fromkeys(sizes):
        if not 1 <= k <= fewest:
            raise UserError(f"--pass-at takes 1 to {fewest}, the repeats that every arm has. Raise `repeats`.")
        for name in names:
            for sign in "@^" if k > 1 else "@":
                laid = [
                    _chances(own, each, k, of_all=sign == "^")
                    for own, each in zip(repeats[name], scores[name], strict=True)
                ]
                yield name, f"pass{sign}{k}", laid, Scale(0, 1, is_share=True, is_judged=True)


def _chances(repeats: dict[ItemId, list[Value]], series: Series, k: int, *, of_all: bool) -> Series:
    """Estimate, without bias, each item's chance that one of k tries passes, or that all do."""

    def chance(values: list[Value]) -> Value:
        if (n := len(values)) < k:
            return "unscored"
        if values.count("failed") == n:
            return "failed"
        return comb(values.count(1), k) / comb(n, k) if of_all else 1 - comb(n - values.count(1), k) / comb(n, k)

    values = {item: chance(each) for item, each in repeats.items()}
    lacking: Value | None = "unscored" if series.is_cut_short else None
    return Series(
        Sample([list(values.values())], look=series.by_run.look), [(values, lacking)], series.size, series.has_dataset
    )


def _flips(comparison: Comparison, score: str, series: list[Series], scale: Scale) -> Iterator[Flip]:
    def means(own: Series) -> dict[ItemId, float]:
        scored = {item: values for item, values in _repeats(own).items() if values and item in own.results}
        return {item: fmean(scale.worst if isinstance(v, str) else v for v in each) for item, each in scored.items()}

    by_arm = dict(zip((arm.name for arm in comparison.arms), series, strict=True))
    theirs = means(by_arm[comparison.baseline])
    for arm in (arm for arm in comparison.rivals if score not in arm.not_compared):
        found, own = [], by_arm[arm.name]
        for item, value in means(own).items():
            if item in theirs and abs(value - theirs[item]) > 1e-12:
                is_loss = (value - theirs[item]) * (scale.best - scale.worst) < 0
                worse = (own if is_loss else by_arm[comparison.baseline]).results[item]
                verdict = worse.scores.get(score.removeprefix(SCORE))
                reason, unit = verdict.reason if verdict else worse.error or "", own.results[item].unit
                found.append(
                    Flip(arm=arm.name, score=score, unit=unit, baseline=theirs[item], value=value, reason=reason)
                )
        # Losses first.
        yield from sorted(found, key=lambda flip: (flip.value - flip.baseline) * (scale.best - scale.worst))
