"""The interpreter's arithmetic against exact numbers, and against the answers that the language fixes."""

import math
import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from qcc.ir.expr import (
    Kind,
    binary,
    bitcast,
    cast,
    code,
    const,
    fma,
    from_code,
    index,
    load,
    maximum,
    minimum,
    reduce,
    unary,
    where,
)
from qcc.ir.types import BOOL, BUILTIN_TYPES, F16, F32, I8, I32, I64, U8, U32
from tests.ir.building import bits, define, elementwise, floats, op_of, run, tensor

QUIET, PAYLOAD = 0x7FC00000, 0xFF812345


def nearest_f32(exact):
    if not exact:
        return 0.0
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    spacing = Fraction(2) ** max(exponent - 23, -149)
    result = float(abs(round(exact / spacing)) * spacing)
    return math.copysign(result if result < 2.0**128 else math.inf, exact)


def exact_fma(a, b, addend):
    return nearest_f32(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(addend)))


def reduced(reduction, values, lo=0, type_=F32):
    k = index("k", lo, len(values))
    op = op_of(define("y", [], reduce(reduction, k, load(tensor("x", type_, len(values)), k))))
    return run(op, x=values)["y"]


@pytest.mark.parametrize("scale", [1, 2.0**-126, 2.0**-130, 2.0**127])
def test_fma_rounds_once(scale):
    """Each product is within 2^-40 of half the addend's spacing, so a sum in `f64` lands on a tie."""
    random = np.random.default_rng(0)
    addend = (random.uniform(1, 2, 400) * random.choice([-1, 1], 400) * scale).astype(np.float32)
    offset = random.integers(1, 8, 400) * 2.0**-23
    half = max(scale * 2.0**-24, 2.0**-150)
    root = 2.0 ** (math.log2(half) // 2)
    a, b = np.float32((1 + offset) * root), np.float32((1 - offset) * half / root)
    expected = list(map(exact_fma, a, b, addend))
    assert bits(elementwise(fma, F32, a, b, addend)) == bits(expected)
    assert bits(a.astype(np.float64) * b + addend) != bits(expected)


def test_a_dot_is_a_chain_of_fmas_in_rising_order():
    a, b = np.random.default_rng(1).normal(size=(2, 300)).astype(np.float32)
    total = 0.0
    for left, right in zip(a, b, strict=True):
        total = exact_fma(left, right, total)
    k = index("k", 0, 300)
    dot = reduce("dot", k, load(tensor("a", F32, 300), k), load(tensor("b", F32, 300), k))
    assert run(op_of(define("y", [], dot)), a=a, b=b)["y"] == total


@pytest.mark.parametrize(("lo", "hi"), [(0, 1), (0, 31), (0, 33), (5, 200), (3, 40_000)])
def test_a_float_sum_has_32_partial_sums_counted_from_its_start(lo, hi):
    x = np.random.default_rng(hi).normal(size=hi).astype(np.float32)
    partials = [np.float32(0)] * 32
    for position, term in enumerate(x[lo:]):
        partials[position % 32] += term
    while half := len(partials) // 2:
        partials = list(map(operator.add, partials[:half], partials[half:]))
    assert reduced("sum", x, lo) == partials[0]


@pytest.mark.parametrize(
    ("reduction", "values", "expected"),
    [
        ("sum", [-0.0], 0.0),
        ("sum", [], 0.0),
        ("max", [], -math.inf),
        ("min", [], math.inf),
        ("max", [-0.0, 0.0, -0.0], 0.0),
        ("min", [0.0, -0.0, 0.0], -0.0),
        ("max", floats(0x7F800000, PAYLOAD), math.nan),
        ("min", floats(PAYLOAD, 0xFF800000), math.nan),
        ("argmax", [], -1),
        ("argmax", [-math.inf, -math.inf], 0),
        ("argmax", [-0.0, 0.0, 0.0], 1),
        ("argmin", [0.0, -0.0, -0.0], 1),
        ("argmin", floats(0xFF800000, PAYLOAD, QUIET), 1),
    ],
)
def test_the_corners_of_reductions(reduction, values, expected):
    assert bits(reduced(reduction, values)) == bits(expected)


def test_integer_reductions_are_exact_and_start_from_their_type():
    assert reduced("sum", [I32.max, 1, -2], type_=I32) == I32.max - 1
    assert (reduced("max", [], type_=I64), reduced("min", [], type_=I32)) == (I64.min, I32.max)
    assert reduced("argmin", [I64.min, I64.max, I64.max], lo=1, type_=I64) == 1


@pytest.mark.parametrize("type_", [I32, I64], ids=repr)
def test_integers_wrap_round_down_and_shift_modulo_their_width(type_):
    edges = [0, 1, -1, 2, -7, 31, 32, 33, 64, type_.min, type_.min + 1, type_.max]
    left, right = zip(*product(edges, edges), strict=True)
    exact = {Kind.ADD: operator.add, Kind.SUB: operator.sub, Kind.MUL: operator.mul, Kind.MIN: min}
    exact |= {Kind.FLOORDIV: lambda a, b: b and a // b, Kind.MOD: lambda a, b: b and a % b}
    exact |= {Kind.SHL: lambda a, b: a << b % type_.bits, Kind.SHR: lambda a, b: a >> b % type_.bits}
    for kind, function in exact.items():
        expected = [const(number, type_).value for number in map(function, left, right)]
        assert (
            elementwise(lambda a, b, kind=kind: binary(kind, a, b), type_, left, right).tolist() == expected
        )


def test_extremes_pass_nan_on_and_order_the_zeros():
    a, b = [0.0, -0.0, math.nan, 1], [-0.0, 0.0, 1, math.nan]
    assert bits(elementwise(minimum, F32, a, b)) == bits([-0.0, -0.0, math.nan, math.nan])
    assert bits(elementwise(maximum, F32, a, b)) == bits([0.0, 0.0, math.nan, math.nan])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x, PAYLOAD),
        (lambda x: where(x < 0, 1, x), PAYLOAD),
        (lambda x: bitcast(F32, bitcast(U32, x)), PAYLOAD),
        (lambda x: -x, QUIET),
        (lambda x: x * 1, QUIET),
        (lambda x: unary(Kind.ABS, x), QUIET),
        (lambda x: cast(F32, x), QUIET),
        (lambda x: cast(F32, cast(F16, x)), QUIET),
        (lambda x: where(x < 0, x, x + 0), QUIET),
        (lambda x: where(x < 0, x, unary(Kind.SQRT, const(-1, F32))), QUIET),
    ],
)
def test_a_nan_keeps_its_bits_unless_it_is_computed(function, expected):
    assert bits(elementwise(function, F32, floats(PAYLOAD))) == [expected]
    assert elementwise(lambda x: bitcast(U32, function(x)), F32, floats(PAYLOAD)).tolist() == [expected]


def test_narrow_values_and_their_codes():
    i4, u4, e3m2 = (BUILTIN_TYPES[name] for name in ("i4", "u4", "e3m2"))
    assert elementwise(code, I8, [-3]).tolist() == [-3]
    assert elementwise(code, U32, [U32.max]).tolist() == [-1]
    assert elementwise(lambda x: cast(I64, from_code(U32, x)), I32, [-1]).tolist() == [U32.max]
    assert elementwise(lambda x: cast(F32, from_code(F16, x)), I32, [0xC000]).tolist() == [-2]
    assert elementwise(lambda x: bitcast(u4, x), i4, [-3]).tolist() == [13]
    assert elementwise(lambda x: bitcast(i4, x), u4, [13]).tolist() == [-3]
    assert elementwise(lambda x: bitcast(e3m2, x), U8, [0xC1]).tolist() == [1]
    assert elementwise(lambda x: cast(I32, x), BOOL, [0, 1, 200]).tolist() == [0, 1, 1]
