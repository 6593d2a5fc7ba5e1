"""The graph as Mermaid text and as an SVG picture."""

from collections import Counter
from collections.abc import Mapping
from html import escape

from runner.graph.order import Graph

COLOURS = {"succeeded": "#c8e6c9", "failed": "#ffcdd2", "waiting": "#fff3bf", "interrupted": "#ffe0b2"}
BOX_WIDTH, BOX_HEIGHT, COLUMN, ROW = 180, 44, 230, 64


def mermaid(graph: Graph) -> str:
    # Numbered nodes, because a task may be called `end` or `graph`.
    node = {name: f"t{index}" for index, name in enumerate(graph.needs)}
    lines = [f'  {node[name]}["{name}"]' for name in graph.needs]
    lines += [f"  {node[need]} --> {node[name]}" for name, needs in graph.needs.items() for need in needs]
    return "\n".join(["flowchart LR", *lines])


def svg(graph: Graph, statuses: Mapping[str, str]) -> str:
    depth: dict[str, int] = {}
    filled: Counter[int] = Counter()
    place = {}
    for name, needs in graph.needs.items():
        column = depth[name] = max((depth[need] + 1 for need in needs), default=0)
        place[name] = (10 + column * COLUMN, 10 + filled[column] * ROW)
        filled[column] += 1
    shapes: list[str] = []
    for name, (x, y) in place.items():
        for need in graph.needs[name]:
            x0, y0, y1 = place[need][0] + BOX_WIDTH, place[need][1] + BOX_HEIGHT // 2, y + BOX_HEIGHT // 2
            shapes.insert(0, f'<path d="M{x0} {y0}C{x0 + 25} {y0} {x - 25} {y1} {x} {y1}" fill="none" stroke="#777"/>')
        status, middle = statuses.get(name, "pending"), x + BOX_WIDTH // 2
        shapes.append(
            f'<rect x="{x}" y="{y}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="6" stroke="#777" '
            f'fill="{COLOURS.get(status, "#eeeeee")}"/><text x="{middle}" y="{y + 19}">{escape(name[:24])}</text>'
            f'<text x="{middle}" y="{y + 36}" font-size="11" fill="#555">{status}</text>'
        )
    size = f'width="{len(filled) * COLUMN - 30}" height="{max(filled.values()) * ROW}"'
    style = 'font-family="sans-serif" font-size="14" text-anchor="middle"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{"".join(shapes)}</svg>\n'
