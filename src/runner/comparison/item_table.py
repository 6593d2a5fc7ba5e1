"""The table of the comparison page that has a row for each item, with every arm's and every repeat's answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from runner.comparison.arms import Arm, Run
from runner.comparison.items import ItemIds
from runner.store.records import Result

MAX_FILES = 3
# Past these a browser takes too long to open the page. Long texts are cut short first.
MAX_ANSWERS, TEXT_CHARS_IN_ALL = 100_000, 20_000_000
MAX_TEXT_CHARS = 6000


@dataclass
class Row:
    # By arm.
    answers: dict[str, list[tuple[Run, Result]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def results(self) -> list[Result]:
        return [result for answers in self.answers.values() for _, result in answers]

    @property
    def example(self) -> Result:
        """A result that has the whole item, as one from a saved baseline has not."""
        return max(self.results, key=lambda result: bool(result.fingerprint))

    @property
    def is_flip(self) -> bool:
        """Whether two arms differ in a score's mean, or in how often the agent failed."""
        means: dict[str | None, set[float]] = defaultdict(set)
        for answers in self.answers.values():
            values: dict[str | None, list[float]] = defaultdict(list)
            for _, result in answers:
                values[None] += [result.is_agents_failure] * (result.status == "succeeded" or result.is_agents_failure)
                for name, verdict in result.scores.items():
                    values[name] += [] if verdict.score is None else [verdict.score]
            for measure in (each for each in values if values[each]):
                means[measure].add(round(fmean(values[measure]), 12))
        return any(len(each) > 1 for each in means.values())

    @property
    def has_failure(self) -> bool:
        return not all(result.has_passed for result in self.results)


@dataclass(frozen=True)
class ItemTable:
    # Each with the names of the filters that show it.
    rows: list[tuple[Row, list[str]]]
    left_out: int
    text_chars: int

    @classmethod
    def of(cls, arms: Sequence[Arm]) -> ItemTable:
        """Flips come first, then failures, and among equals the results of the last tasks."""
        last_tasks = {task for arm in arms for task in arm.graph.last_tasks}
        marked = [(row, ["flips"] * row.is_flip + ["failures"] * row.has_failure) for row in _rows(arms)]
        marked.sort(key=lambda pair: ("flips" not in pair[1], not pair[1], pair[0].example.task not in last_tasks))
        rows, answers = [], 0
        for row, filters in marked:
            if (answers := answers + len(row.results)) > MAX_ANSWERS:
                break
            rows.append((row, filters))
        return cls(rows, len(marked) - len(rows), min(MAX_TEXT_CHARS, TEXT_CHARS_IN_ALL // max(1, answers)))

    def count(self, name: str) -> int:
        return sum(name in filters for _, filters in self.rows)

    def output_files(self, run: Run, result: Result) -> Iterator[tuple[str, str]]:
        """Yield the name and the start of a result's first files. A binary file has no text."""
        for name in list(result.outputs)[:MAX_FILES]:
            path = run.folder and run.folder.artifacts / result.unit / name
            if f"outputs/{result.unit}/{name}" in run.record.withheld:
                yield f"{name} (holds a secret)", ""
            elif path and path.is_file() and not path.is_symlink():
                with path.open(encoding="utf-8", errors="replace") as file:
                    content = file.read(self.text_chars - 1) + "…" * len(file.read(1))
                yield name, "" if "\0" in content else content


def _rows(arms: Sequence[Arm]) -> list[Row]:
    tasks = [[name for name, task in arm.setup.pipeline.tasks.items() if task.for_each is not None] for arm in arms]
    ids, rows = ItemIds(arms, tasks, None), defaultdict[object, Row](Row)
    for arm in arms:
        for run in arm.samples:
            for item, result in zip(ids.of(run.record.results), run.record.results, strict=True):
                rows[result.task, item].answers[arm.name].append((run, result))
    return list(rows.values())
