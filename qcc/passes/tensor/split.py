"""Split an axis that appears as `k // size` or `k % size` into blocks, so that both become plain indices."""

from collections.abc import Collection
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import ZERO, Expr, Kind, cdiv, equal, index, minimum, reduce
from qcc.ir.facts import Facts
from qcc.ir.tensor import Op, Stage, Statement
from qcc.ir.traverse import loads, substitute, walk
from qcc.ir.types import I32
from qcc.passes.access import (
    divisors_of,
    has_serial_lanes,
    holds_vectors,
    multiples_of,
    outer_reductions,
    overlaps,
)


def split_axes(op: Op, pinned: Collection[Statement] = ()) -> Op:
    facts = Facts(op)
    return op.map_stages(lambda stage: [_split_all(stage, facts)], pinned)


def split_axis(stage: Stage, axis: Expr, size: Expr, facts: Facts) -> Stage:
    """Strip-mine `axis` into a block number and a position in that block. The last block may be short."""
    block = index(f"{axis.name}_block", 0, cdiv(axis.hi, size))
    within = index(axis.name, 0, minimum(size, axis.hi - block * size))
    return _split(stage, {axis: block * size + within}, block, within, facts)


def _split(stage: Stage, parts: dict[Expr, Expr], block: Expr, within: Expr, facts: Facts) -> Stage:
    """Put `block` and `within` in the place of the axis that comes first in `parts`, and replace those."""
    (axis, place), *others = parts.items()
    at = stage.axes.index(axis)
    stage = replace(stage, axes=(*stage.axes[:at], block, within, *stage.axes[at + 1 :]))
    return stage.map(lambda e: facts.simplify(substitute(traverse.replace(e, dict(others)), {axis: place})))


def _split_all(stage: Stage, facts: Facts) -> Stage:
    if stage.is_scatter:
        return stage  # threads can only take the axes that stand alone on its left
    # Such a stage has much work per row, so its outer axes stay whole to be fused with its neighbours'.
    keeps_rows = any(axis.hi.free or has_serial_lanes(stage.value, axis) for axis in stage.axes[-1:])
    for position in reversed(range(len(stage.axes))[-1 if keeps_rows else 0 :]):
        axis = stage.axes[position]
        divisions = (node for node in walk(stage.value) if node.kind in (Kind.FLOORDIV, Kind.MOD))
        for size in (node.args[1] for node in divisions if node.args[0] is axis):
            is_free = position == len(stage.axes) - 1 and _is_left_to_vectors(stage, size, facts)
            if not is_free and not size.free and facts.proves(size > 0):
                stage = split_axis(stage, axis, size, facts)
                break
    return stage


def _is_left_to_vectors(stage: Stage, size: Expr, facts: Facts) -> bool:
    """Return whether vectors hold whole blocks, blocks whole vectors, or a dot's lanes are strip-mined."""
    is_simple = size.kind is Kind.CONST and (size.value & (size.value - 1) == 0 or size.value % 16 == 0)
    return is_simple or (has_serial_lanes(stage.value, stage.axes[-1]) and holds_vectors(size, facts))


def split_kronecker(stage: Stage, facts: Facts) -> Stage:
    """Split an axis if a product's loads use only its block or only its place in the block: M and N."""
    for axis in stage.axes if not stage.is_scatter else ():
        users = [node for node in loads(*outer_reductions(stage.value)) if axis in node.free]
        for size in (size for size in divisors_of(axis, *users) if not size.free):
            is_whole = facts.proves(equal(axis.hi % size, 0) & (size > 0))
            count = multiples_of(size, [axis.hi], facts).get(axis.hi, axis.hi // size if is_whole else None)
            if count is None or axis.hi.free or not holds_vectors(size, facts):
                continue
            block, within = index(f"{axis.name}_block", 0, count), index(axis.name, 0, size)
            parts = {axis // size: block, axis % size: within}
            used = {traverse.replace(node, parts).free & {axis, block, within} for node in users}
            if used == {frozenset([block]), frozenset([within])}:
                return _split(stage, {axis: block * size + within, **parts}, block, within, facts)
    return stage


def split_dots(value: Expr, facts: Facts) -> Expr:
    """Nest each integer dot over a flattened window, or over blocks that have a scale or a zero point.

    The inner loop is then contiguous, and what a block shares can move out of it.
    """

    def rule(node: Expr) -> Expr:
        if node.attr != "dot" or node.type != I32 or (over := node.args[0]).lo is not ZERO:
            return node
        windows = [at for part in loads(node) for at in part.args if overlaps(at)]
        sizes = divisors_of(over, *windows) or _scaled_blocks(node)
        multiples = {size: multiples_of(size, [over.hi, *sizes], facts) for size in sizes}
        size = max(sizes, key=lambda own: len(multiples[own]), default=None)
        if size is None or facts.range(size).lo < (over.hi not in multiples[size]):
            return node
        block = index(f"{over.name}_block", 0, multiples[size].get(over.hi, cdiv(over.hi, size)))
        length = size if over.hi in multiples[size] else minimum(size, over.hi - block * size)
        within = index(over.name, 0, length)
        parts = {over // other: block // times for other, times in multiples[size].items()}
        parts[over % size], place = within, {over: block * size + within}
        factors = (substitute(traverse.replace(factor, parts), place) for factor in node.args[1:])
        return reduce("sum", block, reduce("dot", within, *factors))

    return traverse.rewrite(value, rule)


def _scaled_blocks(dot: Expr) -> list[Expr]:
    """Return the sizes of the blocks for which a factor's outermost arithmetic has an operand."""
    over, found = dot.args[0], []
    for node in walk(*dot.args[1:], enter=lambda node: node.kind in (Kind.ADD, Kind.SUB, Kind.MUL)):
        for size in divisors_of(over, node) if node not in dot.args else ():
            is_whole = size.kind is Kind.CONST and size.value > 0 and not size.value % 16
            found += [size] * (is_whole and over not in traverse.replace(node, {over // size: ZERO}).free)
    return found
