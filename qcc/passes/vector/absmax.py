"""The absmax of 16-bit floats from their codes, two to a lane. Codes rise with the magnitude, up to NaN."""

from __future__ import annotations

import functools

from qcc.ir.expr import ZERO, Expr, Kind, cast, const, from_code, intrinsic, load, maximum, reduce, where
from qcc.ir.facts import Facts
from qcc.ir.nest import alias, strategy_of
from qcc.ir.traverse import rebind
from qcc.ir.types import F32, I32
from qcc.passes.legalize.primitives import as_bits, as_float

_RUN = 32  # elements, at least; the runs are compared with each other first
_MOST_RUNS, _LONG_RUNS = 8, 4  # in a block, and in a row
_MAGNITUDES = 0x7FFF7FFF


def absmax_of_codes(node: Expr, facts: Facts) -> Expr | None:
    """Rewrite `max(abs(f32(load)))`. Return None for a block that is no whole number of runs."""
    over, operand = node.args
    if over.hi.kind is Kind.CONST and over.hi.value in range(_RUN, _RUN * _MOST_RUNS + 1, _RUN):
        return _absmax_of_runs(node, over.hi.value // _RUN, const(_RUN // 2))
    if over.hi.free:
        return None
    length, chunk = maximum(over.hi, 0), _RUN * _LONG_RUNS
    words = facts.simplify(length // chunk * (_RUN // 2))
    rest = _index_like(node, facts.simplify(length % chunk))
    left = as_bits(reduce("max", rest, rebind(operand, {over: words * (2 * _LONG_RUNS) + rest})))
    return as_float(where(words > 0, maximum(as_bits(_absmax_of_runs(node, _LONG_RUNS, words)), left), left))


def _absmax_of_runs(node: Expr, count: int, length: Expr) -> Expr:
    """Return the absmax of the first `count` runs, each of `length` words."""
    over, source = node.args[0], node.args[1].args[0].args[0]
    words, pair = alias(source.tensor, I32), _index_like(node, length)
    runs = [
        load(words, *(rebind(at, {over: 2 * (run * length + pair)}) for at in source.args)) & _MAGNITUDES
        for run in range(count)
    ]
    both = functools.reduce(lambda a, b: intrinsic("max_halves", I32, a, b), runs)
    return cast(F32, from_code(source.type, reduce("max", pair, maximum(both, both << 16)) >> 16))


def _index_like(node: Expr, length: Expr) -> Expr:
    strategy = strategy_of(node)._replace(on_codes=False)
    if length.kind is Kind.CONST:
        strategy = strategy._replace(unroll=1)
    return Expr.new_index(node.args[0].name, ZERO, length, strategy)
