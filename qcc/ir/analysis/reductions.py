"""Rules that move a reduction to cheaper arithmetic with the same result."""

from __future__ import annotations

from qcc.ir.analysis.float_ranges import is_exact_sum, product
from qcc.ir.analysis.range import type_range
from qcc.ir.analysis.ranges import MAX_DIM, Ranges
from qcc.ir.expr import ZERO, Expr, Kind, cast, cdiv, const, index, minimum, reduce
from qcc.ir.narrow import truncate
from qcc.ir.recursion import recursive
from qcc.ir.traverse import substitute
from qcc.ir.types import F32, I32, I64

_SMALLEST_STEP = 2.0**-60
_SMALL_TERM, _BLOCK = 64, 1 << 24  # their product fits an `i32`


def as_dot(e: Expr) -> Expr | None:
    """An integer sum of products is a dot, since it is exact in any order."""
    if e.attr == "sum" and e.type != F32 and (factors := _factors(e)):
        return (
            None
            if any(factor.kind is Kind.CONST for factor in factors)
            else reduce("dot", e.args[0], *factors)
        )
    return None


def simplify_reduction(e: Expr, ranges: Ranges) -> Expr | None:
    _, most = ranges.trips(e.args[0])
    if not most:
        whole = type_range(e.type)
        return const({"sum": 0, "dot": 0, "max": whole.lo, "min": whole.hi}.get(e.attr, -1), e.type)
    if e.attr not in ("sum", "dot"):
        return None
    if e.type == F32:
        # A reduction computes its own NaNs, so a product with one is not needed for that.
        plain = [a.args[0] if a.kind is Kind.MUL and a.args[1] is const(1, F32) else a for a in e.args]
        if tuple(plain) != e.args:
            return e.with_args(tuple(plain))
        return _in_integers(e, most, ranges)
    if e.type == I64 and all([ranges.of(part).fits(I32) for part in (e, *e.args[1:])]):
        return cast(I64, reduce(e.attr, e.args[0], *[truncate(part, ranges.of) for part in e.args[1:]]))
    if e.type == I64 and e.attr == "sum" and ranges.of(e.args[1]).magnitude <= _SMALL_TERM:
        return _in_blocks(e, ranges)
    return _as_dots(e)


def _in_blocks(e: Expr, ranges: Ranges) -> Expr | None:
    """Add up counts in 32-bit lanes, a block at a time. Real rows are one block."""
    over, term = e.args
    if over.lo is not ZERO or term.kind is not Kind.CAST or ranges.of(over.hi).magnitude > MAX_DIM:
        return _as_dots(e)
    block = index(f"{over.name}_block", 0, cdiv(over.hi, _BLOCK))
    within = index(over.name, 0, minimum(over.hi - block * _BLOCK, _BLOCK))
    narrow = substitute(truncate(term, ranges.of), {over: block * _BLOCK + within})
    return reduce("sum", block, cast(I64, reduce("sum", within, narrow)))


@recursive
def _as_dots(e: Expr) -> Expr | None:
    """An integer sum of `a * b + c * d` is two dots."""
    if e.attr != "sum" or e.args[1].kind not in (Kind.ADD, Kind.SUB):
        return as_dot(e)
    left, right = (_as_dots(reduce("sum", e.args[0], term)) for term in e.args[1].args)
    return None if left is None or right is None else e.args[1].with_args((left, right))


def _factors(e: Expr) -> tuple[Expr, ...]:
    if e.attr == "dot":
        return e.args[1:]
    return e.args[1].args if e.args[1].kind is Kind.MUL else ()


def _in_integers(e: Expr, count: int, ranges: Ranges) -> Expr | None:
    """Count in steps, if nothing rounds. Both sums start at +0, so neither can give -0."""
    factors = _factors(e)
    known = [ranges.of(factor) for factor in factors]
    steps = [min(r.step, 1) for r in known]
    if not factors or min(steps) < _SMALLEST_STEP:
        return None
    known = [r._replace(step=step) for r, step in zip(known, steps, strict=True)]
    if not is_exact_sum(product(known[0], known[1]), count) or any(
        r.magnitude > r.step * I32.max for r in known
    ):
        return None
    a, b = [cast(I32, factor * (1 / step)) for factor, step in zip(factors, steps, strict=True)]
    return cast(F32, reduce("dot", e.args[0], a, b)) * (steps[0] * steps[1])
