"""Command-line overrides as people type them. Hydra's lists, quotes and sweeps keep their meaning."""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, islice
from numbers import Number
from pathlib import PurePath
from typing import Any

from hydra.core.override_parser import types as parsed
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner.errors import UserError
from runner.limits import JOBS, VALUE_DEPTH

_OVERRIDE = re.compile(r"(\+\+|\+|~|)([\w.@/:-]+)(?:=(.*))?", re.DOTALL)
_QUOTED = r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*\""""
_SWEEP_FUNCTION = re.compile(r"(range|choice|glob|interval|sort|shuffle|tag|int|float|str|bool)\(.*\)", re.DOTALL)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d+)?", re.ASCII)
# 1e6 and 2.5e-05, but not 12e3 or 1e34, which may be the start of a hash.
_SCIENTIFIC = re.compile(r"-?\d+(\.\d+)?[eE][-+]\d{1,2}|\d(\.\d+)?e\d", re.ASCII)
# Hydra's parser keeps state.
_parser_lock = threading.Lock()
_LITERALS = {"null": None, "true": True, "false": False}


@dataclass(frozen=True)
class Override:
    prefix: str
    key: str
    text: str | None

    @classmethod
    def parse(cls, argument: str) -> Override:
        match = _OVERRIDE.fullmatch(argument)
        if not match or (match[3] is None and match[1] != "~"):
            raise UserError(f"cannot read '{argument}'. {_syntax_hint(argument)}")
        if argument != argument.encode(errors="replace").decode():
            raise UserError(f"the value of {match[2]} is not UTF-8. Set the terminal and LANG to UTF-8.")
        return cls(*match.groups())

    def __str__(self) -> str:
        return f"{self.prefix}{self.key}" + ("" if self.text is None else f"={self.text}")

    @cached_property
    def as_text(self) -> str:
        """The value for a key that takes text: as typed, less Hydra's quotes."""
        text = self.text or ""
        if re.fullmatch(_QUOTED, text, re.DOTALL) and isinstance(unquoted := _hydra_value(text), str):
            return unquoted
        return text.replace("\\,", ",")

    @cached_property
    def value(self) -> Any:
        """The value for any other key. A number that would not read back as typed, such as 1.10, stays text."""
        text = self.text or ""
        if text.lower() in _LITERALS:
            return _LITERALS[text.lower()]
        if _NUMBER.fullmatch(text) and str(number := float(text) if "." in text else int(text)) == text:
            return number
        if _SCIENTIFIC.fullmatch(text):
            return float(text)
        return self._parse_collection(text) if text[:1] + text[-1:] in ("[]", "{}") else self.as_text

    def _parse_collection(self, text: str) -> Any:
        """Parse a list or mapping in Hydra's grammar or JSON, or a list that neither takes, such as [it's,f(x)]."""
        _check_depth(text, f"the value of {self.key}")
        if (collection := _hydra_value(text)) is not None:
            return collection
        with suppress(ValueError):
            return json.loads(text)
        is_list = text[0] == "[" and _skip_enclosed(text, 0) == len(text)
        return replace(self, text=text[1:-1]).as_list if is_list else self.as_text

    @property
    def as_list(self) -> list[Any]:
        """The values between its commas."""
        return [replace(self, text=piece.strip()).value for piece in _split(self.text or "") if piece.strip()]

    def for_hydra(self) -> str:
        """Write this override in Hydra's strict grammar."""
        return str(self if self.text is None else replace(self, text=quote(self.value)))

    def sweep(self, options: Callable[[str], list[str]]) -> list[Override]:
        """Return an override for each value that this one sweeps over. `options` lists a group's, for glob()."""
        if self.text is None:
            return [self]
        function = self.sweep_function
        if function is None or not function.is_sweep_override():
            pieces = _split(self.text)
            return [self] if len(pieces) == 1 else [replace(self, text=piece.strip()) for piece in pieces]
        if not function.is_discrete_sweep():
            raise UserError(f"{self}: an interval needs a sweeper that samples it, such as hydra/sweeper=optuna.")
        if isinstance(glob := function.value(), parsed.Glob):
            values: list[Any] = glob.filter(options(self.key))
        else:
            values = [_unmask(value) for value in islice(function.sweep_iterator(), JOBS + 1)]
        if not values:
            raise UserError(f"{self} has no values to sweep over.")
        return [replace(self, text=quote(value)) for value in values]

    @property
    def sweep_function(self) -> parsed.Override | None:
        """Hydra's reading of a value such as range(1,4)."""
        return _parse(self.text) if self.text and _SWEEP_FUNCTION.fullmatch(self.text) else None


