"""Makes sure that a score is compared only between runs that were scored alike."""

from collections import defaultdict
from collections.abc import Sequence

from runner.comparison.arms import Arm
from runner.errors import UserError
from runner.graph.definition import OWN_FILES

MAX_KEYS_SHOWN = 3
# The parts of a score's definition, as dotted keys with their values.
Scorer = frozenset[tuple[str, str]]


def _scorers(arms: Sequence[Arm]) -> list[dict[str, set[Scorer]]]:
    """Return each arm's definitions of each score, without the files of items that another arm lacks."""
    keys: dict[str, list[set[str]]] = defaultdict(list)
    for name, versions in (each for arm in arms for each in arm.setup.scorers.items()):
        keys[name] += [{key for key, _ in version} for version in versions]
    shared = {name: set.intersection(*each) for name, each in keys.items()}

    def scorer(name: str, version: list[tuple[str, str]]) -> Scorer:
        return frozenset(each for each in version if each[0] in shared[name] or not each[0].startswith(OWN_FILES))

    return [{name: {scorer(name, v) for v in versions} for name, versions in arm.setup.scorers.items()} for arm in arms]


def _differing(scorers: set[Scorer]) -> str:
    keys = sorted({key for key, _ in frozenset.union(*scorers) - frozenset.intersection(*scorers)})
    return ", ".join(keys[:MAX_KEYS_SHOWN]) + " and more" * (len(keys) > MAX_KEYS_SHOWN)


def unlike_scores(arms: Sequence[Arm], base: Arm) -> list[dict[str, str]]:
    """Say, for each arm, why some of its scores cannot be held against the baseline's.

    Raises UserError if a scorer was changed between two commands, since a rescore mends that.
    """
    scorers = _scorers(arms)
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
    fix = "Score the older work as the project does now, with no agent call, and compare the run that this makes:"
    if older.saved:
        fix = "Rescore the runs that it was saved from, or run that version again, and save a new baseline."
    return (
        f"the score '{name}' was not worked out in the same way for {older.top} and {newer.top} (they differ in "
        f"{keys}), so its values cannot be compared. {fix}"
    ) + "".join(f"\n  dsh-runner rescore {each}" for each in ids if not older.saved)
