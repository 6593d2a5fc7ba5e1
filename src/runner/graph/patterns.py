"""A user's regex on a model's text. That can take for ever, so it is called in a worker."""

import re

from runner.errors import TaskError


def is_found(pattern: str, text: str) -> bool:
    try:
        return bool(re.search(pattern, text, re.MULTILINE))
    except re.error as error:
        raise TaskError(f"the regex is not valid: {error}") from error
