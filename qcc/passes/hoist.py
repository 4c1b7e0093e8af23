"""Give a reduction, or a dot's factor, a stage of its own when it is the same along an axis of its stage."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import ZERO, Expr, Kind
from qcc.ir.tensor import Op, Role, Stage, Statement
from qcc.ir.types import F32
from qcc.passes.access import is_float_dot, materialize, outer_nodes, outer_reductions


def hoist_reductions(op: Op) -> Op:
    body: list[Statement] = []
    for statement in op.body:
        body += hoist_from(statement) if isinstance(statement, Stage) else [statement]
    return op.with_body(body)


def hoist_from(stage: Stage, staying: tuple[Expr, ...] = ()) -> list[Stage]:
    """The stages that replace `stage`, itself last. The reductions in `staying` are left whole."""

    def is_invariant(node: Expr) -> bool:
        return node.kind is Kind.REDUCE and node.free < set(stage.axes) and node not in staying

    if not outer_reductions(stage.value):
        return [stage]
    stages: list[Stage] = []
    stored: dict[Expr, Expr] = {}
    for node in traverse.walk(
        stage.value, enter=lambda node: not (is_invariant(node) or node in staying or node.kind is Kind.INDEX)
    ):
        if is_invariant(node):
            axes = [axis for axis in stage.axes if axis in node.free]
            hoisted, stored[node] = materialize(
                f"{stage.target.name}_{node.attr}{len(stored)}", node, axes, stage
            )
            stages += hoist_from(hoisted)
    return [*stages, replace(stage, value=traverse.replace(stage.value, stored))] if stored else [stage]


def hoist_factors(op: Op, pinned: Collection[Statement] = ()) -> Op:
    """Such a factor is then computed once, in vectors, and not one by one for each vector of the result."""
    body: list[Statement] = []
    for statement in op.body:
        if isinstance(statement, Stage) and statement not in pinned and statement.axes:
            stored: dict[Expr, Expr] = {}
            for dot in filter(is_float_dot, outer_reductions(statement.value)):
                axes = (*statement.axes[:-1], dot.args[0])
                for factor in dot.args[1:]:
                    if (
                        factor.free == set(axes)
                        and _is_storable(dot.args[0], axes)
                        and _is_arithmetic(factor)
                    ):
                        name = f"{statement.target.name}_factor{len(stored)}"
                        hoisted, stored[factor] = materialize(name, factor, axes, statement)
                        body.append(hoisted)
            if stored:
                statement = replace(statement, value=traverse.replace(statement.value, stored))
        body.append(statement)
    return op.with_body(body)


def _is_storable(over: Expr, axes: tuple[Expr, ...]) -> bool:
    """Whether the rows' lengths can be a shape, and the stage of a factor could share its reader's rows."""
    lengths = traverse.tensors_read(over.hi)
    return (
        len(axes) > 1
        and over.lo is ZERO
        and all(t.role is Role.INTERMEDIATE and t.type == over.type for t in lengths)
    )


def _is_arithmetic(factor: Expr) -> bool:
    return any(
        node.type == F32 and node.kind not in (Kind.LOAD, Kind.CAST, Kind.CONST)
        for node in outer_nodes(factor)
    )
