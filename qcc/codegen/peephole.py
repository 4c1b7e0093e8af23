"""Peephole rules that make one instruction of neighbouring primitives.

The C compiler cannot, since it does not see through inline assembly.
"""

from __future__ import annotations

from qcc.ir.expr import Expr, Kind, const, intrinsic
from qcc.ir.loops import SHUFFLE, read, shuffle
from qcc.ir.types import BOOL, F32, I32, IntType

HIGH_HALF = IntType("high_u16", 16, 0, 0xFFFF)  # an element that is read into the upper half of its lane
SPREAD = IntType("spread_u16", 16, 0, 0xFFFF)  # one whose two bytes are read into a half each
_MATCHED = {Kind.FMA, Kind.EQ, Kind.NE, Kind.SHL, Kind.SHR, Kind.INTRINSIC, Kind.PERMUTE, Kind.WHERE}


def peephole(root: Expr, done: dict[Expr, Expr] | None = None) -> Expr:
    """Apply the rules bottom up. `intrinsics.py` defines the intrinsics that they make, but `SHUFFLE`."""
    done = {} if done is None else done
    if root not in done:
        node = root.with_args(tuple([peephole(arg, done) if arg.args else arg for arg in root.args]))
        done[root] = _rewrite(node) if node.kind in _MATCHED else node
    return done[root]


def _rewrite(node: Expr) -> Expr:
    match node.kind:
        case Kind.FMA:
            return _multiply_add(*node.args)
        case Kind.EQ | Kind.NE if node.args[0].kind is Kind.AND and node.args[1] is const(0, I32):
            name = "share_bits" if node.kind is Kind.NE else "share_no_bits"
            return intrinsic(name, BOOL, *node.args[0].args)
        case Kind.SHL if _reads_16_bit_vector(node.args[0]) and node.args[1] is const(16, I32):
            return read(node.args[0].attr._replace(element=HIGH_HALF), *node.args[0].args)
        case Kind.INTRINSIC if node.attr == "spread_bytes" and _reads_16_bit_vector(node.args[0]):
            return read(node.args[0].attr._replace(element=SPREAD), *node.args[0].args)
        case Kind.SHL | Kind.SHR | Kind.INTRINSIC if _shifts_by_constants(node):
            # Lanes past the end of a loop may have any count, and C leaves a large one undefined.
            counts = node.args[1]
            within = tuple(count % node.type.bits for count in counts.attr)
            return node.with_args((node.args[0], Expr(Kind.VECTOR, counts.type, (), within)))
        case Kind.PERMUTE if node.args[1].kind is Kind.VECTOR and node.type in (I32, F32):
            source, picks = node.args[0], node.args[1].attr
            return shuffle(source, source, [pick % len(picks) for pick in picks])
        case Kind.WHERE if node.args[0].kind is Kind.VECTOR and node.type in (I32, F32):
            return _blend(node.args[0].attr, *node.args[1:])
    return node


def _shifts_by_constants(node: Expr) -> bool:
    is_shift = node.kind is not Kind.INTRINSIC or node.attr == "shift_right_unsigned"
    return is_shift and node.args[1].kind is Kind.VECTOR


def _reads_16_bit_vector(node: Expr) -> bool:
    is_whole_vector = node.kind is Kind.READ and node.attr.is_vector and len(node.args) == 1
    return is_whole_vector and node.type == I32 and node.attr.element.bits == 16


def _multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    """Negating an operand is exact, and the instruction does it free."""
    if a.kind is Kind.NEG:
        return intrinsic("fnma", F32, a.args[0], b, c)
    if b.kind is Kind.NEG:
        return intrinsic("fnma", F32, a, b.args[0], c)
    if c.kind is Kind.NEG:
        return intrinsic("fms", F32, a, b, c.args[0])
    return intrinsic("fma", F32, a, b, c)


def _blend(mask: tuple[int, ...], chosen: Expr, otherwise: Expr) -> Expr:
    lanes = len(mask)
    (first, first_picks), (second, second_picks) = _lanes_of(chosen, lanes), _lanes_of(otherwise, lanes)
    picks = [first_picks[i] if mask[i] else lanes + second_picks[i] for i in range(lanes)]
    return shuffle(first, second, picks)


def _lanes_of(node: Expr, lanes: int) -> tuple[Expr, tuple[int, ...]]:
    """Return one vector, and which of its lanes make up `node`."""
    if node.kind is Kind.INTRINSIC and node.attr == SHUFFLE and max(node.args[2].attr) < lanes:
        return node.args[0], node.args[2].attr
    return node, tuple(range(lanes))
