"""The legalized forms that are the inner loops of quantizers stay short."""

from __future__ import annotations

import pytest

from qcc.ir.expr import Expr, Kind, cast, elementary, index, load, maximum, minimum, reduce, unary
from qcc.ir.facts import Facts
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import tensors_read, walk
from qcc.ir.types import BUILTIN_TYPES, F32, I8, I32, I64, U8, Type, code_book
from qcc.passes.legalize import legalize
from tests.passes.primitives import WIDE, instructions, to_primitives

K = index("k", 0, 64)


def value(type_: Type) -> Expr:
    return load(Tensor("x", type_, (K.hi,), Role.INPUT), K)


def cost(e: Expr) -> int:
    return instructions(to_primitives(e, Facts(None)))


@pytest.mark.parametrize(
    ("name", "encoding", "decoding"),
    [
        ("i8", 5, 1),
        ("u8", 3, 1),
        ("f16", 1, 1),
        ("bf16", 7, 1),
        ("e4m3", 12, 6),
        ("e5m2", 12, 2),
        ("e4m3fnuz", 14, 7),
        ("e3m2", 12, 5),
        ("e2m1", 12, 1),
        ("e8m0", 7, 4),
        ("hif8", 23, 16),
    ],
)
def test_casts(name, encoding, decoding):
    type_ = BUILTIN_TYPES[name]
    assert (cost(cast(type_, value(F32))), cost(cast(F32, value(type_)))) == (encoding, decoding)


@pytest.mark.parametrize("type_", BUILTIN_TYPES.values(), ids=repr)
def test_no_builtin_type_needs_a_gather_with_16_lanes(type_):
    round_trip = to_primitives(cast(F32, cast(type_, value(F32))), Facts(None))
    assert max(len(tensor.data) for tensor in tensors_read(round_trip)) <= 2 * WIDE.lanes


def test_a_code_book_takes_a_few_instructions_for_each_bit():
    assert cost(cast(code_book("book", tuple(map(float, range(16)))), value(F32))) <= 16


def test_ranges_drop_clamps_and_nan_handling():
    half = cast(F32, value(I8)) * 0.5
    assert cost(cast(I8, half)) == cost(half) + 1
    assert cost(cast(BUILTIN_TYPES["e4m3"], half)) == cost(half) + 10
    assert cost(cast(I8, cast(I32, value(U8)) >> 1)) == 1
    assert cost(cast(I8, unary(Kind.ROUND, value(F32)))) == cost(cast(I8, value(F32)))


@pytest.mark.parametrize(
    ("name", "count"), [("exp", 11), ("sigmoid", 15), ("tanh", 25), ("erf", 28), ("log", 27), ("sin", 58)]
)
def test_elementary_functions(name, count):
    assert cost(elementary(name, value(F32))) == count


def test_a_logistic_denominator_costs_little_more_than_exp():
    assert cost(1.0 + elementary("exp", -value(F32))) == 13


def test_extremes():
    x = value(F32)
    assert cost(minimum(maximum(x, -127), 127)) == 2
    assert cost(maximum(x, 0)) == 2
    largest = to_primitives(reduce("max", K, unary(Kind.ABS, x)), Facts(None))
    assert [instructions(node) for node in walk(largest) if node.kind is Kind.REDUCE] == [2]


def test_division_by_a_constant_does_not_divide():
    byte = cast(I32, value(U8))
    for e, count in [(value(I32) // 8, 1), (value(I64) % 32, 1), (byte // 3, 2), (byte % 3, 4)]:
        assert cost(e) == count


def test_primitives_are_left_alone():
    x, n = value(F32), value(I32)
    primitives = [x * x, n >> 3, n << (n & 7), cast(F32, n), cast(I64, n), cast(I32, K), cast(I32, x < 0)]
    for e in [*primitives, K // (K + 1), reduce("sum", K, x), reduce("max", K, n), maximum(n, 0)]:
        assert legalize(e, Facts(None), WIDE) is e
