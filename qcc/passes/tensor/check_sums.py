"""Detect integer sums and dots that overflow, before any output changes.

A kernel's sums wrap. Each one that ranges cannot prove to fit gets an `OverflowCheck`, which recomputes it
in 64 bits. That check runs only if an upper bound on the sum is too large, so real layers skip it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce as fold
from typing import NamedTuple

from qcc.ir.analysis.conditions import negation
from qcc.ir.analysis.existence import ever
from qcc.ir.errors import overflow_message
from qcc.ir.expr import (
    FALSE,
    TRUE,
    Expr,
    Kind,
    cast,
    const,
    convert,
    index,
    load,
    maximum,
    minimum,
    reduce,
    summed_factors,
    unary,
)
from qcc.ir.facts import Facts
from qcc.ir.recursion import recursive
from qcc.ir.scopes import find_scopes
from qcc.ir.tensor import Check, Loop, Op, Role, Statement, Tensor, stages_in, statements_in, with_stages
from qcc.ir.traverse import loads
from qcc.ir.types import F32, I32, I64, IntType
from qcc.passes.access import can_fail, with_new_intermediates
from qcc.passes.tensor.inline import remove_dead_stages
from qcc.passes.tensor.order_checks import order_checks

# Bounds are computed in f32, so they must clear a limit by more than its rounding errors.
_MARGIN = 0.99
_BYTE = 1 << 8


class OverflowCheck(NamedTuple):
    """Holds an op of checks and the stages that they need. It runs only if each of `conditions` holds."""

    conditions: tuple[Expr, ...]
    op: Op


def find_overflow_checks(op: Op, optimize: Callable[[Op], Op]) -> list[OverflowCheck]:
    """Return the checks for an op whose subscripts have been checked. Sums with equal risk share one."""
    facts = Facts(op)
    bounds = _Bounds(op, facts, reads_data=False), _Bounds(op, facts, reads_data=True)
    found: dict[tuple[Expr, ...], dict[Statement, list[Check]]] = defaultdict(lambda: defaultdict(list))
    for stage in op.stages:
        scopes = find_scopes(stage)
        for node in scopes:
            if not summed_factors(node):
                continue
            risks = [facts.simplify(_may_overflow(bound.of_sum(node), node.type.bits)) for bound in bounds]
            if not any(risk is FALSE for risk in risks):
                overflows = ever(stage, scopes, node, _overflows(node, bounds[0], facts), facts)
                message = overflow_message(node.attr, node.args[0].name, node.type.name)
                conditions = tuple(dict.fromkeys(risk for risk in risks if risk is not TRUE))
                found[conditions][stage].append(Check(negation(overflows), message, stage.origin))
    return [OverflowCheck(risks, optimize(_checks_alone(op, checks))) for risks, checks in found.items()]


def _may_overflow(bound: Expr, bits: int) -> Expr:
    return negation(bound < _MARGIN * 2.0 ** (bits - 1))


def _checks_alone(op: Op, checks: dict[Statement, list[Check]]) -> Op:
    """Return the part of `op` that leads up to `checks`, with temporaries of its own. It writes no output."""
    end = 1 + max(at for at, s in enumerate(op.body) if not checks.keys().isdisjoint(stages_in([s])))
    body = with_stages(op.body[:end], lambda stage: [*checks.get(stage, ()), stage])
    ordered = order_checks(op.with_body(body)).body
    end = 1 + max(at for at, statement in enumerate(ordered) if can_fail(statement))
    return with_new_intermediates(remove_dead_stages(op.with_body(ordered[:end])))


def _overflows(node: Expr, bounds: _Bounds, facts: Facts) -> Expr:
    """Return whether the sum `node` does not fit its type, or one of its products does not fit an `i64`."""
    over, factors = node.args[0], [convert(I64, factor) for factor in summed_factors(node)]
    term = fold(Expr.__mul__, factors)
    total = reduce("sum", over, term)
    result = (total < I32.min) | (total > I32.max) if node.type == I32 else FALSE
    # With up to 2^32 terms, the upper halves add up to within 2^32 of the true total's upper half.
    if not facts.range(term).fits(I32):
        carries = (total >> 32) - reduce("sum", over, term >> 32)
        result = result | (carries < 0) | (carries >= 1 << 32)
    result = result | (over.hi - over.lo > 1 << 32) & _may_overflow(bounds.of_sum(node), 64)
    if node.type == I64 and len(factors) > 1:
        error = cast(F32, factors[0]) * cast(F32, factors[1]) - cast(F32, term)
        result = result | (reduce("max", over, cast(I32, _magnitude(error) > 2.0**62)) > 0)
    return result


def _magnitude(value: Expr) -> Expr:
    return unary(Kind.ABS, convert(F32, value))


class _Bounds:
    """Bounds the magnitudes of integers by `f32` expressions that can be evaluated on entry.

    If it `reads_data`, it scans the wide integer arguments for their absmax.
    """

    def __init__(self, op: Op, facts: Facts, reads_data: bool) -> None:
        self._stages, self._facts, self._reads_data = op.stages, facts, reads_data
        self._known: dict[Expr | Tensor, Expr] = {}
        self._ends = {loop.index: loop.hi for loop in statements_in(op.body) if isinstance(loop, Loop)}

    def of_sum(self, node: Expr) -> Expr:
        return fold(Expr.__mul__, map(self._of, summed_factors(node)), fold(minimum, self._lengths(node)))

    def _lengths(self, node: Expr) -> Iterator[Expr]:
        """Yield bounds on the number of terms. An axis that the index runs over is one."""
        over, known = node.args[0], self._facts.range(node.args[0].hi - node.args[0].lo)
        length = self._of(over.hi)
        yield length if self._facts.range(over.lo).lo >= 0 else length + self._of(over.lo)
        if known.hi < I32.max:
            yield const(max(known.hi, 0), F32)
        for access in loads(*node.args[1:]) if loads(over) else ():
            for at, size in zip(access.args, access.tensor.shape, strict=True):
                if access.attr.guarded or loads(size):
                    continue
                if at is over:
                    yield self._of(size)
                elif at.kind is Kind.FLOORDIV and at.args[0] is over and self._facts.range(at.args[1]).lo > 0:
                    yield self._of(size) * self._of(at.args[1])

    @recursive
    def _of(self, e: Expr) -> Expr:
        if e not in self._known:
            most = self._facts.range(e).magnitude
            self._known[e] = const(most, F32)
            if most > _BYTE and (derived := self._derived(e)) is not None:
                self._known[e] = minimum(derived, self._known[e])
        return self._known[e]

    def _derived(self, e: Expr) -> Expr | None:
        match e.kind:
            case Kind.DIM:
                return self._of(self._ends[e]) if e in self._ends else _magnitude(e)
            case Kind.LOAD if e.tensor.role is not Role.CONSTANT:
                return self._of_tensor(e.tensor)
            case Kind.ADD | Kind.SUB:
                return self._of(e.args[0]) + self._of(e.args[1])
            case Kind.MUL:
                return self._of(e.args[0]) * self._of(e.args[1])
            case Kind.NEG | Kind.ABS | Kind.FLOORDIV | Kind.SHR | Kind.CAST:
                return self._of(e.args[0]) if isinstance(e.args[0].type, IntType) else None
            case Kind.MOD:
                return self._of(e.args[1])
            case Kind.INDEX | Kind.MIN | Kind.MAX | Kind.WHERE:
                return maximum(self._of(e.args[-2]), self._of(e.args[-1]))
            case Kind.REDUCE if summed_factors(e):
                return self.of_sum(e)
        return None

    def _of_tensor(self, tensor: Tensor) -> Expr:
        if tensor not in self._known:
            self._known[tensor] = const(2.0**tensor.type.bits, F32)  # for an update that reads its target
            stages = [stage for stage in self._stages if stage.target is tensor]
            parts = [self._known[tensor] if stage.accumulates else self._of(stage.value) for stage in stages]
            if tensor.role in (Role.INPUT, Role.INOUT):
                axes = [index(f"i{axis}", 0, size) for axis, size in enumerate(tensor.shape)]
                largest = _magnitude(load(tensor, *axes))
                for over in reversed(axes):
                    largest = reduce("max", over, largest)
                parts.append(maximum(largest, 0) if self._reads_data or not axes else self._known[tensor])
            self._known[tensor] = fold(maximum, parts)
        return self._known[tensor]
