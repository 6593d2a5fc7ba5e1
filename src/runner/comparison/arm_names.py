"""Short names for the arms of a sweep."""

import re
from collections.abc import Mapping

MAX_VALUE_CHARS = 40


def arm_name(arm: Mapping[str, str]) -> str:
    return " ".join(map(_short, arm.values()))


def _short(value: str) -> str:
    if re.fullmatch(r"-?\d+\.\d{9,}(e-?\d+)?", value):  # as a sampler draws them
        return f"{float(value):.3g}"
    line = " ".join(value.split()) or "''"
    half = MAX_VALUE_CHARS // 2
    return line if len(line) <= MAX_VALUE_CHARS else f"{line[:half]}…{line[1 - half :]}"
