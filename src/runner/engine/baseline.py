"""The run of a sweep's first arm that pairwise scores hold another run's work against."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.spec.base import digest
from runner.store.measures import blamed_tasks
from runner.store.records import Result, RunRecord, Verdict

WIN, TIE, LOSS = 1.0, 0.5, 0.0


def pairwise_verdict(score: float, reason: str) -> Verdict:
    return Verdict(score=score, passed=score >= TIE, reason=reason)


@dataclass(frozen=True)
class Baseline:
    # None if the first arm has fewer repeats.
    record: RunRecord | None
    # Whether the run that is being scored is that run.
    is_self: bool = False

    @cached_property
    def _results(self) -> dict[tuple[str, str | None], Result]:
        # Arms that read different fields of an item give it different keys.
        results = self.record.results if self.record else []
        return {(r.task, digest(r.item)): r for r in results} | {(r.task, r.key): r for r in results}

    def result(self, task: str, key: str | None, item: Any) -> Result | None:
        return self._results.get((task, key)) or self._results.get((task, digest(item)))

    def work_hash(self, task: str, key: str | None, item: Any) -> str | bool:
        """Return a hash of the baseline's answer, or if it has none, whether that is its agent's fault."""
        result = self.result(task, key, item)
        return digest([result.work_hash, result.outputs]) if result else self._has_failed(task, key, None)

    def _has_failed(self, task: str, key: str | None, result: Result | None) -> bool:
        if result:
            return result.is_agents_failure
        return key is None and self.record is not None and task in blamed_tasks(self.record)

    def without_judge(self, task: str, key: str | None, item: Any, *, has_failed: bool) -> Verdict | None:
        """Return the verdict if there are no two answers to compare. Work that the agent failed loses to any other."""
        if self.is_self:
            return pairwise_verdict(TIE, "this is the baseline")
        theirs = self.result(task, key, item)
        if self._has_failed(task, key, theirs):
            return pairwise_verdict(*((TIE, "both arms failed") if has_failed else (WIN, "the baseline failed")))
        if theirs is None or theirs.status != "succeeded":
            return Verdict(score=None, passed=False, reason="the baseline has no result for it", failure="check")
        return pairwise_verdict(LOSS, "it failed, and the baseline did not") if has_failed else None
