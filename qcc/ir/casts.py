"""The reference casts between numbers and codes, in NumPy. docs/numerics.md states their rules."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcc.ir.expr import Rounding
from qcc.ir.types import BOOL, F32, FloatType, IntType, TableType, Type

Array = NDArray[Any]


@cache
def code_dtype(type_: Type) -> np.dtype[Any]:
    """Return the dtype that holds one element of `type_`, unpacked."""
    size = next(size for size in (1, 2, 4, 8) if type_.bits <= 8 * size)
    kind = "f" if type_ == F32 else "i" if isinstance(type_, IntType) and type_.signed else "u"
    return np.dtype(f"{kind}{size}")


def decode(type_: Type, codes: ArrayLike) -> Array:
    """Return the numbers that `codes` stand for: `float32`, or integers for an integer type."""
    codes = np.asarray(codes, code_dtype(type_))
    if type_ == BOOL:
        return np.asarray(codes != 0, np.uint8)
    if isinstance(type_, IntType) or type_ == F32:
        return codes
    if isinstance(type_, FloatType) and type_.bits > 16:
        return _decode_float(type_, codes)
    return np.asarray(_value_of_each_code(type_).take(codes, mode="wrap"))


def encode(
    type_: Type, values: ArrayLike, rounding: Rounding = "even", saturate: bool | None = None
) -> Array:
    """Cast integers or `f32` values to `type_`. Wider floats are first rounded to `f32`."""
    if saturate is None:
        saturate = type_.bits <= 8
    with np.errstate(all="ignore"):
        numbers = np.asarray(values)
        if numbers.dtype.kind not in "biu":
            numbers = numbers.astype(np.float32, copy=False)
        return np.asarray(_encode(type_, numbers, rounding, saturate), code_dtype(type_))


def _encode(type_: Type, numbers: Array, rounding: Rounding, saturate: bool) -> ArrayLike:
    is_float = numbers.dtype.kind == "f"
    if type_ == BOOL:
        return np.not_equal(numbers, 0)
    if isinstance(type_, IntType):
        if is_float:
            return _round_to_integer(type_, numbers.astype(np.float64), rounding)
        return np.minimum(np.maximum(numbers.astype(np.int64), type_.min), type_.max)
    if type_ == F32:
        exact = numbers.astype(np.float64) if is_float else _rounded_to_odd(numbers.astype(np.int64))
        return _encode_float(F32, exact, rounding, saturate).astype(np.uint32).view(np.float32)
    exact = numbers.astype(np.float32, copy=False).astype(np.float64)
    if isinstance(type_, FloatType):
        return _encode_float(type_, exact, rounding, saturate)
    assert isinstance(type_, TableType)
    if type_.is_float:
        return _encode_tapered(type_, exact, rounding, saturate)
    return _encode_code_book(type_, exact)


@cache
def _value_of_each_code(type_: Type) -> Array:
    if isinstance(type_, FloatType):
        return _decode_float(type_, np.arange(1 << type_.bits))
    assert isinstance(type_, TableType)
    values = np.array(type_.values, np.float32)
    return np.where(np.isnan(values), np.float32("nan"), values)


def _decode_float(type_: FloatType, codes: Array) -> Array:
    codes = codes.astype(np.int64) & (1 << type_.bits) - 1
    negative, magnitude = np.divmod(codes, 1 << type_.exp + type_.man)
    exponent, mantissa = np.divmod(magnitude, 1 << type_.man)
    normal = (exponent > 0) | (not type_.signed)
    scale = np.where(normal, exponent, 1) - type_.bias - type_.man
    values = np.ldexp((mantissa + normal * (1 << type_.man)).astype(np.float64), scale.astype(np.int32))
    values = np.where(magnitude > type_.max_code, np.inf, values)
    is_nan = (magnitude > type_.max_code + (type_.special == "ieee")) | (codes == _nan_code(type_))
    return np.where(is_nan, np.nan, np.where(negative, -values, values)).astype(np.float32)


def _nan_code(type_: FloatType) -> int | None:
    """Return the positive quiet NaN."""
    if type_.special == "ieee" and type_.man:
        return type_.max_code + 1 + (1 << type_.man - 1)
    return type_.max_code + 1 if type_.special in ("fn", "fnuz") else None


def _rounded_to_odd(integers: Array) -> Array:
    """Convert to `float64` with one sticky bit for what does not fit, so that it can be rounded again."""
    sticky = (integers & ~0x7FF) | np.where(integers & 0x7FF, 0x800, 0)
    fits = (integers > -(1 << 53)) & (integers < 1 << 53)
    return np.where(fits, integers, sticky).astype(np.float64)


def _round(values: Array, rounding: Rounding) -> Array:
    if rounding == "away":
        return np.asarray(np.trunc(values + np.copysign(0.5, values)))
    return np.asarray(
        {"even": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}[rounding](values)
    )


def _rounds_inward(values: Array, rounding: Rounding) -> Array:
    """Return a mask of where the rounding is toward zero."""
    if rounding in ("floor", "ceil"):
        return np.asarray(np.signbit(values) == (rounding == "ceil"))
    return np.asarray(rounding == "trunc")


def _round_to_integer(type_: IntType, values: Array, rounding: Rounding) -> Array:
    rounded = np.maximum(_round(np.where(np.isnan(values), 0.0, values), rounding), float(type_.min))
    # The largest i64 is no float64, so the upper end cannot be clamped before converting.
    return np.where(rounded >= float(type_.max), type_.max, rounded.astype(np.int64))


def _encode_float(type_: FloatType, values: Array, rounding: Rounding, saturate: bool) -> Array:
    is_nan = np.isnan(values)
    if not type_.signed:
        values = np.maximum(values, type_.min)
        rounding = "away" if rounding == "even" else rounding
    lowest = int(type_.signed) - type_.bias
    exponent = np.frexp(np.maximum(np.abs(values), math.ldexp(1, lowest)))[1] - np.int32(1)
    steps = np.abs(_round(np.ldexp(values, np.int32(type_.man) - exponent), rounding))
    # The leading one carries into the exponent field, which counts from 1 if there are subnormals.
    magnitude = (exponent - lowest - (not type_.signed)) * float(1 << type_.man) + steps

    nan = _nan_code(type_)
    overflows = magnitude > type_.max_code
    magnitude = np.fmin(magnitude, type_.max_code).astype(np.int64)
    if not saturate and type_.special != "none":
        escapes = overflows & (np.isinf(values) | ~_rounds_inward(values, rounding))
        if type_.special == "ieee":
            magnitude = magnitude + escapes
        else:
            is_nan = is_nan | escapes
    negative = np.signbit(values)
    if type_.special == "fnuz":
        negative = negative & (magnitude > 0)
    return np.where(is_nan, nan or 0, magnitude + negative * np.int64(1 << type_.exp + type_.man))


@cache
def _tapered_grid(type_: TableType) -> tuple[Array, Array]:
    """Return the magnitudes in order, then the one that overflows; and their codes, a row for each sign."""
    sizes = sorted({abs(value) for value in type_.values if math.isfinite(value)})
    starts_binade = math.frexp(sizes[-1])[0] == 0.5
    beyond = sizes[-1] + (sizes[-1] - sizes[-2]) * (2 if starts_binade else 1)
    codes = [[type_.values.index(sign * size) for size in (*sizes, math.inf)] for sign in (1, -1)]
    return np.array([*sizes, beyond]), np.array(codes)


def _encode_tapered(type_: TableType, values: Array, rounding: Rounding, saturate: bool) -> Array:
    """Round like a float, on a symmetric table that has a zero, infinities and a NaN."""
    grid, codes = _tapered_grid(type_)
    largest = len(grid) - 2
    size = np.abs(values)
    below = np.minimum(np.searchsorted(grid, size, side="right") - 1, largest)
    if rounding in ("even", "away"):
        goes_up = 2 * size >= grid[below] + grid[below + 1]
    else:
        goes_up = (size > grid[below]) & (np.isinf(size) | ~_rounds_inward(values, rounding))
    position = np.minimum(below + goes_up, largest) if saturate else below + goes_up
    return np.where(np.isnan(values), _table_nan_code(type_), codes[np.signbit(values).astype(int), position])


@cache
def _table_nan_code(type_: TableType) -> int:
    """Return the code that NaN is cast to: the first NaN, or else the entry nearest to zero."""
    values = _value_of_each_code(type_)
    return int(np.argmax(np.isnan(values)) if np.isnan(values).any() else np.argmin(np.abs(values)))


@cache
def _code_book_cells(type_: TableType) -> tuple[Array, Array]:
    """Return the codes in order of value, and the least `float64` that goes to each but the first."""
    values = _value_of_each_code(type_).tolist()
    entries = sorted({value: values.index(value) for value in values if math.isfinite(value)}.items())
    starts = []
    for (low, low_code), (high, high_code) in pairwise(entries):
        middle = (Fraction(low) + Fraction(high)) / 2
        start = float(middle)
        goes_low = start < middle or (start == middle and low_code < high_code)
        starts.append(math.nextafter(start, math.inf) if goes_low else start)
    return np.array([code for _, code in entries]), np.array(starts)


def _encode_code_book(type_: TableType, values: Array) -> Array:
    codes, starts = _code_book_cells(type_)
    return np.where(np.isnan(values), _table_nan_code(type_), codes[np.searchsorted(starts, values, "right")])
