"""Reads a failed call: whose failure it is, whether another try can help, and what the user can do.

The harness guesses its codes from the message, so the HTTP status and the provider's own error come first.
"""

import re
from typing import Any, NamedTuple

from runner.errors import AccountRefused, Outage, TaskError
from runner.spec.agent import Model


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


def _glm(*codes: int) -> str:
    return rf'"code": ?"?(?:{"|".join(map(str, codes))})\b'


# DashScope's and Gemini's limits by the minute have the words of OpenAI's empty balance.
PASSING_QUOTA = _pattern(r"(?<!free )allocated quota exceeded|#token-limit|gemini-api/docs/rate-limits")
# Anthropic and DashScope report an empty balance with the status 400 or 403, and OpenAI and GLM with 429.
EMPTY_BALANCE = _pattern(
    r"credit balance is too low|billing_error|reached your specified api usage limits|arrearage|in good standing"
    rf"|billoverdue|freetieronly|free allocated quota|余额不足|欠费|{_glm(1113)}"
)
# GLM's locked accounts, and its plans that have expired or are used up for hours or days.
ACCOUNT_LIMIT = _pattern(_glm(1110, 1112, 1121, 1304, 1308, 1309, 1310))
CONTENT_REFUSED = _pattern(
    r"moderation|flagged|content.?(filter|policy)|data_?inspection_?failed|finish_reason: sensitive|\brefus(al|ed to)"
    rf"|{_glm(1301)}"
)
# Every request would get the same answer, so it says nothing about the agent.
SETTING_REFUSED = _pattern(
    r"unsupported.(parameter|value)|unknown parameter|unrecognized request argument|model not exist"
    r"|does not support (tools|thinking)|(is|are) not supported (for|with|on|by)|invalid schema for function"
    r"|`temperature` is deprecated|requires --(jinja|enable-auto-tool-choice)|invalid max_tokens value"
    rf"|max_tokens is too large|range of max_tokens should be|{_glm(1211)}"
)
# One request is over OpenAI's limit for a whole minute.
OVER_RATE_LIMIT = _pattern(r"request too large for .{0,200}per min")
RATE_LIMITED = _pattern(rf"rate.?limit|throttling|limit_requests|{_glm(1302, 1303)}")
OVERLOADED = _pattern(rf"overloaded|insufficient_system_resource|service.?unavailable|slow.down|{_glm(1305)}")
# The harness's failure codes for a request or a reply that is itself at fault.
AGENT_CODES = ("INVALID_REQUEST", "EMPTY_RESPONSE", "MALFORMED_RESPONSE")
WINDOW_EXCEEDED = "CONTEXT_WINDOW_EXCEEDED"
FIXES = {
    "TRANSPORT": "Check the model's base_url, the network and any proxy.",
    "RATE_LIMIT": "Lower `concurrency`, or resume later.",
}


class Diagnosis(NamedTuple):
    error: TaskError
    # What `Backoff` knows the failure as. Empty if another try cannot help.
    code: str


def diagnose(failure: dict[str, str], report: dict[str, Any], model: Model) -> Diagnosis:
    """`failure` is the harness's account. `report` has the provider's `status` and `error`, if it gave them."""
    message, status, body = failure["message"].rstrip("."), report.get("status", 200), report.get("error", "")
    if status == 200 and body and failure["code"] == "TRANSPORT":  # the harness could not read the error
        message, failure = body, {**failure, "code": "SERVER"}
    kind, code, fix = _cause(failure["code"], status, f"{message} {body}", model.api_key_env or "api_key_env")
    return Diagnosis(kind(f"the call to {model.id} failed ({code or failure['code']}): {message}. {fix}".strip()), code)


def _cause(code: str, status: int, text: str, key: str) -> tuple[type[TaskError], str, str]:
    is_passing = PASSING_QUOTA.search(text)
    if status == 402 or EMPTY_BALANCE.search(text) or (code == "QUOTA" and not is_passing):
        return AccountRefused, "", f"Top up the account behind {key}."
    if ACCOUNT_LIMIT.search(text):
        return AccountRefused, "", f"Check the account and the plan behind {key}."
    if (code == WINDOW_EXCEEDED and status != 429) or "Context size has been exceeded" in text:
        return TaskError, "", "It does not fit the window even with compaction. Use a larger one, or give it less."
    if status in (400, 422, 500) and SETTING_REFUSED.search(text):
        return AccountRefused, "", "Change the model's settings."
    if status in (400, 413, 422) or (status in (200, 403) and CONTENT_REFUSED.search(text)):
        return TaskError, "", ""
    if status in (401, 403) or (code == "AUTH" and status < 400 and "authentication" in text.lower()):
        return AccountRefused, "", f"Check the key in {key}."
    if status == 404:
        return AccountRefused, "", "Check the model's id and base_url."
    if OVER_RATE_LIMIT.search(text):
        return Outage, "", "Lower the model's max_tokens, or raise the account's limit."
    if status == 429 or is_passing or (status == 200 and RATE_LIMITED.search(text)):
        return Outage, "RATE_LIMIT", FIXES["RATE_LIMIT"]
    if status in (502, 503, 504, 529) or OVERLOADED.search(text):
        return Outage, "OVERLOADED", ""
    if code in AGENT_CODES and status < 408 and not re.search("server_error|api_error", text):
        return TaskError, code, ""
    code = code if code in ("TRANSPORT", "STREAM_CLOSED", "TIMEOUT") else "SERVER"
    return Outage, code, FIXES.get(code, "")
