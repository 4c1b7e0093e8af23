"""Strip-mine a serial reduction, so that the loads of its inner loop are contiguous.

In a block of `k // size`, a page or a scale stays the same. A load whose lanes are rows, each running along
`k`, is transposed a block at a time.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from qcc.ir import loops
from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, const, index, load, maximum, minimum, where
from qcc.ir.facts import Facts
from qcc.ir.nest import Span, View, strategy_of
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import rebind, replace, uses
from qcc.passes.access import divisors_of, holds_vectors, multiples_of, outer_nodes, with_bounds
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.values import Values

_Nodes = Sequence[Expr]
_Strip = tuple[Expr, Expr, dict[Expr, Expr]]
_Inner = tuple[_Nodes, Expr, Span | None]
_Rows = tuple[Polynomial, Polynomial, Expr]  # where a load's lanes start, how far apart, and how many exist


@contextmanager
def strip_mined(values: Values, nodes: _Nodes, span: Span | None) -> Iterator[_Inner]:
    """Open the outer loops of reductions that have one range. Give the inner ones, their start and span."""
    over, strategies, start = nodes[0].args[0], [strategy_of(node) for node in nodes], ZERO
    by_blocks, transposes = any(s.strip_mines for s in strategies), any(s.transposes for s in strategies)
    with ExitStack() as opened:
        if (by_blocks or transposes) and all(node.kind is Kind.REDUCE for node in nodes):
            nodes = [_with_index(node, over, over, {}) for node in nodes]
            sizes = divisors_of(over, *_operands(nodes)) if by_blocks else []
            if sizes := [own for own in sizes if holds_vectors(own, values.facts) and lane_of(own) is None]:
                nodes, start, span = opened.enter_context(_each_block(values, nodes, sizes, span))
            if transposes and (rows := row_loads(values, nodes[0].args[0], _operands(nodes))):
                within, position, parts = opened.enter_context(each_transpose(values, nodes[0].args[0], rows))
                nodes = [_with_index(node, within, position, parts) for node in nodes]
        yield nodes, start, span


def _with_index(node: Expr, over: Expr, position: Expr, parts: Mapping[Expr, Expr]) -> Expr:
    """Return the reduction over `over`, with `parts` replaced, and then `position` for its old index."""
    operands = (rebind(replace(operand, parts), {node.args[0]: position}) for operand in node.args[1:])
    return node.with_args((over, *operands))


def _operands(nodes: Sequence[Expr]) -> list[Expr]:
    return [operand for node in nodes for operand in node.args[1:]]


@contextmanager
def _each_block(values: Values, nodes: _Nodes, sizes: _Nodes, span: Span | None) -> Iterator[_Inner]:
    """Open a loop over blocks. Dividing by zero gives zero, so a size of zero makes one block."""
    over, simplify = nodes[0].args[0], values.facts.simplify
    multiples = {size: multiples_of(size, sizes, values.facts) for size in sizes}
    size = max(sizes, key=lambda own: len(multiples[own]))
    length = simplify(where(size > 0, size, maximum(over.hi, 1)))
    block = index(f"{over.name}_block", 0, simplify(cdiv(maximum(over.hi, 0), length)))
    within, start = with_bounds(over, ZERO, minimum(length, over.hi - block * length)), block * length
    parts = {over // other: block if n is ONE else block // n for other, n in multiples[size].items()}
    parts[over % size] = simplify(within * minimum(size, 1))
    blocks = span and Span(span.lo // length, cdiv(span.hi, length))
    with values.unless_empty(block, blocks), values.loop(block, blocks):
        if steps_ahead := strategy_of(nodes[0]).prefetch_steps:
            later = minimum(block + cdiv(const(steps_ahead), length), block.hi - 1)
            values.next_blocks[block] = values.named(f"next_{block.name}", later)
        span = span and Span(maximum(span.lo - start, 0), minimum(span.hi - start, within.hi))
        yield [_with_index(node, within, start + within, parts) for node in nodes], start, span


def row_loads(values: Values, over: Expr, roots: Sequence[Expr]) -> dict[Expr, _Rows]:
    """Find the loads that run along `over` and have a row in each lane, and so can be transposed."""
    found: dict[Expr, _Rows] = {}
    for node in outer_nodes(*roots):
        if node.kind is not Kind.LOAD or node.tensor.data:
            continue
        lane, view = lane_of(node), values.view(node.tensor)
        if lane is None or view.bytes is not None or view.step != 1 or view.element.bits > 32:
            continue
        along = view.offset(node.args).linear_in(over)
        across = along and along[0].to_expr() is ONE and along[1].linear_in(lane)
        if across and across[0].terms and across[0].to_expr() is not ONE:
            atoms = [*across[0].atoms, *across[1].atoms]
            present = _rows_in_range(values.facts, node, lane, over) if node.attr.guarded else lane.hi
            if present is not None and not any(uses(atom, over) or uses(atom, lane) for atom in atoms):
                found[node] = across[1], across[0], present
    return found


def _rows_in_range(facts: Facts, node: Expr, lane: Expr, over: Expr) -> Expr | None:
    """Count the rows of a guarded load, if its first rows are whole and the others are missing."""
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
def each_transpose(values: Values, over: Expr, rows: dict[Expr, _Rows]) -> Iterator[_Strip]:
    """Open a loop over strips. Give the index within one, the value of `over`, and the loads' stand-ins."""
    lanes, simplify = values.machine.lanes, values.facts.simplify
    width = 32 * lanes // max([8, *(values.view(node.tensor).element.bits for node in rows)])
    strip = index(f"{over.name}_strip", 0, simplify(cdiv(maximum(over.hi, 0), width)))
    within = with_bounds(over, ZERO, simplify(minimum(width, over.hi - strip * width)))
    with values.unless_empty(strip), values.loop(strip):
        columns = {}
        for node, (start, stride, present) in rows.items():
            values.selected.add("transposed read")
            view, lane = values.view(node.tensor), lane_of(node)
            assert lane is not None
            held = 32 * lanes // view.element.bits
            buffer = values.local(f"{node.tensor.name}_columns", view.element, held * lanes)
            tensor = Tensor(buffer.name, node.type, (const(held), const(lanes)))
            strides, is_foreign = (const(lanes), ONE), view.is_foreign
            values.views[tensor] = View(buffer, view.element, strides, is_foreign=is_foreign, is_padded=True)
            offset = values.offset(start + Polynomial.of(strip * width)).expr
            block = map(values.expr, (stride.to_expr(), present, within.hi))
            values.emit(loops.PartialTranspose(buffer, view.buffer, offset, *block))
            if (ahead := values.prefetch_distance(node)) is not None:
                first, step = offset + values.expr(ahead), values.expr(stride.to_expr())
                with values.counting("row", ZERO, const(lanes)) as row:
                    values.emit(loops.Prefetch(view.buffer, first + row.expr * step))
            columns[node] = load(tensor, within, lane)
        with values.in_order():
            yield within, strip * width + within, columns
