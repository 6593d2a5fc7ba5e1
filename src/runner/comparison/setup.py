"""What a comparison needs to know of how an arm was set up. A saved baseline holds this in place of the spec."""

from collections.abc import Sequence
from typing import Any, Self

from runner.graph.definition import leaves, scorer_definitions
from runner.graph.templates import as_text
from runner.spec.base import digest
from runner.spec.pipeline import Pipeline
from runner.spec.run import RunSpec
from runner.spec.settings import Settings
from runner.store.records import Record

MAX_BRIEF_CHARS = 60
COMPARED_SETTINGS = ("objective", "lower_is_better", "stop", "tolerance", "repeats")


def brief(value: Any) -> str:
    """Return a value as text, or if that is long, a hash that stands for it."""
    text = as_text(value)
    return text if len(text) <= MAX_BRIEF_CHARS else f"#{digest(text)[:12]}"


class Setup(Record):
    name: str
    pipeline: Pipeline
    settings: Settings
    # The options, inputs and other keys that it was given.
    choices: dict[str, str]
    # Each score's definitions, as dotted keys with their values. A run that was resumed after an edit adds one.
    scorers: dict[str, list[list[tuple[str, str]]]]
    is_first_of_sweep: bool = False

    @classmethod
    def of(cls, specs: Sequence[RunSpec], *, is_first_of_sweep: bool) -> Self:
        first, scorers = specs[0], dict[str, list[list[tuple[str, str]]]]()
        for name, parts in (each for spec in specs for each in scorer_definitions(spec).items()):
            scorers.setdefault(name, []).append([(k, brief(value)) for part in parts for k, value in leaves(part, "")])
        return cls(
            name=first.name,
            pipeline=first.pipeline,
            settings=Settings(**{key: getattr(first.settings, key) for key in COMPARED_SETTINGS}),
            choices=_choices(first),
            scorers=scorers,
            is_first_of_sweep=is_first_of_sweep,
        )


def _choices(spec: RunSpec) -> dict[str, str]:
    typed = dict(override.lstrip("+").partition("=")[::2] for override in spec.overrides)
    skipped = {"hydra", "hydra/launcher", "hydra/sweeper", *Settings.model_fields}
    found = {**spec.choices, **{key: value for key, value in typed.items() if key not in spec.choices}}
    found |= {f"inputs.{name}": as_text(value) for name, value in spec.inputs.items()}
    return {key: value for key, value in found.items() if key.partition(".")[0] not in skipped}
