"""The filters `int` and `float`. Jinja's own turn whatever they cannot read into 0."""

import math
from contextlib import suppress
from typing import Any, NoReturn, Self

from runner.errors import TaskError
from runner.numerals import only_numeral


class MissingValue(TaskError):
    """An expression has no value: it reads something that is not there, or takes a number from what is none."""


class NotANumber:
    """A NaN that knows its cause. It is false, equals nothing and outlasts arithmetic. It cannot be printed."""

    def __init__(self, value: Any, filter_name: str) -> None:
        shown = "null" if value is None else repr(str(value)[:40])
        self._problem = f"{shown} is not a number. For a default, write `| {filter_name}(0)`."

    def _fail(self, *_: Any) -> NoReturn:
        raise MissingValue(self._problem)

    def _false(self, *_: Any) -> bool:
        return False

    def _same(self, *_: Any) -> Self:
        return self

    __str__ = __format__ = __int__ = __float__ = __index__ = _fail
    __bool__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _false
    __hash__ = object.__hash__
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _same
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _same
    __neg__ = __pos__ = __abs__ = __round__ = __floor__ = __ceil__ = _same


_NO_DEFAULT: Any = object()


def to_int(value: Any, default: Any = _NO_DEFAULT, base: int = 10) -> Any:
    if not isinstance(value, NotANumber):
        with suppress(TypeError, ValueError, OverflowError):
            return int(value, base) if isinstance(value, str) else int(value)
        with suppress(TypeError, ValueError, OverflowError):
            return int(_written(value))
    return _instead(value, default, "int")


def to_float(value: Any, default: Any = _NO_DEFAULT) -> Any:
    if not isinstance(value, NotANumber):
        with suppress(TypeError, ValueError, OverflowError):
            if not math.isnan(number := float(_written(value))):
                return number
    return _instead(value, default, "float")


def _written(value: Any) -> Any:
    """Read text that is wholly a number. 25% is not read, since it may stand for 25 or for 0.25."""
    if not isinstance(value, str):
        return value
    numeral = only_numeral(value)
    return numeral.value if numeral and not numeral.is_percent else float(value)


def _instead(value: Any, default: Any, filter_name: str) -> Any:
    if default is not _NO_DEFAULT:
        return default
    return value if isinstance(value, NotANumber) else NotANumber(value, filter_name)
