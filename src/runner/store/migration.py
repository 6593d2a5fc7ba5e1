"""Reads what format 1 stored as today's format. Nothing outside this module knows the old one."""

import json
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from runner.store.records import is_judge, score_role, unit_id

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


def migrate_record(stored: Stored) -> Stored:
    """Migrate a run.json."""
    for task in stored["tasks"].values():
        task["failure"] = _failure(task)
        for result in task["results"]:
            _migrate_result(result, [])
    return stored


def migrate_events(events: list[Stored], spec_file: Path) -> list[Stored]:
    """Migrate a journal in place, up to the event that says that today's format goes on from there."""
    old = list(takewhile(lambda event: event.get("format", 1) == 1, events))
    upgrade = events[len(old)] if len(old) < len(events) else {}
    rehashed, judged = upgrade.get("fingerprints", {}), _judged_scores(spec_file) if old else {}
    failures: dict[str, str | None] = {}
    for event in old:
        owner = event.get("result", event)
        if event["type"] in ("attempt", "spent", "decided"):
            event["unit"] = unit_id(event["task"], event.get("key"))
        elif event["type"] == "result":
            _migrate_result(owner, judged.get(owner["task"], []))
            failures[owner["unit"]] = owner["failure"]
            for name, verdict in owner.get("scores", {}).items():
                verdict["scorer"] = upgrade.get("scorers", {}).get(owner["task"], {}).get(name, "")
        elif event["type"] == "task":
            _migrate_task(event, failures)
        elif event["type"] == "team":
            names = {"cards": "board_tasks", "mail": "messages"}
            event["change"] = {names.get(key, key): value for key, value in event["change"].items()}
        if "fingerprint" in owner:
            owner["fingerprint"] = rehashed.get(owner["fingerprint"], owner["fingerprint"])
    return events


def _failure(stored: Stored) -> str | None:
    found = (name for name, message in FAILURES.items() if message.search(stored.get("error") or ""))
    return stored.get("failure") or next(found, "agent") if stored["status"] == "failed" else None


def _migrate_result(result: Stored, judged: list[str]) -> None:
    result |= {"unit": unit_id(result["task"], result.get("key")), "failure": _failure(result)}
    # Judges were numbered in the order of their calls, and those of the scores came last.
    sessions, scores = result.get("sessions", {}), result.get("scores", {})
    called = [key for key in judged if key in scores and not scores[key].get("reason", "").endswith("does not exist")]
    for name, role in zip(reversed(called), reversed([role for role in sessions if is_judge(role)]), strict=False):
        sessions[score_role(name)] = sessions.pop(role)
        scores[name]["sessions"] = {score_role(name): sessions[score_role(name)]}


def _migrate_task(event: Stored, failures: dict[str, str | None]) -> None:
    if "keys" in event:
        event["units"] = [unit_id(event["task"], key) for key in event["keys"]]
    if event["status"] == "failed":
        found = [failure for unit in event.get("units", []) if (failure := failures.get(unit))]
        event.setdefault("failure", "agent" if "agent" in found or not found else found[0])
        if counts := re.match(r"\d+ of (\d+) items failed", event["error"]):
            event["not_started"] = int(counts[1]) - len(event["units"])


def _judged_scores(spec_file: Path) -> dict[str, list[str]]:
    """Name each task's scores that a judge gives."""
    with suppress(OSError, ValueError):  # a sweep has no spec
        tasks = json.loads(spec_file.read_bytes())["pipeline"]["tasks"]
        scores = {name: task.get("scores", {}) for name, task in tasks.items()}
        return {name: [key for key in each if "judge" in each[key]] for name, each in scores.items()}
    return {}
