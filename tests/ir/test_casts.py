"""The reference casts against ml_dtypes and en_dtypes, and against a search of each type's values."""

import math
from fractions import Fraction
from typing import get_args

import en_dtypes
import ml_dtypes
import numpy as np
import pytest

from qcc.ir.casts import code_dtype, decode, encode
from qcc.ir.expr import Rounding
from qcc.ir.types import BUILTIN_TYPES, F32, I64, IntType, code_book, floating

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

T = BUILTIN_TYPES
ROUNDINGS = get_args(Rounding)
OUTSIDE = {
    T["f16"]: np.float16,
    T["bf16"]: ml_dtypes.bfloat16,
    T["e4m3"]: ml_dtypes.float8_e4m3fn,
    T["e5m2"]: ml_dtypes.float8_e5m2,
    T["e4m3fnuz"]: ml_dtypes.float8_e4m3fnuz,
    T["e5m2fnuz"]: ml_dtypes.float8_e5m2fnuz,
    T["e3m2"]: ml_dtypes.float6_e3m2fn,
    T["e2m3"]: ml_dtypes.float6_e2m3fn,
    T["e2m1"]: ml_dtypes.float4_e2m1fn,
    T["e8m0"]: ml_dtypes.float8_e8m0fnu,
    T["hif8"]: en_dtypes.hifloat8,
    floating("e3m4", 3, 4, 3, "ieee"): ml_dtypes.float8_e3m4,
    floating("e4m3ieee", 4, 3, 7, "ieee"): ml_dtypes.float8_e4m3,
    floating("e4m3b11", 4, 3, 11, "fnuz"): ml_dtypes.float8_e4m3b11fnuz,
}
floats = pytest.mark.parametrize("type_", OUTSIDE, ids=repr)


def all_codes(type_):
    return np.arange(1 << type_.bits).astype(code_dtype(type_))


def finite_values(type_):
    """In order, by the outside library."""
    values = all_codes(type_).view(OUTSIDE[type_]).astype(np.float32).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


def probes(values):
    """Each value and midpoint, some beyond the ends, and the floats beside them, with both signs."""
    beyond = values[-1] + (values[-1] - values[-2]) * np.array([0.25, 0.5, 1, 2])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, beyond, [0, 3e38, np.inf]])
    points = points.astype(np.float32)
    near = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    return np.concatenate([near, -near])


def assert_same_numbers(actual, expected):
    actual, expected = (
        np.where(np.isnan(side), np.nan, side).astype(np.float32) for side in (actual, expected)
    )
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@floats
def test_every_code_has_the_outside_value(type_):
    codes = all_codes(type_)
    expected = codes.view(OUTSIDE[type_]).astype(np.float32)
    assert_same_numbers(decode(type_, codes), expected)
    assert_same_numbers(np.array([type_.decode(code) for code in range(len(codes))]), expected)
    assert (type_.min, type_.max) == tuple(finite_values(type_)[[0, -1]])


@floats
def test_rounding_to_nearest_is_the_outside_cast(type_):
    x = probes(finite_values(type_))
    if type_ == T["e8m0"]:
        # ml_dtypes gives NaN up to zero, and rounds every subnormal above 2^-127 up.
        x = x[x >= 2.0**-126]
    for saturate, limited in ((False, x), (True, np.clip(x, type_.min, type_.max).astype(np.float32))):
        expected = limited.astype(OUTSIDE[type_]).astype(np.float32)
        assert_same_numbers(decode(type_, encode(type_, x, "even", saturate)), expected)


@floats
@pytest.mark.parametrize("rounding", ["away", "floor", "ceil", "trunc"])
def test_other_roundings_pick_the_right_neighbour(type_, rounding):
    values = finite_values(type_)
    x = probes(values)
    inside = np.clip(x.astype(np.float64), values[0], values[-1])
    below, above = (
        values[np.searchsorted(values, inside, "right") - 1],
        values[np.searchsorted(values, inside)],
    )
    excess = (inside - below) - (above - inside)
    goes_up = {"floor": False, "ceil": True, "trunc": x < 0, "away": np.where(x > 0, excess >= 0, excess > 0)}
    actual = decode(type_, encode(type_, x, rounding, saturate=True))
    np.testing.assert_array_equal(actual, np.where(goes_up[rounding], above, below))
    if np.signbit(np.float32(-0.0).astype(OUTSIDE[type_]).astype(np.float32)) and values[0] < 0:
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(x))


