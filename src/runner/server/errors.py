"""Whatever goes wrong, a client gets `{"ok": false, "error": ...}` and a status that fits."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from runner.errors import UserError, is_disk_full
from runner.server.access import too_large
from runner.server.bridge import Bridge
from runner.server.schemas import ApiError

EXPECTED = (ApiError, UserError, RequestValidationError, HTTPException)
NOT_JSON = 'the body must be a JSON object in UTF-8, such as {"message": "Hello"}.'


def to_api_error(bridge: Bridge, error: Exception) -> ApiError:
    api_error = _convert(bridge, error)
    # An error may quote what was sent, which need not be UTF-8.
    api_error.problem.error = bridge.project.redact(api_error.problem.error).encode(errors="replace").decode()
    return api_error


def _convert(bridge: Bridge, error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case UserError():
            return ApiError(400, str(error))
        case RequestValidationError():
            return ApiError(400, _validation_message(error))
        case HTTPException(status_code=413):
            return too_large(bridge.serve)
        case HTTPException(status_code=400):
            return ApiError(400, NOT_JSON)
        case HTTPException():
            return ApiError(error.status_code, f"{error.detail}. /docs lists the endpoints.", headers=error.headers)
    if is_disk_full(error):
        return ApiError(507, "the bridge's disk is full.")
    logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
    return ApiError(500, "the bridge has met a fault. Its log has the details.")


def _validation_message(error: RequestValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"][1:]))[:100]
    if not key or problem["type"] == "json_invalid":
        return NOT_JSON
    if problem["type"] == "extra_forbidden":
        return f"{key}: a client cannot set this. /docs lists the keys that it can."
    return f"{key}: {problem['msg']}."
