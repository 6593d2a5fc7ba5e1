"""Whatever goes wrong, a client gets `{"ok": false, "error": ...}` and a status that fits."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from runner.errors import UserError, is_disk_full
from runner.server.access import too_large
from runner.server.bridge import Bridge
from runner.server.schemas import Refused

EXPECTED = (Refused, UserError, RequestValidationError, HTTPException)
NOT_JSON = 'the body must be a JSON object in UTF-8, such as {"message": "Hello"}.'


def as_refusal(bridge: Bridge, error: Exception) -> Refused:
    refused = _refusal(bridge, error)
    # An error may quote what was sent, which need not be UTF-8.
    refused.problem.error = bridge.project.redact(refused.problem.error).encode(errors="replace").decode()
    return refused


def _refusal(bridge: Bridge, error: Exception) -> Refused:
    match error:
        case Refused():
            return error
        case UserError():
            return Refused(400, str(error))
        case RequestValidationError():
            return Refused(400, _what_is_wrong(error))
        case HTTPException(status_code=413):
            return too_large(bridge.serve)
        case HTTPException(status_code=400):
            return Refused(400, NOT_JSON)
        case HTTPException():
            return Refused(error.status_code, f"{error.detail}. /docs lists the endpoints.", headers=error.headers)
    if is_disk_full(error):
        return Refused(507, "the bridge's disk is full.")
    logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
    return Refused(500, "the bridge has met a fault. Its log has the details.")


def _what_is_wrong(error: RequestValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"][1:]))[:100]
    if not key or problem["type"] == "json_invalid":
        return NOT_JSON
    if problem["type"] == "extra_forbidden":
        return f"{key}: a client cannot set this. /docs lists the keys that it can."
    return f"{key}: {problem['msg']}."
