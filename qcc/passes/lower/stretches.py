"""Cutting a serial reduction into stretches, within which its loads are plain runs of neighbours.

In a block of `k // size`, a page or a scale stays the same. A load whose lanes are rows, each running along
`k`, is transposed a square at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, const, index, load, maximum, minimum, where
from qcc.ir.facts import Facts
from qcc.ir.loops import Buffer
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import BINDERS, replace, walk
from qcc.passes.access import divisors_of, holds_vectors
from qcc.passes.lower.lanes import lane_of, rebind, uses
from qcc.passes.lower.placement import Placement

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

_NARROWEST_SQUARE = 4
_STEPS_AHEAD = 48


@contextmanager
def in_stretches(emitter: Emitter, nodes: Sequence[Expr]) -> Iterator[Sequence[Expr]]:
    """Opens loops, and gives the reductions of one stretch. `nodes` have one length."""
    over = nodes[0].args[0]
    with ExitStack() as opened:
        if "stretches" not in emitter.disabled and all(node.kind is Kind.REDUCE for node in nodes):
            nodes = [_with_index(node, over, over) for node in nodes]
            if (size := _block_size(emitter, nodes)) is not None:
                emitter.features.add("fold in blocks")
                nodes = opened.enter_context(_each_block(emitter, nodes, size))
            if rows := row_loads(emitter, nodes):
                emitter.features.add("transposed read")
                nodes = opened.enter_context(_each_square(emitter, nodes, rows))
        yield nodes


def _with_index(node: Expr, over: Expr, position: Expr) -> Expr:
    return node.with_args((over, *(rebind(operand, {node.args[0]: position}) for operand in node.args[1:])))


def _operands(nodes: Sequence[Expr]) -> list[Expr]:
    return [operand for node in nodes for operand in node.args[1:]]


def _block_size(emitter: Emitter, nodes: Sequence[Expr]) -> Expr | None:
    over, facts = nodes[0].args[0], emitter.facts
    for size in divisors_of(over, *_operands(nodes)):
        if holds_vectors(size, facts) and lane_of(size) is None:
            return size
    return None


@contextmanager
def _each_block(emitter: Emitter, nodes: Sequence[Expr], size: Expr) -> Iterator[Sequence[Expr]]:
    """Dividing by zero gives zero, so with no size there is one block, which never moves."""
    over, simplify = nodes[0].args[0], emitter.facts.simplify
    length = simplify(where(size > 0, size, maximum(over.hi, 1)))
    block = index(f"{over.name}_block", 0, simplify(cdiv(maximum(over.hi, 0), length)))
    within = index(over.name, 0, minimum(length, over.hi - block * length))
    parts = {over // size: block, over % size: simplify(within * minimum(size, 1))}
    with emitter.each(block):
        later = minimum(block + cdiv(const(_STEPS_AHEAD), length), block.hi - 1)
        emitter.upcoming[block] = emitter.symbol(f"next_{block.name}", later)
        named = (node.with_args((over, *(replace(arg, parts) for arg in node.args[1:]))) for node in nodes)
        yield [_with_index(node, within, block * length + within) for node in named]


class _Rows(NamedTuple):
    """Where the lanes of a load start, how far apart, and how many of them are in range."""

    start: Polynomial
    stride: Polynomial
    present: Expr


def row_loads(emitter: Emitter, nodes: Sequence[Expr]) -> dict[Expr, _Rows]:
    """The loads that are transposed."""
    over = nodes[0].args[0]
    found: dict[Expr, _Rows] = {}
    if emitter.facts.range(over.hi).hi < _NARROWEST_SQUARE:
        return found
    for node in walk(*_operands(nodes), enter=lambda node: node.kind not in (*BINDERS, Kind.INDEX)):
        if node.kind is not Kind.LOAD or node.tensor.data:
            continue
        lane, place = lane_of(node), emitter.placement(node.tensor)
        if lane is None or place.bytes is not None or place.step != 1 or place.element.bits > 32:
            continue
        along = place.offset(node.args).linear_in(over)
        across = along and along[0].to_expr() is ONE and along[1].linear_in(lane)
        if across and across[0].terms and across[0].to_expr() is not ONE:
            atoms = [*across[0].atoms, *across[1].atoms]
            present = _rows_in_range(emitter.facts, node, lane, over) if node.attr.guarded else lane.hi
            if present is not None and not any(uses(atom, over) or uses(atom, lane) for atom in atoms):
                found[node] = _Rows(across[1], across[0], present)
    return found


def _rows_in_range(facts: Facts, node: Expr, lane: Expr, over: Expr) -> Expr | None:
    """For a guarded load, if its first so many rows are whole and the others are missing."""
    count = lane.hi
    for axis, subscript in enumerate(node.args):
        extent, start = node.tensor.extent(axis, node.args), Polynomial.of(subscript) - Polynomial.of(lane)
        is_inside = (subscript >= ZERO) & (subscript < extent)
        if uses(subscript, lane):
            first = start.to_expr()
            if uses(first, lane) or not facts.proves(first >= ZERO):
                return None
            count = minimum(count, maximum(extent - first, 0))
        elif not facts.proves(is_inside):
            count = where(is_inside, count, 0)
    return None if uses(count, over) or uses(count, lane) else count


@contextmanager
def _each_square(
    emitter: Emitter, nodes: Sequence[Expr], rows: dict[Expr, _Rows]
) -> Iterator[Sequence[Expr]]:
    over, lanes, simplify = nodes[0].args[0], emitter.machine.lanes, emitter.facts.simplify
    width = 32 * lanes // max(emitter.placement(node.tensor).element.bits for node in rows)
    square = index(f"{over.name}_square", 0, simplify(cdiv(maximum(over.hi, 0), width)))
    within = index(over.name, 0, simplify(minimum(width, over.hi - square * width)))
    with emitter.each(square):
        columns = {}
        for node, (start, stride, present) in rows.items():
            place, lane = emitter.placement(node.tensor), lane_of(node)
            assert lane is not None
            buffer = Buffer(f"{node.tensor.name}_columns", place.element)
            held = 32 * lanes // place.element.bits
            tensor = Tensor(buffer.name, node.type, (const(held), const(lanes)))
            emitter.placements[tensor] = Placement(
                buffer, place.element, (const(lanes), ONE), is_foreign=place.is_foreign, is_padded=True
            )
            offset = emitter.offset(start + Polynomial.of(square * width)).expr
            block = map(emitter.expr, (stride.to_expr(), present, within.hi))
            emitter.emit(loops.Local(buffer, held * lanes))
            emitter.emit(loops.PartialTranspose(buffer, place.buffer, offset, *block))
            if (ahead := emitter.distance_ahead(node)) is not None:
                first, step = offset + emitter.expr(ahead), emitter.expr(stride.to_expr())
                with emitter.counting("row", ZERO, const(lanes)) as row:
                    emitter.emit(loops.Prefetch(place.buffer, first + row.expr * step))
            columns[node] = load(tensor, within, lane)
        with emitter.in_order():
            named = (
                node.with_args((over, *(replace(arg, columns) for arg in node.args[1:]))) for node in nodes
            )
            yield [_with_index(node, within, square * width + within) for node in named]
