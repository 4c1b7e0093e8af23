"""Give computed NaNs their defined bits wherever a `bitcast` can see them.

The machine's arithmetic leaves a NaN's sign and payload to chance, and its `bitcast` only moves bits.
"""

import math
from dataclasses import replace
from functools import partial

from qcc.ir.expr import Expr, Kind, const, convert, from_code, load, unequal, where
from qcc.ir.facts import Facts
from qcc.ir.recursion import recursive
from qcc.ir.storage import encode
from qcc.ir.tensor import Op, Stage, Tensor, with_stages
from qcc.ir.traverse import rewrite, walk
from qcc.ir.types import BOOL, F32, I32, IntType
from qcc.passes.tensor.buffer_scatters import buffered

_EXACT_BITS = (Kind.CONST, Kind.LOAD, Kind.BITCAST, Kind.FROM_CODE)


def canonical_nans(op: Op) -> Op:
    """Wrap each computed float that can reach a `bitcast` in `where(v != v, nan, v)`."""
    nodes = walk(*[e for statement in (*op.requires, *op.body) for e in statement.expressions])
    seen = [node.args[0] for node in nodes if node.kind is Kind.BITCAST and _has_many_nans(node.args[0])]
    if not seen:
        return op
    exposed = _tensors_copied_to(seen, op)

    def fix(node: Expr, facts: Facts) -> Expr:
        return node.with_args((_canonical(node.args[0], facts, {}),)) if node.kind is Kind.BITCAST else node

    facts, plain = Facts(op), Facts()
    requires = tuple(check.map(partial(rewrite, rule=partial(fix, facts=plain))) for check in op.requires)
    op = replace(op, requires=requires).map(partial(rewrite, rule=partial(fix, facts=facts)))
    body = with_stages(op.body, lambda own: _canonical_stores(own, facts) if own.target in exposed else [own])
    return op.with_body(body)


def _canonical_stores(stage: Stage, facts: Facts) -> list[Stage]:
    if not stage.accumulates or stage.target.type != F32:
        return [replace(stage, value=_canonical(stage.value, facts, {}))]
    *ahead, stage = buffered(stage, facts)
    total = load(stage.target, *stage.subscripts, guarded=True)
    return [*ahead, stage, replace(stage, value=_with_quiet_nan(total), accumulates=False)]


def _has_many_nans(e: Expr) -> bool:
    """Return whether `e` is a float of over 8 bits. A cast to a narrower one gives the defined NaN."""
    return not isinstance(e.type, IntType) and e.type.bits > 8


def _tensors_copied_to(values: list[Expr], op: Op) -> set[Tensor]:
    """Return the tensors whose elements can become one of `values` with no arithmetic on the way."""
    tensors, pending = set[Tensor](), values
    while pending:
        nodes = walk(*pending, enter=lambda node: node.kind is Kind.WHERE)
        found = {node.tensor for node in nodes if node.kind is Kind.LOAD and node.type != BOOL} - tensors
        tensors, pending = tensors | found, [stage.value for stage in op.stages if stage.target in found]
    return tensors


@recursive
def _canonical(e: Expr, facts: Facts, done: dict[Expr, Expr]) -> Expr:
    if e.kind in _EXACT_BITS or not _has_many_nans(e) or not facts.range(e).nan:
        return e
    if e.kind is not Kind.WHERE:
        return _with_quiet_nan(e)
    if e not in done:
        test, chosen, otherwise = e.args
        sides = _canonical(chosen, facts, done), _canonical(otherwise, facts, done)
        done[e] = e if e is _with_quiet_nan(otherwise) else where(test, *sides)
    return done[e]


def _with_quiet_nan(e: Expr) -> Expr:
    wide = convert(F32, e)
    nan = const(math.nan, F32) if e.type == F32 else const(encode(e.type, math.nan).item(), I32)
    return where(unequal(wide, wide), from_code(e.type, nan), e)
