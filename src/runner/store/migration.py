"""Reads what format 1 stored as today's format. Nothing outside this module knows the old one."""

import json
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from runner.spec.pipeline import Pipeline
from runner.store.measures import measure
from runner.store.records import RunRecord, is_judge, judge_role, unit_id

Stored = dict[str, Any]
# Format 1 did not say whose failure it was, so the message must.
FAILURES = {
    "account": re.compile(r"the model call failed \((AUTH|QUOTA)\)"),
    "outage": re.compile(
        r"the model call failed \((?!INVALID_REQUEST|CONTEXT_WINDOW|EMPTY_RESPONSE|MALFORMED_RESPONSE)"
        r"|the harness runtime died|^node \S+ was lost"
    ),
    "check": re.compile(r"^the check '[^']+' could not be carried out"),
}


def migrate_spec(stored: Stored) -> Stored:
    return {"agent_ids" if key == "seats" else key: value for key, value in stored.items()}


def migrate_record(stored: Stored, spec_file: Path) -> RunRecord:
    """Migrate a run.json."""
    outline, lower_is_better, _ = _from_spec(spec_file)
    for name, task in stored["tasks"].items():
        task |= {"failure": _failure(task), **outline.get(name, {"score_names": list(task["scores"])})}
        for result in task["results"]:
            _migrate_result(result, [])
    if (record := RunRecord.model_validate({**stored, "lower_is_better": lower_is_better})).tasks:
        measure(record)
    return record


def migrate_events(events: list[Stored], spec_file: Path) -> list[Stored]:
    """Migrate a journal in place, up to the event that says that today's format goes on from there."""
    old = list(takewhile(lambda event: event.get("format", 1) == 1, events))
    upgrade = events[len(old)] if len(old) < len(events) else {}
    outline, lower_is_better, judged = _from_spec(spec_file) if old else ({}, [], {})
    failures: dict[str, str | None] = {}
    for event in old:
        owner = event.get("result", event)
        if event["type"] in ("attempt", "spent", "decided"):
            event["unit"] = unit_id(event["task"], event.get("key"))
        elif event["type"] == "started":
            event["tasks"] = {name: outline.get(name, {}) for name in event.get("tasks", [])}
            event["lower_is_better"] = lower_is_better
        elif event["type"] == "result":
            _migrate_result(owner, judged.get(owner["task"], []))
            failures[owner["unit"]] = owner["failure"]
            for name, verdict in owner.get("scores", {}).items():
                verdict["scorer"] = upgrade.get("scorers", {}).get(owner.get("fingerprint"), {}).get(name, "")
        elif event["type"] == "task":
            _migrate_task(event, failures)
        elif event["type"] == "team":
            names = {"cards": "board_tasks", "mail": "messages"}
            event["change"] = {names.get(key, key): value for key, value in event["change"].items()}
        if "fingerprint" in owner:
            owner["fingerprint"] = upgrade.get("fingerprints", {}).get(owner["fingerprint"], owner["fingerprint"])
    return events


def format_1_role(role: str) -> str:
    """Return the role that a check's judge had. Format 1 only numbered them."""
    return re.sub(r"^judge\.[^.]+\.(?=\d)", "judge", role)


def _failure(stored: Stored) -> str | None:
    found = (name for name, message in FAILURES.items() if message.search(stored.get("error") or ""))
    return stored.get("failure") or next(found, "agent") if stored["status"] == "failed" else None


def _migrate_result(result: Stored, judged: list[str]) -> None:
    result |= {"unit": unit_id(result["task"], result.get("key")), "failure": _failure(result)}
    # Judges were numbered in the order of their calls, and those of the scores came last.
    sessions, scores = result.get("sessions", {}), result.get("scores", {})
    called = [key for key in judged if key in scores and not scores[key].get("reason", "").endswith("does not exist")]
    for name, role in zip(reversed(called), reversed([role for role in sessions if is_judge(role)]), strict=False):
        sessions[judge_role(name)] = sessions.pop(role)
        scores[name]["sessions"] = {judge_role(name): sessions[judge_role(name)]}


def _migrate_task(event: Stored, failures: dict[str, str | None]) -> None:
    if "keys" in event:
        event["units"] = [unit_id(event["task"], key) for key in event["keys"]]
    if event["status"] == "failed":
        found = [failure for unit in event.get("units", []) if (failure := failures.get(unit))]
        event.setdefault("failure", "agent" if "agent" in found or not found else found[0])
        if counts := re.match(r"\d+ of (\d+) items failed", event["error"]):
            event["not_started"] = int(counts[1]) - len(event["units"])


def _from_spec(spec_file: Path) -> tuple[dict[str, Stored], list[str], dict[str, list[str]]]:
    """Return the outline of the tasks, `lower_is_better`, and each task's scores that a judge gives."""
    from runner.graph.order import Graph, outline

    with suppress(OSError, ValueError, LookupError):  # a sweep has no spec
        stored = json.loads(spec_file.read_bytes())
        pipeline = Pipeline.model_validate(stored["pipeline"])
        judged = {name: [k for k, v in task.scores.items() if v.uses.judge] for name, task in pipeline.tasks.items()}
        return outline(pipeline, Graph.of(pipeline)), stored["settings"].get("lower_is_better", []), judged
    return {}, [], {}