def _syntax_hint(argument: str) -> str:
    if "＝" in argument:
        return "Write a plain '=', not '＝'."
    if argument.endswith((".yaml", ".yml")):
        return f"Keep the file in pipelines/, and write pipeline={PurePath(argument).stem}."
    return "Write key=value, with quotes around a value that has spaces."


def quote(value: Any) -> str:
    """Write a value so that Hydra, and `Override`, read it back."""
    if not _has_bare_keys(value):
        return json.dumps(value, ensure_ascii=False, default=str)  # Hydra's grammar has no quoted keys
    if isinstance(value, list | tuple):
        return f"[{','.join(map(quote, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{quote(each)}" for key, each in value.items()) + "}"
    if value is None or isinstance(value, Number):
        return "null" if value is None else str(value).lower()
    return str(value) if _is_bare(str(value)) else parsed.QuotedString(str(value), parsed.Quote.single).with_quotes()


def _is_bare(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][\w./-]*", text, re.ASCII)) and text.lower() not in (*_LITERALS, "inf", "nan")


def _has_bare_keys(value: Any) -> bool:
    if isinstance(value, dict):
        return all(_is_bare(str(key)) and _has_bare_keys(each) for key, each in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_bare_keys, value))


def _check_depth(text: str, name: str) -> None:
    if max(accumulate((char in "[{") - (char in "]}") for char in text), default=0) > VALUE_DEPTH:
        raise UserError(f"{name} is nested deeper than the limit of {VALUE_DEPTH} levels.")


def _split(text: str) -> list[str]:
    """Cut at commas. A quote or bracket protects them only where it opens a value: `it's` is no quotation."""
    _check_depth(text, f"'{text[:20]}...'")
    pieces, start = [], 0
    while start <= len(text):
        comma = re.compile(r"(?<!\\),|\Z").search(text, _skip_enclosed(text, start))
        assert comma
        pieces.append(text[start : comma.start()])
        start = comma.start() + 1
    return pieces


def _skip_enclosed(text: str, start: int) -> int:
    opening = re.compile(rf"\s*(?:({_QUOTED})|(\[|\$?\{{))", re.DOTALL).match(text, start)
    if not opening or opening[1]:
        return opening.end() if opening else start
    depth = 1
    for token in re.compile(rf"{_QUOTED}|([\[{{])|([\]}}])", re.DOTALL).finditer(text, opening.end()):
        depth += bool(token[1]) - bool(token[2])
        if depth == 0:
            return token.end()
    return start


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _parse(text: str) -> parsed.Override | None:
    """Parse a value with Hydra's grammar. That is ASCII, so other characters are masked first."""
    masked = re.sub(r"[^\x00-\x7f]|#|(?<=_)u", lambda match: f"_u{ord(match[0]):06x}", text)
    try:
        with _parser_lock:
            return _parser().parse_override(f"key={masked}")
    except HydraException, RecursionError:
        return None


def _hydra_value(text: str) -> Any:
    override = _parse(text)
    return None if override is None or override.is_sweep_override() else _unmask(override.value())


def _unmask(value: Any) -> Any:
    if isinstance(value, parsed.QuotedString):
        value = value.text
    if isinstance(value, str):
        return re.sub(r"_u([0-9a-f]{6})", lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, dict):
        return {_unmask(key): _unmask(each) for key, each in value.items()}
    return [_unmask(each) for each in value] if isinstance(value, list) else value
