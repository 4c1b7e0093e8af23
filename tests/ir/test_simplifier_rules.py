"""The forms that tiling, vectorising and instruction selection count on, and some that would be wrong."""

import math
from dataclasses import replace

import pytest

from qcc.ir.expr import (
    FALSE,
    TRUE,
    Kind,
    bitcast,
    cast,
    cdiv,
    code,
    const,
    dim,
    elementary,
    equal,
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
from qcc.ir.facts import Facts, Range
from qcc.ir.narrow import narrow
from qcc.ir.tensor import Role
from qcc.ir.traverse import walk
from qcc.ir.types import BUILTIN_TYPES, F16, F32, I8, I32, I64, U8, U32
from tests.ir.building import define, op_of, tensor

T = BUILTIN_TYPES
K, D = dim("K"), dim("D")
k, d = index("k", 0, K), index("d", 0, D)
v, b = index("v", 0, cdiv(K, 16)), index("b", 0, cdiv(K, 32))
lane, j = index("lane", 0, 16), index("j", 0, 32)
in_block = index("k", 32 * b, minimum(32 * b + 32, K))


def element(type_, over=j, name="x"):
    return load(tensor(name, type_, over.hi), over)


x, n, byte, half = element(F32), element(I32), element(I8), element(F16)
wide_byte, other_byte = cast(I32, byte), cast(I32, element(U8, name="w"))


def simplified(e, *requires):
    return Facts(op_of(requires=requires)).simplify(e)


def assert_becomes(e, expected, *requires):
    assert simplified(e, *requires) is simplified(expected, *requires)
    assert len(list(walk(simplified(e, *requires)))) <= len(list(walk(expected)))


@pytest.mark.parametrize(
    ("e", "expected"),
    [
        ((16 * v + lane) // 128, v // 8),
        ((16 * v + lane) % 128, 16 * (v % 8) + lane),
        ((16 * v + lane) >> 5, v // 2),
        ((16 * v + lane) & 15, lane),
        ((32 * b + j) // 32, b),
        ((32 * b + j) % 32, j),
        ((32 * b + j) % 32 // 16, j // 16),
        ((32 * b + j) // 2, 16 * b + j // 2),
        ((32 * b + 16 + lane) % 32 // 16, const(1)),
        (in_block // 32, b),
        (in_block % 32, in_block - 32 * b),
        ((k * D + d) // D, k),
        ((k * D + d) % D, d),
        ((k * K + index("m", 0, K)) // K, k),
        (k // 4 // 8, k // 32),
        (k % 32 % 16, k % 16),
        (k // 32 * 32 + k % 32, k),
        (minimum(k, K), k),
        (maximum(K, 0), K),
        (32 * b < K, TRUE),
        (in_block < 32 * b, FALSE),
    ],
    ids=str,
)
def test_subscripts(e, expected):
    assert_becomes(e, expected)


def test_blocks_are_whole_only_under_a_require():
    length = in_block.hi - in_block.lo
    assert simplified(length, equal(K % 32, 0)) is const(32)
    assert simplified(length, equal(K % 256, 0)) is const(32)
    assert simplified(32 * b + j < K, equal(K % 32, 0)) is TRUE
    assert simplified(length, equal(K % 16, 0)).kind is not Kind.CONST
    assert Facts().range(length)[:2] == (1, 32)


def test_a_require_on_an_inout_is_not_relied_on():
    state = load(tensor("state", I32, role=Role.INOUT))
    assert simplified(state > 0, state > 0) is not TRUE


def test_an_integer_sum_of_products_is_a_dot():
    assert simplified(reduce("sum", j, wide_byte * other_byte)) is reduce("dot", j, wide_byte, other_byte)
    in_64_bits = reduce("sum", j, cast(I64, byte) * cast(I64, other_byte))
    assert simplified(in_64_bits) is cast(I64, reduce("dot", j, wide_byte, other_byte))
    assert simplified(reduce("sum", j, x * x)).attr == "sum"


def dot_type(a, b, over=j):
    (dot,) = [node for node in walk(simplified(reduce("dot", over, a, b))) if node.kind is Kind.REDUCE]
    return dot.type


def test_a_float_dot_that_cannot_round_is_an_integer_dot():
    expected = cast(F32, reduce("dot", j, wide_byte, other_byte))
    assert simplified(reduce("dot", j, cast(F32, byte), cast(F32, other_byte))) is expected
    assert dot_type(cast(F32, element(T["e2m1"])), cast(F32, byte)) == I32
    assert dot_type(cast(F32, element(T["e4m3"])), cast(F32, byte)) == F32
    for length, type_ in ((1024, I32), (1025, F32), (K, F32)):
        over = index("k", 0, length)
        assert dot_type(*[cast(F32, element(I8, over, name)) for name in "ab"], over) == type_


@pytest.mark.parametrize(
    ("e", "expected"),
    [
        (cast(I8, cast(F32, byte)), byte),
        (cast(I8, cast(I64, wide_byte)), byte),
        (cast(F32, cast(F16, byte)), cast(F32, byte)),
        (cast(F16, cast(F32, cast(F16, x))), cast(F16, x)),
        (cast(T["e2m1"], cast(F32, fp4 := element(T["e2m1"]))), fp4),
        (cast(I32, unary(Kind.ROUND, cast(F32, byte))), wide_byte),
        (from_code(F16, code(half)), half),
        (x / 4, x * 0.25),
        ((x + x) * 1, x + x),
        (n - 8 + 8, n),
        (other_byte & 255, other_byte),
        (minimum(cast(F32, byte), 200), cast(F32, byte)),
        (where(cast(F32, byte) < 200, x, 0), x),
        (cast(F32, cast(T["e4m3"], const(1000, F32))), const(448, F32)),
        (bitcast(I32, const(-0.0, F32)), const(I32.min, I32)),
        (fma(const(1 + 2.0**-23, F32), 2.0**-24 - 2.0**-47, 1 + 2.0**-23), const(1 + 2.0**-23, F32)),
        (reduce("max", index("k", K, K), x), const(-math.inf, F32)),
    ],
    ids=str,
)
def test_values(e, expected):
    assert_becomes(e, expected)


@pytest.mark.parametrize(
    "e",
    [
        cast(F32, cast(F16, x)),
        cast(I32, cast(F32, n)),
        cast(T["e4m3"], cast(F16, x)),
        cast(F32, cast(I8, cast(T["e2m1"], x))),
        x * 1,
        -x + 0,
        x - x,
        x * 0,
        x / 3,
        cast(F32, byte) * 0,
        equal(x, x),
        n + 1 > n,
        cast(I64, n) * cast(I64, n) * 4 // 4,
        k * k * k * k < 0,
        k * K * 1664525 < 0,
        k * D * 2654435761 < 0,
        k * k * cast(I64, other_byte << 20) < 0,
    ],
    ids=str,
)
def test_what_could_change_a_bit_stays(e):
    assert [node.kind for node in walk(simplified(e))].count(e.kind) == [n.kind for n in walk(e)].count(
        e.kind
    )


def test_ranges_flow_through_stages_and_constants():
    stage = define("t", [j], wide_byte * 4, Role.INTERMEDIATE)
    table = replace(tensor("c", F32, 2, role=Role.CONSTANT), data=(const(-1.5, F32), const(3, F32)))
    facts = Facts(op_of(stage))
    assert facts.range(load(stage.target, j)) == Range(-512, 508, 4)
    assert facts.range(load(table, j % 2)) == Range(-1.5, 3, 0.5)
    assert facts.simplify(load(table, 1)) is const(3, F32)


def test_a_bounded_function_needs_no_clamp():
    gate = elementary("sigmoid", x)
    assert Facts().range(gate) == Range(0, 1, 0, nan=True)
    assert simplified(minimum(gate, 1)) is gate


def test_a_load_that_loses_its_loop_is_guarded():
    assert simplified(load(tensor("x", F32, K), k - k)).attr.guarded
    assert not simplified(load(tensor("x", F32, K), k, guarded=True)).attr.guarded


@pytest.mark.parametrize(
    "e",
    [
        cast(I32, cast(I64, n) >> (j % 8)),
        cast(U8, cast(I64, element(U32)) >> 4 & 15),
        cast(F32, cast(I64, element(U32))),
        cast(I64, n) < cast(I64, byte) * 3,
    ],
    ids=str,
)
def test_narrowing_leaves_no_data_in_64_bits(e):
    nodes = walk(narrow(e, Facts()), enter=lambda node: node.kind is not Kind.LOAD)
    assert all(node.kind in (Kind.INDEX, Kind.CONST) for node in nodes if node.type == I64)


def test_a_tail_mask_compares_lanes_in_32_bits():
    assert narrow(16 * v + lane < K, Facts()) is (cast(I32, lane) < cast(I32, K - 16 * v))
