"""A unit's id is a path, so that work can lie inside other work."""

from runner.store.journal import State


def test_work_inside_an_item_has_its_own_result_and_is_charged_to_the_outer_task():
    state, inner = State("run", "."), "each/一/draft/2"
    result = {"unit": inner, "task": "draft", "status": "succeeded", "text": "done"}
    for event in (
        {"type": "started", "tasks": {"each": {}}},
        {"type": "attempt", "unit": inner},
        {"type": "spent", "unit": inner, "judge": False, "usage": {"calls": 1}},
        {"type": "result", "result": result},
        {"type": "scored", "unit": inner, "check": "good", "verdict": {"score": 0.5, "passed": True}},
    ):
        state.apply({"time": 0, **event})
    assert (state.record.tasks["each"].status, state.record.tasks["each"].calls) == ("running", 1)
    assert (state.attempts[inner], state.results[inner].scores["good"].score) == (1, 0.5)
