"""The top-level keys that say what a sweep is after."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from runner.spec.base import Names, Spec, as_list

SCORE = "score/"
SPENDING = ("cost", "tokens", "time")


def _measure(name: str) -> str:
    if name not in SPENDING and not name.startswith(SCORE):
        raise ValueError(f"'{name}' is no measure. Write score/NAME, {', '.join(SPENDING)}, or a list of them.")
    return name


Measure = Annotated[str, AfterValidator(_measure)]


class SweepSettings(Spec):
    objective: Annotated[tuple[Measure, ...], BeforeValidator(lambda value: as_list(value or ()))] = ()
    # Scores such as a count of errors.
    lower_is_better: Names = ()

    def minimises(self, measure: str) -> bool:
        return measure in SPENDING or measure.removeprefix(SCORE) in self.lower_is_better
