"""After the pass only checks fail, they fail exactly when the op did, and no output has changed by then."""

import pytest

from qcc.frontend import parse
from qcc.ir.errors import BoundsError
from qcc.ir.expr import Kind, cast, cdiv, dim, equal, index, load, maximum, minimum, reduce, where
from qcc.ir.facts import Facts
from qcc.ir.interpreter import interpret
from qcc.ir.tensor import Check, Role
from qcc.ir.traverse import loads, walk
from qcc.ir.types import F32, I32, I64, U8
from qcc.ir.verify import verify
from qcc.passes.tensor.check_bounds import check_bounds
from qcc.passes.tensor.inline import inline_stages
from tests.ir.building import define, op_of, run, scatter, tensor
from tests.ir.loop_nest import LoopNest, outcome
from tests.ir.programs import for_random_programs

K, H, G = dim("K"), dim("H"), dim("G")
k, g, h = index("k", 0, K), index("g", 0, G), index("h", 0, H)
block = index("b", 0, cdiv(K, 32))
in_block = index("j", 32 * block, minimum(32 * block + 32, K))
x, ids = tensor("x", F32, K), tensor("ids", I32, H)
id_ = cast(I64, load(ids, h))


class EagerNest(LoopNest):
    """Also tries each plain load wherever its own indices are in range, as a kernel may."""

    def run(self, statement):
        for access in loads(*statement.expressions):
            if not access.attr.guarded:
                try:
                    for point in self.points(sorted(access.free, key=lambda over: over.attr[1]), {}):
                        self.value(access, point)
                except BoundsError:
                    raise AssertionError(f"{access} is neither guarded nor safe") from None
        try:
            super().run(statement)
        except BoundsError:
            assert isinstance(statement, Check), f"no check stopped the write to {statement.target}"
            raise


def assert_checks_come_first(op):
    kinds = [isinstance(s, Check) for s in op.body if isinstance(s, Check) or s.target.is_output]
    assert kinds == sorted(kinds, reverse=True)


@for_random_programs(120)
def test_random_ops_fail_at_a_check_or_not_at_all(programs):
    programs.is_reckless = True
    op = programs.op()
    checked = check_bounds(op)
    expected = outcome(lambda: interpret(op, programs.arrays, programs.dims))
    assert_checks_come_first(checked)
    for version in (checked, checked.map(Facts(checked).simplify)):
        verify(version)

        def eagerly(version=version):
            nest = EagerNest(version, programs.arrays, programs.dims)
            return {tensor.name: nest.array(tensor) for tensor in op.arguments if tensor.is_output}

        assert outcome(eagerly) == expected


def checks(op):
    return [statement for statement in op.body if isinstance(statement, Check)]


def read(size, subscript):
    return load(tensor("table", F32, size), subscript)


@pytest.mark.parametrize(
    ("axes", "value", "requires"),
    [
        ([k], read(cdiv(K, 32), k // 32), []),
        ([k], read(K // 32, k // 32), [equal(K % 32, 0)]),
        ([k], read(K // 2, k // 32 * 16 + k % 16), [equal(K % 32, 0)]),
        ([k], read(K // 4, k // 256 * 64 + k % 256 // 128 * 32 + k % 32), [equal(K % 256, 0)]),
        ([k], read(K, K - 1 - k), []),
        ([k], read(K, (k + K // 2) % K), []),
        ([k], read(K, maximum(k - 1, 0)), []),
        ([k], read(2 * K, 2 * k + 1), []),
        ([k], read(cdiv(K, G), k // G), [G > 0]),
        ([k], read(H, k), [K <= H]),
        ([g, k], read(G * K, g * K + k), []),
        ([h], read(G, h // (H // G)), [G > 0, equal(H % G, 0)]),
        ([block], reduce("max", in_block, load(x, in_block)), []),
        ([h], read(256, cast(I64, load(tensor("codes", U8, H), h))), []),
        ([h], read(16, id_ & 15), []),
        ([h], read(K, minimum(maximum(id_, 0), K - 1)), [K > 0]),
        ([h], where((id_ >= 0) & (id_ < K), load(x, id_), 0), []),
        ([k], where(k > 0, load(x, k - 1), 0), []),
        ([], load(x, reduce("argmax", k, load(x, k))), [K > 0]),
    ],
    ids=str,
)
def test_common_subscripts_are_proven(axes, value, requires):
    assert not checks(check_bounds(op_of(define("y", axes, value), requires=requires)))


def test_a_check_of_a_monotone_subscript_takes_no_loop():
    (check,) = checks(check_bounds(op_of(define("y", [k], read(H, k // 2 + G)))))
    assert not any(node.kind is Kind.REDUCE for node in walk(check.condition))


def test_a_gather_is_checked_once_and_quoted_as_written():
    op = check_bounds(op_of(define("y", [h], load(x, id_)), define("z", [h], -load(x, id_))))
    assert len(checks(op)) == 1
    assert not any(access.attr.guarded for stage in op.stages for access in loads(stage.value))
    with pytest.raises(BoundsError, match=r"subscript `ids\[h\]` is out of range for axis 0 of x"):
        run(op, x=[1, 2], ids=[0, 2], K=2, H=2)


def test_a_skipped_write_need_not_be_in_range():
    state = tensor("state", I32, K, role=Role.INOUT)
    op = check_bounds(op_of(scatter(state, [h], [id_], load(ids, h), condition=id_ >= 0)))
    assert run(op, state=[7, 7], ids=[-1, 1], K=2, H=2)["state"].tolist() == [7, 1]
    with pytest.raises(BoundsError, match="axis 0 of state"):
        run(op, state=[7, 7], ids=[-1, 2], K=2, H=2)


def test_a_loop_that_is_not_chosen_is_made_empty():
    over = index("j", 0, load(tensor("length", I64)))
    op = check_bounds(op_of(define("y", [], where(over.hi <= K, reduce("sum", over, load(x, over)), -1))))
    (loop,) = [node for node in walk(op.stages[0].value) if node.kind is Kind.REDUCE]
    trips = op_of(define("trips", [], loop.args[0].hi))
    assert run(trips, length=1 << 60, K=2)["trips"] == 0
    assert run(op, x=[1, 2], length=2, K=2)["y"] == 3


def test_an_inlined_stage_stays_safe_when_an_empty_loop_passes_the_check():
    op = parse(
        "op f(x: i8[M, K], w: i8[N, K], at: i32[H]) -> (y: i32[H, N]) {\n"
        "p[m, n] = dot[k](x[m, k], w[n, k])\ny[h, n] = p[at[h], n]\n}"
    ).instantiate("f", {})
    (stage,) = inline_stages(check_bounds(op)).stages
    assert {node.tensor.name: node.attr.guarded for node in loads(stage.value)} == {
        "at": False,
        "x": True,
        "w": False,
    }
