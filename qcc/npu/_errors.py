"""Refusals. Upstream raises RuntimeError for whatever is wrong with an operator's arguments."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

T = TypeVar("T")


def invalid(name: str, allowed: str, given: object) -> RuntimeError:
    return RuntimeError(f"{name} must be {allowed}, but got {given}")


def unimplemented(what: str) -> NotImplementedError:
    return NotImplementedError(f"qcc.npu does not implement {what}")


def either(options: Iterable[object]) -> str:
    *others, last = dict.fromkeys(map(str, options))
    return f"{', '.join(others)} or {last}" if others else last


def choose(name: str, value: object, options: Sequence[T], context: str = "") -> T:
    """Gives the option that `value` equals."""
    if value is None or isinstance(value, str | int | numbers.Real):
        for option in options:
            if option == value:
                return option
    raise invalid(name, either(map(repr, options)) + context, repr(value))


def flag(name: str, value: object) -> bool:
    return choose(name, value, (True, False))


def integer(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> int:
    """Checks an integer. A size that torch.compile has left open stays so."""
    if isinstance(value, int | numbers.Integral):
        value = int(value)
    elif type(value).__name__ != "SymInt":
        raise invalid(name, "an integer", repr(value))
    if (least > -math.inf and value < least) or (most < math.inf and value > most):
        raise invalid(name, f"in {least}..{most}" if most < math.inf else f"at least {least}", value)
    return cast(int, value)


def number(name: str, value: object, least: float = -math.inf) -> float:
    if not isinstance(value, float | numbers.Real) or not float(value) >= least:
        raise invalid(name, f"a number of at least {least}" if least > -math.inf else "a number", repr(value))
    return float(value)


def axis_number(name: str, axis: object, rank: int) -> int:
    """Counts `axis` from the front."""
    position = integer(name, axis)
    if not -rank <= position < rank:
        raise invalid(name, f"in {-rank}..{rank - 1} for a tensor of rank {rank}", axis)
    return position % rank


def refuse_given(context: str, **arguments: object) -> None:
    """Refuses arguments that the mode has no use for."""
    for name, value in arguments.items():
        if value is not None:
            raise invalid(name, f"None {context}", "a value")