@pytest.mark.parametrize(
    ("name", "escape"),
    [("f16", math.inf), ("e5m2", math.inf), ("hif8", math.inf), ("e4m3", math.nan), ("e2m1", 6.0)],
)
def test_unsaturated_overflow_follows_the_direction(name, escape):
    type_, x = T[name], np.array([1e30, -1e30, np.inf, -np.inf])
    high, low = type_.max, type_.min
    ends = {"away": (escape, -escape), "floor": (high, -escape), "ceil": (escape, low), "trunc": (high, low)}
    for rounding, expected in ends.items():
        actual = decode(type_, encode(type_, x, rounding, saturate=False))
        assert_same_numbers(actual, np.array([*expected, escape, -escape]))


def test_every_nan_is_cast_to_one_code():
    nans = np.array([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    codes = {"f16": 0x7E00, "bf16": 0x7FC0, "e5m2": 0x7E, "e4m3": 0x7F, "e8m0": 0xFF, "e4m3fnuz": 0x80}
    codes |= {"hif8": 0x80, "e2m1": 0, "e3m2": 0, "i8": 0, "i64": 0, "bool": 1}
    for name, code in codes.items():
        for rounding in ROUNDINGS:
            assert encode(T[name], nans, rounding).tolist() == [code] * 4


def test_e8m0_takes_all_that_is_too_small_to_its_first_code():
    x = [-np.inf, -1, -0.0, 0, 2.0**-149, 2.0**-127, 1.25 * 2.0**-127, 1.5 * 2.0**-127]
    assert encode(T["e8m0"], x).tolist() == [0, 0, 0, 0, 0, 0, 0, 1]


def rounded(number, rounding):
    def away(value):
        return math.trunc(value + Fraction(1 if value > 0 else -1, 2))

    return {"even": round, "away": away, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}[
        rounding
    ](number)


@pytest.mark.parametrize("type_", [t for t in T.values() if isinstance(t, IntType) and t.max > 1], ids=repr)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_integers_round_and_then_saturate(type_, rounding):
    x = probes(np.array([*range(260), *(2.0**power for power in range(9, 65))]))
    exact = [rounded(Fraction(value), rounding) if math.isfinite(value) else value for value in x.tolist()]
    assert encode(type_, x, rounding).tolist() == [min(max(value, type_.min), type_.max) for value in exact]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_large_integer_is_rounded_once_to_f32(rounding):
    ties = [
        (odd << shift) + step for odd in (2**24 + 1, 2**24 + 3) for shift in range(39) for step in (-1, 0, 1)
    ]
    numbers = [*ties, *(-tie for tie in ties), I64.min, I64.max]
    spacings = [1 << max(abs(number).bit_length() - 24, 0) for number in numbers]
    expected = [
        rounded(Fraction(n, spacing), rounding) * spacing
        for n, spacing in zip(numbers, spacings, strict=True)
    ]
    assert encode(F32, np.array(numbers), rounding).tolist() == expected


@pytest.mark.parametrize(
    "entries", [(3.0, -1.0, 0.0, 3.0, -0.0, 1.0, 2.0**-149), (1.0, -1.0), (-(2.0**127), 2.0**-100, 2.0**127)]
)
def test_a_code_book_gives_the_first_nearest_entry(entries):
    x = probes(np.unique(entries))
    clamped = [Fraction(min(max(value, min(entries)), max(entries))) for value in x.tolist()]
    distances = [[abs(value - Fraction(entry)) for entry in entries] for value in clamped]
    assert encode(code_book("book", entries), x).tolist() == [row.index(min(row)) for row in distances]
