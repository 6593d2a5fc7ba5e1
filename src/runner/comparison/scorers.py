"""Makes sure that a score is compared only between runs that were scored alike."""

from collections.abc import Sequence

from runner.comparison.arms import Arm
from runner.errors import UserError
from runner.graph.definition import leaves, scorer_definitions
from runner.graph.templates import as_text

MAX_KEYS_SHOWN = 3
# The parts of a score's definition, as dotted keys with their values.
Scorer = frozenset[tuple[str, str]]


def _scorers(arm: Arm) -> dict[str, set[Scorer]]:
    """Return each score's definitions in an arm. There are several only if one run of it was resumed after an edit."""
    found: dict[str, set[Scorer]] = {}
    for run in {run.record.manifest.get("pipeline"): run for run in arm.samples or arm.runs[:1]}.values():
        for name, parts in scorer_definitions(arm.spec if run is arm.runs[0] else run.folder.spec()).items():
            scorer = frozenset((key, as_text(value)) for part in parts for key, value in leaves(part, ""))
            found.setdefault(name, set()).add(scorer)
    return found


def _differing(scorers: set[Scorer]) -> str:
    keys = sorted({key for key, _ in frozenset.union(*scorers) - frozenset.intersection(*scorers)})
    return ", ".join(keys[:MAX_KEYS_SHOWN]) + " and more" * (len(keys) > MAX_KEYS_SHOWN)


def unlike_scores(arms: Sequence[Arm], base: Arm) -> list[dict[str, str]]:
    """Say, for each arm, why some of its scores cannot be held against the baseline's.

    Raises UserError if a scorer was changed between two commands, since a rescore mends that.
    """
    scorers = [_scorers(arm) for arm in arms]
    theirs = next(own for arm, own in zip(arms, scorers, strict=True) if arm is base)
    found = []
    for arm, own in zip(arms, scorers, strict=True):
        found.append(reasons := dict[str, str]())
        for name in (name for name in own if name in theirs and arm is not base):
            if name in arm.pairwise_scores | base.pairwise_scores and arm.top != base.top:
                reasons[name] = "each sweep has judged it against its own first arm"
            elif len(both := own[name] | theirs[name]) > 1:
                reasons[name] = f"the arms score it differently ({_differing(both)})"
                siblings = [each.get(name) for other, each in zip(arms, scorers, strict=True) if other.top == base.top]
                if arm.top != base.top and own[name] not in siblings:
                    raise UserError(_refusal(name, _differing(both), base, arm))
    return found


def _refusal(name: str, keys: str, *arms: Arm) -> str:
    older, newer = sorted(arms, key=lambda arm: arm.runs[0].record.created)
    ids = [older.top] if older.runs[0].record.sweep else [run.record.id for run in older.runs]
    return (
        f"the score '{name}' was not worked out in the same way for {older.top} and {newer.top} (they differ in "
        f"{keys}), so its values cannot be compared. Score the older work as the project does now, with no agent "
        "call, and compare the run that this makes:\n" + "\n".join(f"  dsh-runner rescore {each}" for each in ids)
    )
