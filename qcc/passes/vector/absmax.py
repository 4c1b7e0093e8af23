"""The absmax of 16-bit floats from their codes, two to a lane. Codes rise with the magnitude, up to NaN."""

import functools

from qcc.ir.expr import ZERO, Expr, Kind, cast, const, from_code, intrinsic, load, maximum, reduce
from qcc.ir.nest import CODE_RUN, Strategy, alias, strategy_of
from qcc.ir.traverse import rebind
from qcc.ir.types import F32, I32

_MAGNITUDES = 0x7FFF7FFF


def is_whole_runs(length: Expr) -> bool:
    return length.kind is Kind.CONST and length.value > 0 and not length.value % CODE_RUN


def absmax_of_codes(node: Expr) -> Expr:
    """Rewrite `max(abs(f32(load)))`. The runs of its block are compared with each other first."""
    (over, operand), own = node.args, strategy_of(node)
    source, strategy = operand.args[0].args[0], Strategy(is_vector=True, is_masked=own.is_masked)
    words = alias(source.tensor, I32)
    pair = Expr.new_index(over.name, ZERO, const(CODE_RUN // 2), strategy)
    places = [rebind(source, {over: start + 2 * pair}).args for start in range(0, over.hi.value, CODE_RUN)]
    runs = [load(words, *at) & _MAGNITUDES for at in places]
    both = functools.reduce(lambda a, b: intrinsic("max_halves", I32, a, b), runs)
    return cast(F32, from_code(source.type, reduce("max", pair, maximum(both, both << 16)) >> 16))
