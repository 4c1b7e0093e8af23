"""Give a reduction a stage of its own when it is the same along some of its stage's axes."""

from __future__ import annotations

from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Op, Stage, Statement
from qcc.passes.access import materialize, outer_reductions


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
