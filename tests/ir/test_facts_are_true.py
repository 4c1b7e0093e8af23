"""On random expressions, whatever the analyses say agrees with the interpreter."""

import numpy as np

from qcc.ir.expr import COMPARISONS, Kind, binary, cast, const, where
from qcc.ir.facts import Facts
from qcc.ir.narrow import low_bits, narrow
from qcc.ir.polynomial import Polynomial
from qcc.ir.storage import decode
from qcc.ir.traverse import walk
from qcc.ir.types import I32, I64, IntType
from tests.ir.points import Points, bare_op
from tests.ir.programs import TYPES, for_random_programs


def assert_in_range(programs, node, facts):
    known = facts.range(node)
    for value in np.unique(decode(node.type, Points(programs, node).values(node))).tolist():
        if value != value:
            assert known.nan, f"{node} is NaN, outside {known}"
            continue
        assert known.holds(value), f"{node} is {value}, outside {known}"
        if known.step and abs(value) != np.inf:
            assert value % known.step == 0, f"{node} is {value}, off the steps of {known}"
    assert isinstance(known.lo, int) == isinstance(node.type, IntType)


def operations(e):
    return [node for node in walk(e) if node.kind not in (Kind.CONST, Kind.DIM)]


@for_random_programs(150)
def test_ranges_hold(programs):
    e = programs.expression()
    facts = Facts(bare_op(programs))
    for node in reversed(operations(e)):
        assert_in_range(programs, node, facts)


@for_random_programs(150)
def test_simplifying_keeps_the_bits(programs):
    e = programs.expression()
    facts = Facts(bare_op(programs))
    for node in reversed(operations(e)):
        if facts.simplify(node) is not node:
            Points(programs, node).assert_same(node, facts.simplify(node))


@for_random_programs(200)
def test_simplifying_keeps_subscripts(programs):
    axes = programs.axes()
    e = programs.position((*axes, programs.loop(axes)), 4)
    facts = Facts(bare_op(programs))
    Points(programs, e).assert_same(e, facts.simplify(e))
    assert_in_range(programs, e, facts)


@for_random_programs(200)
def test_nothing_false_is_proven(programs):
    axes = programs.axes()
    scope = (*axes, programs.loop(axes))
    a, b = programs.position(scope, 3), programs.position(scope, 2)
    given = [programs.condition(scope, 1) for _ in range(programs.pick((0, 1, 2)))]
    facts = Facts(bare_op(programs))
    points = Points(programs, a, b, *given)
    counts = np.all([points.values(premise) for premise in (a <= a, *given)], axis=0)
    gaps = points.values(b - a)[counts]
    # Each claim fails by just one, which is where a prover's mistakes lie.
    claims = [a + int(gaps.min()) < b, b < a + int(gaps.max())] if len(gaps) else []
    claims += [binary(Kind.NE, a + int(gap), b) for gap in gaps[:1]]
    for claim in claims:
        assert not facts.proves(claim, given), f"{claim} given {given}"


@for_random_programs(150)
def test_narrowing_keeps_the_bits(programs):
    axes = programs.axes()
    wide, other = programs.value(I64, axes, 3), programs.value(I64, axes, 1)
    masked = wide & programs.pick((0xFF, 0x7FFFFFFF, 0xFFFFFFFF))
    facts = Facts(bare_op(programs))
    points = Points(programs, wide, other)
    for operand in (wide, masked, where(wide < other, masked, const(7)) >> 3):
        compared = binary(programs.pick(sorted(COMPARISONS, key=str)), operand, other)
        for e in (cast(programs.pick(TYPES), operand), cast(I32, operand), compared):
            if (narrowed := narrow(e, facts)) is not None:
                points.assert_same(e, narrowed)
        assert np.array_equal(
            points.values(low_bits(operand, facts)), points.values(operand).astype(np.int32)
        )


@for_random_programs(100)
def test_a_polynomial_equals_its_expression(programs):
    axes = programs.axes()
    a, b = programs.value(I64, axes, 2), programs.position(axes, 3)
    e = (a - b) * (a + b) + (b << 62)
    Points(programs, e).assert_same(e, Polynomial.of(e).to_expr())
    assert Polynomial.of((a - b) * 3 + b) == Polynomial.of(3 * a - b - b)
