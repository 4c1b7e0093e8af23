"""Store the parts of a stage that are faster in another shape: a nested product, or a looked-up operand."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import Expr, Kind, index, is_ranked, load
from qcc.ir.tensor import Op, Role, Stage, Statement
from qcc.passes.access import (
    UnitAxes,
    can_transpose,
    has_fixed_range,
    is_dot,
    materialize,
    outer_nodes,
    outer_reductions,
)
from qcc.passes.tensor.hoist import hoist_from, hoist_parts


def materialize_products(op: Op) -> Op:
    """Give a GEMM that is nested in a search, such as an `argmin`, a stage of its own, which can be tiled."""
    return op.map_stages(_with_products)


def _with_products(stage: Stage) -> list[Stage]:
    stages: list[Stage] = []
    for root in outer_reductions(stage.value):
        over, operand = root.args[:2]
        axes = [*(axis for axis in stage.axes if axis in operand.free), over]
        is_dense = all(map(has_fixed_range, axes))
        if is_dense and not is_dot(root) and not is_ranked(root) and _has_rows_and_columns(operand, over):
            own, stored = materialize(f"{stage.target.name}_terms{len(stages) or ''}", operand, axes, stage)
            stages += hoist_from(own)
            search = root.with_args((over, stored))
            stage = replace(stage, value=traverse.replace(stage.value, {root: search}))
    return [*stages, stage]


def _has_rows_and_columns(value: Expr, column: Expr) -> bool:
    """Return whether `value` sums over loads of which one has `column`, and another has rows of its own."""
    return any(node.attr in ("sum", "dot") and row_axes(node, column) for node in outer_reductions(value))


def row_axes(node: Expr, column: Expr) -> set[Expr]:
    """Return the axes of a reduction that no load has together with `column`."""
    uses = [part.free for part in traverse.loads(node) if node.args[0] in part.free]
    tied = set().union(*(own for own in uses if column in own))
    return set().union(*uses) & node.free - tied if tied else set()


def find_lookup(stage: Stage) -> tuple[Expr, Expr] | None:
    """Return a dot's load from a row at places that each column looks up, and the axis of those rows."""
    dots = [node for node in outer_reductions(stage.value) if is_dot(node)]
    if len(dots) != 1 or len(stage.axes) < 2 or stage.is_scatter or any(axis.hi.free for axis in stage.axes):
        return None
    (row, column), over = stage.axes[-2:], dots[0].args[0]
    node, *others = [part for part in traverse.loads(dots[0]) if row in part.free] or [over]
    is_one_row = node.kind is Kind.LOAD and not others and node.args[-2:-1] == (row,)
    if not is_one_row or row in over.free or node.tensor.rows:
        return None
    is_looked_up = any({column, over} <= part.free for part in traverse.loads(node.args[-1]))
    return (node, row) if is_looked_up and row not in node.args[-1].free else None


def transpose_lookups(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Make rows the lanes of a sparse product, so that a lookup serves them all and nothing is gathered."""
    return op.map_stages(_with_rows_as_lanes, pinned)


def _with_rows_as_lanes(stage: Stage) -> list[Stage]:
    if (found := find_lookup(stage)) is None:
        return [stage]
    (node, row), name = found, stage.target.name
    *outer, m, k = axes = [index(f"i{axis}", 0, size) for axis, size in enumerate(node.tensor.shape)]
    copy, _ = materialize(f"{name}_operand", load(node.tensor, *axes), [*outer, k, m], stage)
    swapped = load(copy.target, *node.args[:-2], node.args[-1], row, guarded=node.attr.guarded)
    (dot,) = filter(is_dot, outer_reductions(stage.value))
    order = [*stage.axes[:-2], stage.axes[-1], row]
    product, stored = materialize(f"{name}_product", traverse.replace(dot, {node: swapped}), order, stage)
    return [copy, product, replace(stage, value=traverse.replace(stage.value, {dot: stored}))]


def transposed_ahead(stage: Stage, column: Expr, nodes: Iterable[Expr], unit_axes: UnitAxes) -> list[Stage]:
    """Store those of `nodes` that would be gathered along `column`, if transposing blocks can do that."""
    parts = {}
    for node in (node for node in nodes if node.kind is Kind.LOAD and len(node.free) == 2):
        rows = [axis for axis in stage.axes if axis in node.free and axis is not column]
        is_dense = all(map(has_fixed_range, node.free))
        if len(rows) == 1 and is_dense and can_transpose(node, rows[0], column, unit_axes):
            parts[node] = [*rows, column]
    return hoist_parts(stage, parts, "transposed")


def transpose_for_scatters(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Transpose a temporary ahead of a scatter, whose own loops cannot."""

    def rule(stage: Stage) -> list[Stage]:
        if not stage.is_scatter or not stage.axes:
            return [stage]
        reads = (node for node in outer_nodes(stage.value) if node.kind is Kind.LOAD)
        stored = (node for node in reads if node.tensor.role is Role.INTERMEDIATE)
        return transposed_ahead(stage, stage.axes[-1], stored, {})

    return op.map_stages(rule, pinned)
