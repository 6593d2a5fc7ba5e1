"""Short names for the arms of a sweep."""

import re
from collections.abc import Mapping

LONGEST_VALUE = 40


def arm_name(arm: Mapping[str, str]) -> str:
    return " ".join(map(_short, arm.values()))


def _short(value: str) -> str:
    if re.fullmatch(r"-?\d+\.\d{9,}(e-?\d+)?", value):  # as a sampler draws them
        return f"{float(value):.3g}"
    line = " ".join(value.split()) or "''"
    half = LONGEST_VALUE // 2
    return line if len(line) <= LONGEST_VALUE else f"{line[:half]}…{line[1 - half :]}"
