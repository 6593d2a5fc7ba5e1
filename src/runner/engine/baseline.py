"""The run of a sweep's first arm that pairwise scores hold another run's work against."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from runner.spec.base import digest
from runner.store.measures import blamed_tasks
from runner.store.records import Result, RunRecord, Verdict, unit_id

WIN, TIE, LOSS = 1.0, 0.5, 0.0


def pairwise_verdict(score: float, reason: str) -> Verdict:
    return Verdict(score=score, passed=score >= TIE, reason=reason)


class Scored(Protocol):
    """A unit of the run that is being scored."""

    @property
    def name(self) -> str: ...
    @property
    def key(self) -> str | None: ...
    @property
    def item(self) -> Any: ...


@dataclass(frozen=True)
class Baseline:
    # None if the first arm has fewer repeats.
    record: RunRecord | None
    # Whether the run that is being scored is that run.
    is_self: bool = False
    # For a pipeline inside a task: the baseline's unit that it is held against, and whether its agent failed that.
    caller: str | None = None
    has_failed: bool = False

    @cached_property
    def _results(self) -> dict[tuple[str, str | None], Result]:
        # Arms that read different fields of an item give it different keys.
        results = self.record.all_results if self.record else []
        wholes = [(r.unit.rpartition("/")[0] if r.key else r.unit, r) for r in results if r.round is None]
        return {(task, digest(r.item)): r for task, r in wholes} | {(task, r.key): r for task, r in wholes}

    @cached_property
    def by_unit(self) -> dict[str, Result]:
        return {result.unit: result for result in (self.record.all_results if self.record else ())}

    def result(self, unit: Scored) -> Result | None:
        task = unit_id(self.caller, unit.name)
        return self._results.get((task, unit.key)) or self._results.get((task, digest(unit.item)))

    def inside(self, unit: Scored) -> Baseline:
        """Return it for the pipeline inside this unit. Of a loop, the last rounds are held against each other."""
        theirs = self.result(unit)
        inner = replace(
            self, caller="-", has_failed=bool(theirs and theirs.is_agents_failure) or self._has_failed(unit)
        )
        if theirs and theirs.status == "succeeded":
            inner = replace(inner, caller=theirs.unit if theirs.inner is not None else theirs.parts[-1])
        vars(inner).update(_results=self._results, by_unit=self.by_unit)
        return inner

    def work_hash(self, unit: Scored) -> str | bool:
        """Return a hash of the baseline's answer, or if it has none, whether that is its agent's fault."""
        result = self.result(unit)
        return digest([result.work_hash, result.outputs]) if result else self._has_failed(unit)

    def _has_failed(self, unit: Scored) -> bool:
        if result := self.result(unit):
            return result.is_agents_failure
        if self.caller is not None:
            return self.has_failed
        return unit.key is None and self.record is not None and unit.name in blamed_tasks(self.record)

    def without_judge(self, unit: Scored, *, has_failed: bool) -> Verdict | None:
        """Return the verdict if there are no two answers to compare. Work that the agent failed loses to any other."""
        if self.is_self:
            return pairwise_verdict(TIE, "this is the baseline")
        theirs = self.result(unit)
        if self._has_failed(unit):
            return pairwise_verdict(*((TIE, "both arms failed") if has_failed else (WIN, "the baseline failed")))
        if theirs is None or theirs.status != "succeeded":
            return Verdict(score=None, passed=False, reason="the baseline has no result for it", failure="check")
        return pairwise_verdict(LOSS, "it failed, and the baseline did not") if has_failed else None
