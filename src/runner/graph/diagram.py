"""The graph as Mermaid text and as an SVG picture. A called pipeline is drawn inside its task."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from html import escape

from runner.graph.order import Graph
from runner.spec.pipeline import Pipeline

COLOURS = {"succeeded": "#c8e6c9", "failed": "#ffcdd2", "waiting": "#fff3bf", "interrupted": "#ffe0b2"}
BOX_WIDTH, BOX_HEIGHT, GAP, MARGIN = 180, 44, 50, 10


def mermaid(pipeline: Pipeline) -> str:
    return "\n".join(["flowchart LR", *(f"  {line}" for line in _mermaid_lines(pipeline, "t"))])


def _mermaid_lines(pipeline: Pipeline, stem: str) -> Iterator[str]:
    graph = Graph.of(pipeline)
    # Numbered nodes, because a task may be called `end` or `graph`.
    node = {name: f"{stem}{index}" for index, name in enumerate(graph.needs)}
    for name in graph.needs:
        if inner := pipeline.tasks[name].inner:
            yield f'subgraph {node[name]}["{name}"]'
            yield from (f"  {line}" for line in _mermaid_lines(inner, f"{node[name]}_"))
            yield "end"
        else:
            yield f'{node[name]}["{name}"]'
    yield from (f"{node[need]} --> {node[name]}" for name, needs in graph.needs.items() for need in needs)
    yield from (f"{node[name]} -. until .-> {node[name]}" for name in graph.needs if pipeline.tasks[name].until)


def svg(pipeline: Pipeline, graph: Graph, statuses: Mapping[str, str]) -> str:
    """`statuses` go by the path of a task."""
    shapes, width, height = _draw(pipeline, graph, statuses, "")
    size = f'width="{width}" height="{height}"'
    style = 'font-family="sans-serif" font-size="14" text-anchor="middle"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{shapes}</svg>\n'


def _draw(pipeline: Pipeline, graph: Graph, statuses: Mapping[str, str], prefix: str) -> tuple[str, int, int]:
    depth: dict[str, int] = {}
    columns: dict[int, list[str]] = defaultdict(list)
    for name, needs in graph.needs.items():
        depth[name] = max((depth[need] + 1 for need in needs), default=0)
        columns[depth[name]].append(name)
    boxes: dict[str, tuple[int, int, int]] = {}
    shapes, x, bottom = list[str](), MARGIN, 0
    for _, names in sorted(columns.items()):
        y = MARGIN
        for name in names:
            shape, width, height = _box(pipeline, name, statuses, prefix)
            shapes.append(f'<g transform="translate({x} {y})">{shape}</g>')
            boxes[name], y = (x, y + BOX_HEIGHT // 2, width), y + height + 2 * MARGIN
        x, bottom = x + max(boxes[name][2] for name in names) + GAP, max(bottom, y - MARGIN)
    links = [
        f'<path d="M{x0 + width} {y0}C{x0 + width + 25} {y0} {x1 - 25} {y1} {x1} {y1}" fill="none" stroke="#777"/>'
        for name, (x1, y1, _) in boxes.items()
        for x0, y0, width in map(boxes.__getitem__, graph.needs[name])
    ]
    return "".join([*links, *shapes]), x - GAP + MARGIN, bottom


def _box(pipeline: Pipeline, name: str, statuses: Mapping[str, str], prefix: str) -> tuple[str, int, int]:
    task, status = pipeline.tasks[name], statuses.get(prefix + name, "pending")
    inside, width, height = (
        _draw(task.inner, Graph.of(task.inner), statuses, f"{prefix}{name}/") if task.inner else ("", BOX_WIDTH, 0)
    )
    note = f"{status}, up to {task.max_rounds} rounds" if task.until else status
    shape = (
        f'<rect width="{width}" height="{BOX_HEIGHT + height}" rx="6" stroke="#777" '
        f'fill="{COLOURS.get(status, "#eeeeee")}"/><text x="{width // 2}" y="19">{escape(name[:24])}</text>'
        f'<text x="{width // 2}" y="36" font-size="11" fill="#555">{note}</text>'
    )
    return shape + f'<g transform="translate(0 {BOX_HEIGHT})">{inside}</g>' * bool(inside), width, BOX_HEIGHT + height
