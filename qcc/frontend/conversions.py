"""The conversions that need no cast: those that lose nothing, and constants that round."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from qcc.frontend.arithmetic import number_of, widen, widen_to
from qcc.frontend.source import Span
from qcc.ir.casts import Array, decode, encode
from qcc.ir.errors import BoundsError
from qcc.ir.expr import Expr, Kind, cast, const, convert
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, F32, I32, I64, IntType, Type, widened


def typed_constant(type_: Type, number: int | float) -> Expr:
    """Return the constant for a number that `type_` holds exactly."""
    if type_ in (BOOL, I32, I64, F32):
        return const(number, type_)
    return exactly(type_, const(number, widened(type_)))


def fit(type_: Type, value: Expr, span: Span, subject: str, advice: str = "") -> Expr:
    """Convert `value` to `type_`, the type of `subject`, or raise if that could lose anything.

    The error's hint starts with `advice`.
    """
    if value.type == type_:
        return value
    number = number_of(value)
    if number is not None and (held := _held(type_, number)) is not None:
        return typed_constant(type_, held)
    if is_lossless(value.type, type_):
        return exactly(type_, value)
    effect = "round and saturate" if isinstance(type_, IntType) or type_.bits <= 8 else "round"
    problem = f"but this is {value.type}" if number is None else f"which cannot hold {span.text[:40]}"
    hint = "compare it, as in v != 0" if type_ == BOOL else f"write {type_}(...) to {effect}"
    raise span.error(f"{subject} is {type_}, {problem}", advice + hint)


def fit_argument(type_: Type, value: Expr, span: Span, subject: str) -> Expr:
    """Do as `fit` does, but round a constant to a float type, as a Python number is."""
    if value.type != type_ and not isinstance(type_, IntType) and is_constant(value):
        operand = folded(widen_to(F32, value), span)
        return typed_constant(type_, _through(type_, np.float32(operand.value), None).item())
    return fit(type_, value, span, subject)


def is_constant(e: Expr) -> bool:
    return not any(
        node.kind in (Kind.DIM, Kind.INDEX) or (node.kind is Kind.LOAD and not node.tensor.data)
        for node in walk(e)
    )


def folded(e: Expr, span: Span) -> Expr:
    """Evaluate a constant expression to one number of the same type."""
    if e.kind is Kind.CONST:
        return e
    if (number := number_of(e)) is not None:
        return typed_constant(e.type, number)
    if not is_constant(e):
        raise span.error("this is not a constant", "only numbers, constants and functions of them are")
    from qcc.ir.interpreter import evaluate

    try:
        return typed_constant(e.type, evaluate(widen(e), {}))
    except BoundsError as error:
        message, _, hint = str(error).partition("; ")
        raise span.error(message, hint or "subscripts start at 0, and negative ones do not wrap") from None


@lru_cache(maxsize=256)
def is_lossless(source: Type, target: Type) -> bool:
    if isinstance(source, IntType) and isinstance(target, IntType):
        return target.min <= source.min and source.max <= target.max
    if source.bits > 16 or target == F32:
        return source.bits <= 16
    if isinstance(source, IntType):
        values = np.arange(source.min, source.max + 1).astype(np.float32)
    else:
        values = decode(source, np.arange(1 << source.bits))
    after = _through(target, values).astype(np.float32)
    is_same = (after == values) & (np.signbit(after) == np.signbit(values))
    return bool(np.all(is_same | (np.isnan(after) & np.isnan(values))))


def _held(type_: Type, number: int | float) -> int | float | None:
    """Return `number` as `type_` has it, if that is the same number."""
    if isinstance(type_, IntType):
        return int(number) if type_.min <= number <= type_.max and number == int(number) else None
    after: float = _through(type_, np.asarray(number)).item()
    return after if after == number or (math.isnan(after) and math.isnan(number)) else None


def _through(type_: Type, values: Array | np.float32, saturate: bool | None = False) -> Array:
    return decode(type_, encode(type_, values, saturate=saturate))


def exactly(type_: Type, value: Expr) -> Expr:
    """Convert a value that `type_` is known to hold, without saturating an infinity."""
    if type_ == value.type or type_.bits > 8 or isinstance(type_, IntType):
        return convert(type_, value)
    is_finite = value.kind is Kind.CONST and math.isfinite(value.value)
    has_infinity = math.isinf(_through(type_, np.float32(math.inf)).item())
    return cast(type_, value, saturate=False if has_infinity and not is_finite else None)
