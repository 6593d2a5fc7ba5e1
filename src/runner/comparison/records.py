"""What is known about the arms of a sweep: the contents of comparison.json."""

from typing import Literal

from runner.spec.run import FORMAT
from runner.store.records import Record

# A score is better or worse. What an arm spends is only lower or higher.
Finding = Literal["better", "worse", "equivalent", "lower", "higher", "inconclusive"]


class Estimate(Record):
    """One measure of one arm, with its 95% interval."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    # The runs behind it, and the dataset items that each went through.
    n: int = 0
    items: int | None = None
    # Results that count as the worst score, and results whose score is not known.
    failed: int = 0
    unscored: int = 0


class Difference(Record):
    """An arm's mean less the baseline's. It is better or worse only if the interval leaves out 0."""

    value: float
    low: float | None = None
    high: float | None = None
    # Above 0.95 when several differences share the 5% of false verdicts.
    confidence: float
    p: float | None = None
    p_adjusted: float | None = None
    paired: bool = False
    # The items that it is paired over, and those that only one of the two arms has.
    items: int | None = None
    left_out: int = 0
    verdict: Finding = "inconclusive"
    # Whether the verdict would be "worse" if all that is unscored had gone against the arm.
    may_be_worse: bool = False
    # Roughly what it would take to confirm a difference of this size.
    repeats_needed: int | None = None
    items_needed: int | None = None


class ArmFigures(Record):
    name: str
    runs: list[str]
    # Runs by how they ended. `duplicates` only repeated another run from the cache, and are not counted again.
    failed: list[str] = []
    unfinished: list[str] = []
    duplicates: int = 0
    billed_usd: float | None = None
    # If its sweep may stop early: its finished items or repeats, and with stop=best an arm that is surely ahead.
    done: int | None = None
    behind: str | None = None
    has_stopped: bool = False
    # Whether some tokens were estimated, because a server did not report them.
    estimated: bool = False
    measures: dict[str, Estimate] = {}
    # The baseline has neither of these.
    differences: dict[str, Difference] = {}
    verdict: Finding | None = None
    # By score: why it is not held against the baseline's.
    not_compared: dict[str, str] = {}


class Part(Record):
    """One score, on one group of items or as pass@k. The figures are by arm."""

    score: str
    label: str
    measures: dict[str, Estimate]
    differences: dict[str, Difference]


class Flip(Record):
    """An item on which an arm and the baseline differ, with the mean of each one's repeats."""

    arm: str
    score: str
    unit: str
    baseline: float
    value: float
    # Why the worse of the two fell short.
    reason: str = ""


class EarlyStop(Record):
    rule: Literal["decided", "best"]
    unit: Literal["items", "repeats"]
    # For each arm.
    planned: int
    # What the rest would have taken, going by what was done. Null while an arm has left work undone.
    saved_tokens: int | None = None
    saved_usd: float | None = None
    saved_share: float | None = None
    # The items that were under way when their arm ended. They are paid for, and count in no score.
    uncounted: int = 0
    # With stop=best: the measure, and the arms that no other is surely ahead of.
    measure: str | None = None
    leaders: list[str] = []
    are_equivalent: bool = False


class Comparison(Record):
    format: int = FORMAT
    baseline: str
    scripted: bool = False
    # `success` if a run failed, and each `score/NAME`. They decide the verdicts.
    judged: list[str] = []
    lower_is_better: list[str] = []
    pairwise: list[str] = []
    arms: list[ArmFigures]
    objective: list[str] = []
    # The arms that no other beats on the objective.
    best: list[str] = []
    tolerance: float | None = None
    early_stop: EarlyStop | None = None
    # Only on request.
    breakdown: list[Part] = []
    flips: list[Flip] | None = None

    @property
    def base(self) -> ArmFigures:
        return next(arm for arm in self.arms if arm.name == self.baseline)

    @property
    def rivals(self) -> list[ArmFigures]:
        return [arm for arm in self.arms if arm.name != self.baseline]
