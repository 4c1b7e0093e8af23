"""Legalized arithmetic and reductions give the interpreter's bits on edge values."""

from __future__ import annotations

from itertools import product

import numpy as np
import pytest

from qcc.ir.expr import Expr, Kind, binary, cast, const, elementary, equal, index, load, reduce, unary, where
from qcc.ir.storage import Array
from qcc.ir.types import BUILTIN_TYPES, F32, I32, I64, U8, Type
from tests.passes.primitives import NARROW, SPECIALS, WIDE, Rows, edge_integers


def pairs(type_: Type, values: Array) -> tuple[Rows, Expr, Expr]:
    rows = Rows(len(values) ** 2)
    left, right = np.repeat(values, len(values)), np.tile(values, len(values))
    return rows, rows.input(type_, left), rows.input(type_, right)


def float_variants(x: Expr) -> list[Expr]:
    """Operands of which different things are known."""
    never_nan = cast(F32, cast(BUILTIN_TYPES["e2m1"], x))
    positive = unary(Kind.ABS, never_nan) + 1
    return [x, unary(Kind.ABS, x), never_nan, unary(Kind.ABS, never_nan), positive, cast(F32, cast(U8, x))]


@pytest.mark.parametrize("kind", [Kind.MIN, Kind.MAX])
def test_float_extremes_pass_nan_and_order_zeros(kind):
    rows, x, y = pairs(F32, SPECIALS)
    constants = [const(value, F32) for value in (0.0, -0.0, 1.0, -np.inf, np.nan)]
    for a, b in product(float_variants(x), float_variants(y) + constants):
        rows.check(binary(kind, a, b))
        rows.check(binary(kind, b, a))


@pytest.mark.parametrize("type_", [I32, I64], ids=repr)
@pytest.mark.parametrize("kind", [Kind.FLOORDIV, Kind.MOD, Kind.SHL, Kind.SHR])
def test_division_and_shifts(kind, type_):
    edges = edge_integers(type_)
    rows, x, y = pairs(type_, edges[(abs(edges / 2) < 36) | (abs(edges / 2) > type_.max / 5)])
    constants = [const(value, type_) for value in (0, 1, -1, 3, 32, 67, -4, type_.min, type_.max)]
    for a, b in product([x, x & type_.max, x & 63], [y, y & type_.max, (y & 7) + 1, *constants]):
        rows.check(binary(kind, a, b))


@pytest.mark.parametrize("divisor", [3, 5, 7, 27, 100, 243, 641, 40000])
def test_small_numbers_divide_by_a_constant(divisor):
    rows = Rows(1 << 16)
    x = rows.input(I32, np.arange(1 << 16))
    for mask in (0xFF, 0xFFF, 0xFFFF):
        rows.check((x & mask) // divisor)
        rows.check((x & mask) % divisor)


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "tanh", "erf", "sigmoid", "sin", "cos"])
def test_elementary_functions(name):
    values = np.concatenate([SPECIALS, np.linspace(-110, 110, 999, dtype=np.float32)])
    rows = Rows(len(values))
    for machine in (WIDE, NARROW):
        rows.check(elementary(name, rows.input(F32, values)), machine)


def test_one_plus_exp_has_the_bits_of_its_two_steps():
    spans = [np.linspace(lo, hi, 2999, dtype=np.float32) for lo, hi in ((-110, 110), (15, 21), (87, 90))]
    values = np.concatenate([SPECIALS, *spans, *(-span for span in spans)])
    rows = Rows(len(values))
    x = rows.input(F32, values)
    rows.check(1.0 + elementary("exp", x))
    rows.check(elementary("exp", -x) + 1.0)


@pytest.mark.parametrize("reduction", ["max", "min", "argmax", "argmin"])
@pytest.mark.parametrize(("lo", "hi"), [(0, 3), (1, 3), (2, 3), (1, 1), (2, 0)])
def test_reductions(reduction, lo, hi):
    triples = np.array(list(product(range(len(SPECIALS)), repeat=3)))
    rows, k = Rows(len(triples)), index("k", lo, hi)
    x = load(rows.tensor(F32, SPECIALS[triples]), rows.row, k)
    for operand in [*float_variants(x), cast(I32, x), where(equal(x, 0), const(1), I64.min)]:
        rows.check(reduce(reduction, k, operand))
