"""comparison.html: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from runner.comparison import text_report
from runner.comparison.arm import Arm, Run
from runner.comparison.config_diff import config_diff
from runner.comparison.figures import Comparison
from runner.comparison.markup import Child, tag
from runner.comparison.plot import colour, plot
from runner.graph.templates import as_text
from runner.store.records import Result

MAX_COLUMNS, MAX_KEYS, MAX_RESULTS, MAX_FILES, MAX_PLOTS = 8, 60, 40, 3, 6
MAX_TEXT_CHARS, MAX_ITEM_CHARS = 6000, 160
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(comparison: Comparison, arms: Sequence[Arm]) -> str:
    title = " · ".join(dict.fromkeys(arm.spec.name for arm in arms))
    runs = sum(len(arm.runs) for arm in arms)
    sweeps = dict.fromkeys(run.record.sweep or run.record.id for arm in arms for run in arm.runs)
    facts = f"{len(arms)} arms, {runs} runs · {', '.join(sweeps)}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Comparison: {title}"),
        tag("style", files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
    )
    # The baseline and the best lead, so that they are among the columns that fit.
    columns = sorted(
        enumerate(arms), key=lambda p: (p[1].name != comparison.baseline, p[1].name not in comparison.best)
    )
    columns = sorted(columns[:MAX_COLUMNS], key=lambda pair: pair[0])
    body = tag(
        "body",
        tag("h1", title, tag("small", facts)),
        tag("p", "Scripted replies: no model was called.", class_="scripted") if comparison.scripted else None,
        tag("div", (tag("p", line) for line in text_report.verdicts(comparison)), class_="verdict"),
        _figures(comparison),
        tag("div", _plots(comparison), class_="plots"),
        _config(columns),
        _outputs(columns),
        _note(f"The columns show {MAX_COLUMNS} of {len(arms)} arms.") if len(arms) > MAX_COLUMNS else None,
    )
    return f"<!doctype html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', method='html')}\n"


def _note(text: str) -> Element:
    return tag("p", text, class_="note")


def _table(header: Iterable[Child], rows: Iterable[Iterable[Child]], kind: str) -> Element:
    head = tag("thead", tag("tr", (tag("th", cell) for cell in header)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body, class_=kind), class_="scroll")


def _arm(number: int, name: str) -> Element:
    return tag("span", name, class_=f"arm {colour(number)}")


def _figures(comparison: Comparison) -> list[Element]:
    marks = {arm.name: _arm(number, arm.name) for number, arm in enumerate(comparison.arms)}
    header, *rows = text_report.arms_table(comparison)
    parts = [_table(header, ([marks[name], *cells] for name, *cells in rows), "figures")]
    header, *rows = text_report.differences_table(comparison)
    if rows:
        parts.append(_table(header, ([marks[name], *map(_finding, cells)] for name, *cells in rows), "figures"))
    return [*parts, *map(_note, (*text_report.caveats(comparison), text_report.method(comparison)))]


def _finding(cell: str) -> Child:
    word = cell.rpartition(" ")[2]
    return tag("span", cell, class_=word) if word in ("better", "worse") else cell


def _plots(comparison: Comparison) -> list[Element | None]:
    costs = [arm.measures["cost"].mean for arm in comparison.arms]
    across = "cost" if any(costs) and None not in costs else "tokens"
    return [plot(comparison, across, up) for up in (*comparison.judged[: MAX_PLOTS - 1], "time")]


def _config(columns: list[tuple[int, Arm]]) -> list[Element]:
    if not (differing := list(config_diff([arm.spec for _, arm in columns]).items())):
        return []
    rows = (
        [key, *(_text(value) if value is not None else "–" for value in values)] for key, values in differing[:MAX_KEYS]
    )
    more = [_note(f"{len(differing) - MAX_KEYS} more keys differ.")] if len(differing) > MAX_KEYS else []
    return [
        tag("h2", "What differed"),
        _table(["key", *(_arm(n, arm.name) for n, arm in columns)], rows, "side"),
        *more,
    ]


def _outputs(columns: list[tuple[int, Arm]]) -> list[Element]:
    runs = [next((run for run in arm.runs if run.outcome == "succeeded"), arm.runs[0]) for _, arm in columns]
    results = [{result.unit: result for result in run.results} for run in runs]
    last_tasks = {task for _, arm in columns for task in arm.graph.last_tasks}

    def order(unit: str) -> tuple[bool, bool, bool]:
        own = [each[unit] for each in results if unit in each]
        marks = {(result.status, *(verdict.score for verdict in result.scores.values())) for result in own}
        is_same = all((result.text, result.outputs) == (own[0].text, own[0].outputs) for result in own)
        return len(marks) == 1, own[0].task not in last_tasks, is_same

    units = sorted(dict.fromkeys(unit for each in results for unit in each), key=order)
    rows = [
        [
            _subject(unit, results),
            *(_result(run, each[unit]) if unit in each else "–" for run, each in zip(runs, results, strict=True)),
        ]
        for unit in units[:MAX_RESULTS]
    ]
    header = [[_arm(n, arm.name), tag("small", run.record.id)] for (n, arm), run in zip(columns, runs, strict=True)]
    shown = f"{len(rows)} of {len(units):,} results" if len(rows) < len(units) else "The results"
    note = _note(f"{shown} of one run of each arm. Those that differ come first.")
    return [tag("h2", "Outputs"), note, _table(["task", *header], rows, "side")]


def _subject(unit: str, results: list[dict[str, Result]]) -> list[Child]:
    result = next(each[unit] for each in results if unit in each)
    item = "" if result.key is None or as_text(result.item) == result.key else as_text(result.item)
    return [unit, tag("small", item[:MAX_ITEM_CHARS], " …" * (len(item) > MAX_ITEM_CHARS)) if item else None]


def _result(run: Run, result: Result) -> list[Child]:
    parts: list[Child] = (
        [tag("p", f"{result.status}: {result.error}"[:MAX_TEXT_CHARS], class_="worse")] if result.error else []
    )
    for name, verdict in result.scores.items():
        score = "unscored" if verdict.score is None else text_report.number(verdict.score)
        state = "better" if verdict.passed else "worse"
        parts.append(tag("span", f"{name} {score}", class_=f"score {state}", title=verdict.reason[:MAX_TEXT_CHARS]))
    parts.append(_text(result.text or ("" if result.data is None else as_text(result.data))))
    for name in list(result.outputs)[:MAX_FILES]:
        path = run.folder.artifacts / result.unit / name
        if path.is_file() and not path.is_symlink():
            with path.open(encoding="utf-8", errors="replace") as file:
                content = file.read(MAX_TEXT_CHARS + 1)
            parts += [tag("small", name), None if "\0" in content else _text(content)]
    return parts


def _text(text: str) -> Element:
    return tag("pre", text[:MAX_TEXT_CHARS].strip(), " …" if len(text) > MAX_TEXT_CHARS else None)
