"""Vectors as an index: an expression is a vector if it uses the lane."""

from qcc.ir.expr import ZERO, Expr, Kind, index
from qcc.ir.polynomial import Polynomial, sort_key
from qcc.ir.types import I64

LANE = index("lane", 0, 1).attr


def lane_index(count: Expr) -> Expr:
    """Return the lane of a vector whose first `count` lanes are active."""
    return Expr(Kind.INDEX, I64, (ZERO, count), LANE)


def lane_of(node: Expr) -> Expr | None:
    lanes = [free for free in node.free if free.attr is LANE]
    return min(lanes, key=sort_key) if len(lanes) > 1 else lanes[0] if lanes else None


def split_offset(offset: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Return the terms that all lanes share, and the others."""
    varying = {term: c for term, c in offset.terms.items() if any(lane_of(atom) is not None for atom in term)}
    return offset - Polynomial(varying), Polynomial(varying)


def is_contiguous(varying: Polynomial, step: int) -> bool:
    if len(varying.terms) == 1:
        ((term, count),) = varying.terms.items()
        return count == step and len(term) == 1 and term[0] is lane_of(term[0])
    return False
