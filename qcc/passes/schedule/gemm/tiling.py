"""Plan every contraction of an op, and add the stages that pack its A."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from qcc.ir import traverse
from qcc.ir.expr import Expr, cdiv, const, index, load
from qcc.ir.tensor import Op, Stage, Statement
from qcc.passes.access import mutable_tensors, outer_reductions
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.layout import plan_storage
from qcc.passes.schedule.gemm.operands import Operands
from qcc.passes.schedule.gemm.recognize import NotTiled, Recognized, recognize
from qcc.passes.schedule.gemm.record import Contraction, Tile
from qcc.passes.schedule.gemm.separate import Separator
from qcc.passes.schedule.gemm.sparse_residual import find_sparse_variant
from qcc.passes.schedule.gemm.tiles import choose_tile, choose_variants
from qcc.passes.tensor.bind import Bound
from qcc.passes.tensor.hoist import hoist_from
from qcc.passes.tensor.inline import inlinable_stages, inline_loads


@dataclass(frozen=True)
class Tiling:
    op: Op
    contractions: dict[Stage, Contraction]
    refusals: list[str]


def tile_contractions(op: Op, context: Context, is_bound: Bound, pinned: Collection[Statement]) -> Tiling:
    """Plan each contraction that is not pinned, and say why any other stays as plain loops."""
    body: list[Statement] = []
    contractions: dict[Stage, Contraction] = {}
    refusals: list[str] = []
    for statement in op.body:
        if isinstance(statement, Stage) and statement not in pinned and context.allows("tile"):
            try:
                if found := _recognize(statement, op, context, is_bound, pinned):
                    before, contraction = _plan(*found, context, is_bound)
                    body += before
                    statement = contraction.stage
                    contractions[statement] = contraction
            except NotTiled as reason:
                refusals.append(f"{statement.target.name} is not tiled, since {reason}")
        body.append(statement)
    return Tiling(op.with_body(body), contractions, refusals)


def _recognize(
    stage: Stage, op: Op, context: Context, is_bound: Bound, pinned: Collection[Statement]
) -> tuple[Stage, Recognized] | None:
    """Return the stage with the formulas that decode B inlined, and its roles."""
    stage = stage.map(context.facts.simplify)
    found = recognize(stage, context.facts, is_bound, context.unit_axes)
    if found is None or is_bound.holds(stage):
        return None
    overwritten = mutable_tensors(op)
    readers = Counter(tensor for statement in op.body for tensor in statement.reads)
    decoders = {
        tensor: producer
        for tensor, producer in inlinable_stages(op).items()
        if not outer_reductions(producer.value)
        and producer not in pinned
        and overwritten.isdisjoint(producer.reads)
        and (readers[tensor] == 1 or is_bound(producer.value))
    }
    columns = [node for node in traverse.loads(*found.roots) if found.roles.column in node.free]
    decoded = {
        node: inline_loads(node, decoders, context.facts) for node in columns if node.tensor in decoders
    }
    if not decoded:
        return stage, found
    inlined = replace(stage, value=context.facts.simplify(traverse.replace(stage.value, decoded)))
    refound = recognize(inlined, context.facts, is_bound, context.unit_axes)
    return (inlined, refound) if refound else (stage, found)


def _plan(
    stage: Stage, found: Recognized, context: Context, is_bound: Bound
) -> tuple[list[Stage], Contraction]:
    # Separate twice: the instruction decides the tile, and NR shapes the operands.
    """Return the stages that must run before the contraction, and its plan."""
    trial = _separate(stage, found, Tile(1, 1, context.machine.lanes), context)[0]
    tile = choose_tile(list(trial.products.values()), context.machine, context.facts, is_bound)
    operands, value = _separate(stage, found, tile, context)

    keys = found.roles.keys
    products = {traverse.substitute(plain, keys): product for plain, product in operands.products.items()}
    *hoisted, stage = hoist_from(replace(stage, value=traverse.substitute(value, keys)), tuple(products))
    at = (found.roles.column // tile.nr, operands.row, found.roles.column % tile.nr)
    sums = {plain: load(product.sums, *at) for plain, product in products.items()}
    contraction = Contraction(
        stage,
        found.roles,
        tile,
        tuple(products.values()),
        traverse.replace(stage.value, sums),
        operands.row,
        operands.panel,
        operands.panel_column,
    )
    if context.allows("layouts"):
        contraction = _with_storage(contraction, context, is_bound)
    variants = choose_variants(contraction, context.machine, context.unit_axes)
    sparse = find_sparse_variant(contraction, operands, context.machine)
    return [*operands.row_stages, *hoisted], replace(contraction, variants=variants, sparse=sparse)


def _separate(stage: Stage, found: Recognized, tile: Tile, context: Context) -> tuple[Operands, Expr]:
    roles = found.roles
    operands = Operands(
        stage,
        roles,
        context.facts,
        index("row", 0, context.facts.simplify(roles.row_count)),
        index("panel", 0, context.facts.simplify(cdiv(roles.column.hi, tile.nr))),
        index("column", 0, const(tile.nr)),
    )
    separator = Separator(operands, context.machine if context.allows("instructions") else None)
    separated = {root: separator.separate(keyed) for root, keyed in found.roots.items()}
    return operands, traverse.replace(stage.value, separated)


def _with_storage(contraction: Contraction, context: Context, is_bound: Bound) -> Contraction:
    planned = {
        operand: replace(
            operand, stored=plan_storage(operand, contraction, is_bound, context.facts, context.machine)
        )
        for operand in contraction.column_operands
    }
    products = tuple(
        replace(product, column_operands=tuple(planned[operand] for operand in product.column_operands))
        for product in contraction.products
    )
    return replace(contraction, products=products)
