"""Rewrite casts, and the arithmetic that no CPU has, into primitives, one node at a time.

The primitives, each scalar or lane-wise:

- ADD, SUB, MUL, NEG, ABS, comparisons and WHERE; DIV, SQRT, FMA, FLOOR, CEIL and ROUND on `f32`;
- MIN and MAX on integers; AND, OR, XOR and NOT; shifts whose count is in range;
- FLOORDIV and MOD of a non-negative number by a positive one;
- BITCAST between `i32` and `f32`; CODE and FROM_CODE, which cost nothing;
- CAST from `bool` to `i32`, from `i32` to `i64`, from either to `f32`, and from an `i64` that fits to `i32`;
- sums, dots, and an integer `min` or `max`;
- intrinsics, whose meanings are in `qcc/codegen/intrinsics.py`, and loads from constant tables.
"""

from functools import partial

from qcc.ir.elementary import define
from qcc.ir.expr import Expr, Kind, const, intrinsic
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine
from qcc.ir.types import F32
from qcc.passes.legalize.arithmetic import legalize_division, legalize_min_max, legalize_shift, legalize_sum
from qcc.passes.legalize.casts import legalize_bitcast, legalize_cast, legalize_nan_test
from qcc.passes.legalize.reductions import legalize_reduction


def legalize(e: Expr, facts: Facts, machine: Machine) -> Expr:
    """Return `e` if its root is a primitive, else an equal expression that is closer to primitives."""
    match e.kind:
        case Kind.CAST:
            return legalize_cast(e, facts, machine)
        case Kind.BITCAST:
            return legalize_bitcast(e)
        case Kind.MIN | Kind.MAX if e.type == F32:
            return legalize_min_max(e, facts)
        case Kind.WHERE:
            return legalize_nan_test(e, machine)
        case Kind.ADD if e.type == F32:
            return legalize_sum(e)
        case Kind.MUL if e.args[1] is const(1, F32):
            return e.args[0]  # the simplifier keeps this, since it changes the bits of a NaN
        case Kind.SHL | Kind.SHR:
            return legalize_shift(e, facts)
        case Kind.FLOORDIV | Kind.MOD:
            return legalize_division(e, facts)
        case Kind.ELEMENTARY:
            scale = partial(intrinsic, "scale", F32) if "scale" in machine.intrinsics else None
            return define(e.attr, e.args[0], scale)
        case Kind.REDUCE:
            return legalize_reduction(e, facts)
    return e
