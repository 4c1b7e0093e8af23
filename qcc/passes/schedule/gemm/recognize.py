"""Recognize a GEMM: find which axes of a stage are M, N and batch from the axes that its factors use."""

from functools import reduce
from typing import NamedTuple

from qcc.ir.expr import Expr, Kind, index, maximum, minimum
from qcc.ir.facts import Facts
from qcc.ir.tensor import Stage
from qcc.ir.traverse import loads, replace, walk
from qcc.passes.access import (
    can_transpose,
    far_loads,
    is_dot,
    is_float_dot,
    is_one_to_one,
    mentioned,
    outer_reductions,
)
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Roles
from qcc.passes.tensor.materialize import find_lookup
from qcc.passes.tensor.unroll import LONGEST_UNROLLED_DOT


class NotTiled(Exception):
    """Says why a stage that looks like a contraction runs as ordinary loops."""


class Recognized(NamedTuple):
    roles: Roles
    roots: dict[Expr, Expr]  # each outermost reduction to tile, and the same with the keys as indices


def is_product(node: Expr, roles: Roles) -> bool:
    """Return whether `node` is a dot of a factor that uses N but not M with one that does not use N."""
    if node.kind is not Kind.REDUCE or node.attr != "dot":
        return False
    along = [factor for factor in node.args[1:] if roles.column in factor.free]
    return len(along) == 1 and not is_joint(along[0], roles)


def find_factors(node: Expr, roles: Roles) -> tuple[Expr, Expr] | None:
    """Return A and B of a product, unless A depends on the keys that choose B."""
    if not is_product(node, roles):
        return None
    a, b = sorted(node.args[1:], key=lambda factor: roles.column in factor.free)
    return (a, b) if a.free.isdisjoint(roles.keys) else None


def is_joint(node: Expr, roles: Roles) -> bool:
    """Return whether `node` needs both A and B, and so belongs in the microkernel."""
    if roles.column not in node.free:
        return False
    return not node.free.isdisjoint(roles.rows) or any(is_product(part, roles) for part in walk(node))


def recognize(context: Context, stage: Stage) -> Recognized | None:
    """Return the best assignment of roles, or None if no operand would be reused or repacked."""
    if find_lookup(stage):
        return None
    roots = [root for root in outer_reductions(stage.value) if root.attr in ("sum", "dot", "max", "min")]
    found = []
    for position, column in enumerate(stage.axes):
        candidate = _with_column(stage, roots, column, context.facts)
        if candidate is None:
            continue
        roles, keyed = candidate.roles, list(candidate.roots.values())
        products = [node for node in walk(*keyed) if is_product(node, roles)]
        factors = [factor for node in products for factor in node.args[1:] if column in factor.free]
        has_bound_factor = any(map(context.is_bound, factors))
        if roles.rows or has_bound_factor or any(_needs_packing(context, n, column) for n in products):
            found.append(((has_bound_factor, bool(roles.rows), not roles.keys, position), candidate))
    if not found:
        _refuse_nested(stage)
        return None
    if any(axis.hi.free for axis in stage.axes):
        raise NotTiled("its rows have different lengths")
    if not is_one_to_one(stage):
        raise NotTiled("it is stored at computed subscripts")
    return max(found, key=lambda entry: entry[0])[1]


def _needs_packing(context: Context, dot: Expr, column: Expr) -> bool:
    """Return whether plain loops would gather for a long float `dot`, since they cannot transpose a load."""
    over, unit_axes = dot.args[0], context.unit_axes
    if not is_float_dot(dot) or context.facts.range(over.hi).hi <= LONGEST_UNROLLED_DOT:
        return False
    gathers = all(far_loads(dot, at, unit_axes) for at in dot.free)
    return gathers and not transposes_in_place(context, dot, column)


def transposes_in_place(context: Context, dot: Expr, column: Expr) -> bool:
    """Return whether plain loops can transpose all that a float `dot` reads of B, a block at a time."""
    own = [node for node in loads(dot) if column in node.free]
    return is_float_dot(dot) and all(can_transpose(n, dot.args[0], column, context.unit_axes) for n in own)


def _refuse_nested(stage: Stage) -> None:
    """Raise if a GEMM is nested in another reduction, whose index would have to be its N."""
    for root in outer_reductions(stage.value):
        for node in filter(is_dot, outer_reductions(*root.args[1:])):
            a, b = (factor.free - node.args[0].free for factor in node.args[-2:])
            if root.args[0] in a ^ b and a - b and b - a:
                raise NotTiled("its dot is inside a reduction; give the dot a statement of its own")


def _with_column(stage: Stage, roots: list[Expr], column: Expr, facts: Facts) -> Recognized | None:
    """Assign the roles with `column` as N. Return None if no reduction then needs both A and B."""
    roots = [root for root in roots if column in root.free]
    bounds = [node.args[0] for node in walk(*roots) if node.kind is Kind.REDUCE and column in node.free]
    if not roots or any(column in over.free for over in bounds):
        return None

    column_loads = [node for node in loads(*roots) if column in node.free]
    others = {axis for axis in stage.axes if axis is not column}
    subscripts = dict.fromkeys(at for n in column_loads for at in n.args if at.free and at.free <= others)
    selectors = [at for at in subscripts if any(n.kind in (Kind.LOAD, Kind.FLOORDIV) for n in mentioned(at))]
    keys = {subscript: _key(subscript, column_loads, facts) for subscript in selectors}
    users = [node for node in column_loads if not keys.keys().isdisjoint(node.args)]
    keyed_loads = {n: n.with_args(tuple(keys[at][0] if at in keys else at for at in n.args)) for n in users}
    keyed = {root: replace(root, keyed_loads) for root in roots}

    paired = [node for node in loads(*keyed.values()) if column in node.free]
    for node in filter(is_dot, walk(*keyed.values())):
        factors = [factor for factor in node.args[1:] if column in factor.free]
        paired += factors if len(factors) == 1 and not outer_reductions(*node.args[1:]) else []
    tied = {axis for node in (*paired, *bounds) for axis in node.free}
    used = {axis for root in roots for axis in root.free}
    rows = tuple(axis for axis in stage.axes if axis in others and axis in used and axis not in tied)
    batch = tuple(axis for axis in stage.axes if axis in others and axis not in rows)
    roles = Roles(batch, rows, column, dict(keys.values()))
    joint = {root: value for root, value in keyed.items() if is_joint(value, roles)}
    return Recognized(roles, joint) if joint else None


def _key(subscript: Expr, column_loads: list[Expr], facts: Facts) -> tuple[Expr, Expr]:
    """Return a segment key for `subscript`: an index over the values that it can take, and its value."""
    users = [node for node in column_loads if subscript in node.args]
    extents = [node.tensor.capacity(node.args.index(subscript)) for node in users]
    extent = reduce(maximum, dict.fromkeys(extents))
    if any(node.attr.guarded for node in users):
        return index("key", -1, facts.simplify(extent + 1)), minimum(maximum(subscript, -1), extent)
    return index("key", 0, facts.simplify(extent)), subscript
