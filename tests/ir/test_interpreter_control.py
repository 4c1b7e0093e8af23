"""The interpreter evaluates what a loop nest would, however it cuts up the work."""

import tracemalloc
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from qcc.ir.errors import ArgumentError, BoundsError
from qcc.ir.expr import cast, const, dim, equal, index, load, reduce, where
from qcc.ir.interpreter import evaluate, interpret, program, reductions
from qcc.ir.tensor import Check, Origin, Role
from qcc.ir.types import BUILTIN_TYPES, F32, I8, I32, I64
from tests.ir.building import define, op_of, run, scatter, tensor
from tests.ir.loop_nest import LoopNest, outcome
from tests.ir.programs import for_random_programs

N = dim("N")
i = index("i", 0, N)
x, at = tensor("x", I32, 3), tensor("at", I64, N)
state = tensor("state", I32, 3, role=Role.INOUT)


@for_random_programs(200)
def test_random_ops_equal_a_loop_nest(programs):
    programs.is_reckless = True
    op = programs.op()

    def by_loops():
        nest = LoopNest(op, programs.arrays, programs.dims)
        return {tensor.name: nest.array(tensor) for tensor in op.arguments if tensor.is_output}

    with (
        mock.patch.object(program, "MAX_POINTS", programs.pick((5, 40, program.MAX_POINTS))),
        mock.patch.object(reductions, "_CHEAP", programs.pick((0, 1 << 16))),
    ):
        assert outcome(lambda: interpret(op, programs.arrays, programs.dims)) == outcome(by_loops)


@pytest.mark.parametrize("bad", [-1, 3, I64.min, I64.max])
def test_a_bad_subscript_names_its_line_even_if_its_value_is_unused(bad):
    stage = replace(
        define("y", [i], load(x, load(at, i)) * 0), origin=Origin("a.q", 7, "y[i] = x[at[i]] * 0")
    )
    with pytest.raises(BoundsError, match=r"a\.q:7: a subscript of x is out of range on axis 0"):
        run(op_of(stage), x=[1, 2, 3], at=[0, bad], N=2)


def test_only_the_chosen_side_must_be_in_range_and_a_guarded_load_gives_zero():
    j = load(at, i)
    op = op_of(define("y", [i], where(j < 3, load(x, j), -1)), define("z", [i], load(x, j, guarded=True)))
    results = run(op, x=[1, 2, 3], at=[2, 9], N=2)
    assert (results["y"].tolist(), results["z"].tolist()) == ([3, -1], [3, 0])


def test_a_range_that_leaves_its_tensor_is_not_followed_to_its_end():
    k = index("k", 0, load(at, i))
    with pytest.raises(BoundsError):
        run(op_of(define("y", [i], reduce("sum", k, load(x, k)))), x=[1, 2, 3], at=[2, I64.max], N=2)


def test_a_scatter_reads_old_values_and_its_last_write_wins():
    j = load(at, i)
    op = op_of(scatter(state, [i], [j], load(state, 0) + cast(I32, i), condition=j >= 0))
    given = np.array([10, 20, 30], np.int32)
    assert run(op, state=given, at=[1, 0, -5, 1], N=4)["state"].tolist() == [11, 13, 30]
    assert given.tolist() == [10, 20, 30]


def test_an_inout_keeps_its_spare_bits():
    small = tensor("small", BUILTIN_TYPES["e3m2"], 1, role=Role.INOUT)
    op = op_of(scatter(small, [], [0], cast(small.type, const(0.0625, F32))))
    assert run(op, small=[0xFF])["small"].tolist() == [0xC1]


def test_a_ragged_row_ends_at_its_own_length():
    j = index("j", 0, i + 1)
    rows = define("rows", [i, j], 10 * i + j, Role.INTERMEDIATE)
    op = op_of(rows, define("y", [i], load(rows.target, i, load(at, i))))
    assert run(op, at=[0, 1, 1], N=3)["y"].tolist() == [0, 11, 21]
    with pytest.raises(BoundsError, match="rows is out of range on axis 1"):
        run(op, at=[1, 1, 1], N=3)


def test_a_false_require_and_a_false_check_are_different_errors():
    op = op_of(Check(N < 4, "too long"), define("y", [i], i), requires=[equal(N % 2, 0)])
    assert run(op, N=2)["y"].tolist() == [0, 1]
    with pytest.raises(ArgumentError, match="required"):
        run(op, N=5)
    with pytest.raises(BoundsError, match="too long"):
        run(op, N=4)


def test_arguments_are_checked_and_defaults_fill_in():
    bias = replace(x, default=const(7, I32))
    op = op_of(define("y", [], load(bias, 2)))
    assert interpret(op, {}, {})["y"] == 7
    for array, complaint in ((np.zeros(3, np.int8), "int32 codes"), (np.zeros(4, np.int32), "shape")):
        with pytest.raises(ArgumentError, match=complaint):
            interpret(op, {"x": array}, {})
    with pytest.raises(ArgumentError, match="x is missing"):
        interpret(op_of(define("y", [], load(x, 2))), {}, {})


def test_sizes_may_use_scalars_and_constants():
    table = replace(tensor("table", I8, 2, role=Role.CONSTANT), data=(const(5, I32), const(-6, I32)))
    assert evaluate(N * cast(I64, load(table, load(tensor("n", I64)))), {"N": 3}, {"n": 1}) == -18


@pytest.mark.parametrize("type_", [F32, I32], ids=repr)
def test_a_matrix_product_never_holds_all_its_terms(type_):
    m, n, k = index("m", 0, 64), index("n", 0, 256), index("k", 0, 512)
    dot = reduce("dot", k, load(tensor("a", type_, 64, 512), m, k), load(tensor("b", type_, 256, 512), n, k))
    a, b = np.split(np.random.default_rng(0).integers(-9, 9, (320, 512)), [64])
    tracemalloc.start()
    try:
        result = run(op_of(define("y", [m, n], dot)), a=a, b=b)["y"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(result, a @ b.T)
    assert peak < 8 << 20
