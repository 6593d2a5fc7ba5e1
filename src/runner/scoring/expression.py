"""`expr`: an expression that is true, or gives the score."""

from runner.engine.checks import Work, as_verdict
from runner.graph.templates import evaluate
from runner.spec.base import Expression
from runner.spec.task import Check
from runner.store.records import Verdict


class ExpressionCheck(Check):
    expression_keys = ("expr",)

    expr: Expression

    async def evaluate(self, work: Work) -> Verdict:
        value = await evaluate(self.expr, {**work.variables, "text": work.text()})
        is_verdict = isinstance(value, int | float) or (isinstance(value, dict) and value.keys() & {"score", "passed"})
        return as_verdict(value if is_verdict else bool(value), f"this must hold: {self.expr}")
