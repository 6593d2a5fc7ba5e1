"""One measure against another, a point per arm, with its intervals as bars."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from runner.comparison.figures import Comparison, Estimate
from runner.comparison.markup import tag
from runner.comparison.text_report import amount, estimate_text, label

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 64, WIDTH - 28, 14, HEIGHT - 46
MAX_LABELS = 12
LINE, LETTER = 14, 7
COLOURS = 8
# Left, right, and the height of its middle.
Box = tuple[float, float, float]
TITLES = {"cost": "cost per run, at list prices", "tokens": "tokens per run", "time": "time per run"}


def colour(number: int) -> str:
    """A class in page.css."""
    return f"c{number % COLOURS}"


@dataclass(frozen=True)
class _Axis:
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, estimates: Sequence[Estimate], start: float, end: float) -> "_Axis":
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
        return self.start + min(max(share, 0), 1) * (self.end - self.start)


def plot(comparison: Comparison, across: str, up: str) -> Element | None:
    points = [
        (number, arm.name, arm.measures[across], arm.measures[up])
        for number, arm in enumerate(comparison.arms)
        if arm.measures[across].mean is not None and arm.measures[up].mean is not None
    ]
    if not points:
        return None
    xs, ys = _Axis.over([p[2] for p in points], LEFT, RIGHT), _Axis.over([p[3] for p in points], BOTTOM, TOP)
    places = [(xs.at(x.mean or 0), ys.at(y.mean or 0)) for *_, x, y in points]
    marks, taken = [], [(x - 6, x + 6, y) for x, y in places]
    for (number, name, x_found, y_found), (x, y) in zip(points, places, strict=True):
        bars = []
        if x_found.low is not None and x_found.high is not None:
            bars += [f"M{xs.at(x_found.low):.1f} {y:.1f}m0 -4v8m0 -4H{xs.at(x_found.high):.1f}m0 -4v8"]
        if y_found.low is not None and y_found.high is not None:
            bars += [f"M{x:.1f} {ys.at(y_found.low):.1f}m-4 0h8m-4 0V{ys.at(y_found.high):.1f}m-4 0h8"]
        hint = f"{name}: {label(up)} {estimate_text(up, y_found)}, {across} {estimate_text(across, x_found)}"
        is_named = len(points) <= MAX_LABELS or name in (comparison.baseline, *comparison.best[:3])
        parts = [tag("title", hint), tag("path", d="".join(bars)), tag("circle", cx=x, cy=y, r=5)]
        marks.append(tag("g", parts, _name(name, x, y, taken) if is_named else None, class_=f"point {colour(number)}"))
    title = f"{label(up)} against {across}"
    return tag("svg", _frame(xs, ys, across, up), marks, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title)


def _name(name: str, x: float, y: float, taken: list[Box]) -> Element:
    """In the nearest corner of its point that no other point or name has."""
    width = LETTER * sum(1 if letter.isascii() else 2 for letter in name)
    spots = [
        (left, left + width, y + side * (LINE * away + 10))
        for away in range(MAX_LABELS)
        for left in (x + 8, x - 8 - width)
        for side in (-1, 1)
    ]
    inside = [spot for spot in spots if spot[0] > LEFT and spot[1] < WIDTH and TOP < spot[2] < BOTTOM] or spots
    left, right, line = next((spot for spot in inside if not any(_overlap(spot, box) for box in taken)), inside[0])
    taken.append((left, right, line))
    return tag("text", name, x=left if left > x else right, y=line + 4, text_anchor="start" if left > x else "end")


def _overlap(one: Box, other: Box) -> bool:
    return abs(one[2] - other[2]) < LINE and one[0] < other[1] and other[0] < one[1]


def _frame(xs: _Axis, ys: _Axis, across: str, up: str) -> Element:
    grid = [f"M{xs.at(x):.1f} {TOP}V{BOTTOM}" for x in xs.ticks] + [f"M{LEFT} {ys.at(y):.1f}H{RIGHT}" for y in ys.ticks]
    upright = f"translate(12 {(TOP + BOTTOM) // 2}) rotate(-90)"
    return tag(
        "g",
        tag("path", d="".join(grid)),
        (tag("text", amount(across, x), x=xs.at(x), y=BOTTOM + 18, text_anchor="middle") for x in xs.ticks),
        (tag("text", amount(up, y), x=LEFT - 8, y=ys.at(y) + 4, text_anchor="end") for y in ys.ticks),
        tag("text", TITLES[across], x=(LEFT + RIGHT) / 2, y=HEIGHT - 6, text_anchor="middle"),
        tag("text", TITLES.get(up, label(up)), transform=upright, text_anchor="middle"),
        class_="frame",
    )
