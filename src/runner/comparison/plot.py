"""Lays out a plot of one measure against another, with a point for each arm. templates/plot.svg draws it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from runner.comparison.records import Comparison, Estimate

MAX_LABELS = 12
LINE, LETTER = 14, 7
# Left, right, and the height of its middle.
Box = tuple[float, float, float]


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, estimates: Sequence[Estimate], start: float, end: float) -> Axis:
        values = [value for each in estimates for value in (each.mean, each.low, each.high) if value is not None]
        low, high = min(values), max(values)
        low = max(low, 0) if all((each.mean or 0) >= 0 for each in estimates) else low
        # Ticks must differ in their three digits, and a hair's difference must not fill the picture.
        if (lack := (0.1 * max(abs(low), abs(high)) or 1) - (high - low)) > 0:
            low, high = (max(low - lack / 2, 0) if low >= 0 else low - lack / 2), high + lack / 2
        power = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= high - low)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls([step * number for number in range(first, last + 1)], start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)

    @property
    def marks(self) -> list[tuple[float, float]]:
        return [(tick, self.at(tick)) for tick in self.ticks]


class Plot:
    WIDTH, HEIGHT = 520, 300

    def __init__(self, comparison: Comparison, across: str, up: str) -> None:
        self.across, self.up = across, up
        pairs = {arm.name: (arm.measures[across], arm.measures[up]) for arm in comparison.arms}
        self.points = {name: (x, y) for name, (x, y) in pairs.items() if x.mean is not None and y.mean is not None}
        if self.points:
            self.xs = Axis.over([x for x, _ in self.points.values()], 64, self.WIDTH - 28)
            self.ys = Axis.over([y for _, y in self.points.values()], self.HEIGHT - 46, 14)
            leading = [comparison.baseline, *comparison.best[:3]]
            self.labels = self._labels(self.points if len(self.points) <= MAX_LABELS else leading)

    def _labels(self, names: Collection[str]) -> dict[str, Box]:
        """Put each name in the nearest corner of its point that no other point or name has."""
        places = {name: (self.xs.at(x.mean or 0), self.ys.at(y.mean or 0)) for name, (x, y) in self.points.items()}
        taken, labels = [(x - 6, x + 6, y) for x, y in places.values()], dict[str, Box]()
        for name, (x, y) in ((name, place) for name, place in places.items() if name in names):
            width = LETTER * sum(1 if letter.isascii() else 2 for letter in name)
            spots = [
                (left, left + width, y + side * (LINE * away + 10))
                for away in range(MAX_LABELS)
                for left in (x + 8, x - 8 - width)
                for side in (-1, 1)
            ]
            inside = [
                s for s in spots if self.xs.start < s[0] < s[1] < self.WIDTH and self.ys.end < s[2] < self.ys.start
            ]
            free = (spot for spot in inside or spots if not any(_overlap(spot, box) for box in taken))
            taken.append(labels.setdefault(name, next(free, (inside or spots)[0])))
        return labels


def _overlap(one: Box, other: Box) -> bool:
    return abs(one[2] - other[2]) < LINE and one[0] < other[1] and other[0] < one[1]
