"""Legalized casts give the interpreter's bits."""

from __future__ import annotations

import math
from itertools import product
from typing import get_args

import numpy as np
import pytest

from qcc.ir.expr import Kind, Rounding, bitcast, cast, maximum, minimum, unary
from qcc.ir.storage import Array, code_dtype, decode, from_bits
from qcc.ir.types import BOOL, BUILTIN_TYPES, F32, I32, I64, U32, IntType, Type, code_book, floating
from tests.passes.primitives import NARROW, SPECIALS, WIDE, Rows, edge_integers, with_neighbours

ROUNDINGS = get_args(Rounding)
SPECIAL_KINDS = ("ieee", "fn", "fnuz", "none")

USER_FLOATS = [
    floating(f"e{exp}m{man}b{bias}{special}", exp, man, bias, special)
    for exp, man, bias, specials in [
        (3, 4, 3, SPECIAL_KINDS),
        (4, 2, -3, SPECIAL_KINDS),
        (5, 2, 11, SPECIAL_KINDS),
        (3, 0, 3, SPECIAL_KINDS),
        (1, 2, 0, SPECIAL_KINDS),
        (1, 0, 1, ["none"]),
        (6, 9, 31, ["ieee"]),
        (5, 6, 15, ["ieee"]),
        (4, 7, 7, ["fn"]),
        (2, 12, 1, ["none"]),
        (7, 0, 0, ["none"]),
        (4, 3, 140, ["fn"]),
        (8, 0, 127, ["ieee"]),
        (8, 3, 128, SPECIAL_KINDS),
        (8, 10, 127, ["ieee"]),
        (8, 23, 127, ["ieee"]),
        (6, 23, 31, ["fn"]),
    ]
    for special in specials
]
CODE_BOOKS = [
    code_book("sorted", tuple(np.sinh(np.linspace(-2, 2.5, 16), dtype=np.float32).tolist())),
    code_book("shuffled", (3.0, -1.0, 0.0, 3.0, -0.0, 1.0, 2.0**-149)),
    code_book("sign", (1.0, -1.0)),
    code_book("single", (2.0,)),
    code_book("far", (-(2.0**127), 2.0**-149, 2.0**127, math.inf)),
    code_book("large", tuple(np.random.default_rng(0).normal(size=200).astype(np.float32).tolist())),
]
TYPES = [*BUILTIN_TYPES.values(), *USER_FLOATS, *CODE_BOOKS]


def codes_of(type_: Type, most: int = 1 << 16) -> Array:
    """Every code, or if there are over `most` the edges and a random sample."""
    dtype, random = code_dtype(type_), np.random.default_rng(1)
    if type_ == BOOL:
        return np.array([0, 1], dtype)
    if 1 << type_.bits <= most:
        return from_bits(type_, np.arange(1 << type_.bits).astype(f"u{dtype.itemsize}"))
    sample = from_bits(type_, np.frombuffer(random.bytes(1024 * dtype.itemsize), dtype))
    if type_ == F32:
        return np.concatenate([SPECIALS, sample])
    if isinstance(type_, IntType):
        return np.concatenate([edge_integers(type_).astype(dtype), sample])
    starts = np.arange(2 << type_.exp) << type_.man
    edges = np.concatenate([starts + step for step in range(-3, 3)]) % (1 << type_.bits)
    return np.concatenate([edges.astype(dtype), sample])


def floats_around(type_: Type) -> Array:
    """The type's values, the midpoints between them and past its ends, their neighbours, and more."""
    with np.errstate(invalid="ignore"):
        values = np.unique(decode(type_, codes_of(type_, 1 << 12)).astype(np.float64))
    values = values[np.isfinite(values)]
    gap = values[-1] - values[-2:][0]
    beyond = [values[-1] + gap * share for share in (0.5, 1, 2)]
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, values + 0.5, beyond])
    return np.concatenate([with_neighbours(points), codes_of(F32)])


def rows_of(type_: Type, codes: Array):
    rows = Rows(len(codes))
    return rows, rows.input(type_, codes)


@pytest.mark.parametrize("type_", TYPES, ids=repr)
def test_every_code_decodes(type_):
    rows, x = rows_of(type_, codes_of(type_))
    for machine in (WIDE, NARROW):
        rows.check(cast(F32, x), machine)


@pytest.mark.parametrize("type_", TYPES, ids=repr)
def test_floats_encode_in_every_mode(type_):
    rows, x = rows_of(F32, floats_around(type_))
    for rounding, saturate in product(ROUNDINGS, (True, False)):
        rows.check(cast(type_, x, rounding, saturate))
    for saturate in (True, False):
        rows.check(cast(type_, x, "even", saturate), NARROW)


@pytest.mark.parametrize("type_", BUILTIN_TYPES.values(), ids=repr)
def test_what_is_known_of_the_operand_changes_no_bit(type_):
    rows, x = rows_of(F32, floats_around(type_))
    finite = cast(F32, cast(BUILTIN_TYPES["e3m2"], x))
    operands = [unary(Kind.ABS, x), unary(Kind.ROUND, x), minimum(maximum(x, -1.5), 1.5), maximum(x, 0.25)]
    for operand, rounding in product([*operands, finite, maximum(finite, 0.25)], ("even", "floor")):
        rows.check(cast(type_, operand, rounding))


@pytest.mark.parametrize("source", BUILTIN_TYPES.values(), ids=repr)
def test_any_type_casts_to_any_other(source):
    rows, x = rows_of(source, codes_of(source, 256))
    for target in [*BUILTIN_TYPES.values(), CODE_BOOKS[0]]:
        rows.check(cast(target, x))


@pytest.mark.parametrize("source", [I32, U32, I64], ids=repr)
def test_large_integers_round_to_f32_in_every_mode(source):
    ties = [(odd << shift) + step for odd in (2**24 + 1, 2**24 + 3, 2**25 - 1) for shift in range(39)
            for step in (-1, 0, 1)]  # fmt: skip
    fitting = [sign * tie for tie in ties for sign in (1, -1) if source.min <= sign * tie <= source.max]
    rows, x = rows_of(source, np.concatenate([np.array(fitting, code_dtype(source)), codes_of(source)]))
    for target, rounding in product((F32, BUILTIN_TYPES["bf16"]), ROUNDINGS):
        rows.check(cast(target, x, rounding))


@pytest.mark.parametrize("source", BUILTIN_TYPES.values(), ids=repr)
def test_bitcasts(source):
    rows, x = rows_of(source, codes_of(source, 256))
    for target in BUILTIN_TYPES.values():
        if target.storage_bits == source.storage_bits:
            rows.check(bitcast(target, x))
