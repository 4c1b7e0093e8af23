"""Plan every contraction of an op, and add the stages that pack its A."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from math import prod

from qcc.ir import traverse
from qcc.ir.expr import ONE, Expr, Kind, cdiv, index, load
from qcc.ir.tensor import Op, Stage, Statement
from qcc.passes.access import mutable_tensors, outer_nodes, outer_reductions, overlaps
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.layout import with_storage
from qcc.passes.schedule.gemm.operands import Operands
from qcc.passes.schedule.gemm.recognize import NotTiled, Recognized, recognize
from qcc.passes.schedule.gemm.record import Contraction
from qcc.passes.schedule.gemm.segments import sort_rows
from qcc.passes.schedule.gemm.separate import Separator
from qcc.passes.schedule.gemm.sparse_residual import find_sparse_variant
from qcc.passes.schedule.gemm.tile_registers import with_tile_registers
from qcc.passes.schedule.gemm.tiles import choose_tile, choose_variants
from qcc.passes.tensor.hoist import hoist_from
from qcc.passes.tensor.inline import inlinable_stages, inline_loads
from qcc.passes.tensor.materialize import transposed_ahead
from qcc.passes.tensor.split import split_dots, split_kronecker

Pinned = Collection[Statement]
Tiled = dict[Stage, Contraction]
_Sorted = tuple[list[Statement], tuple[Stage, Recognized]]


def tile_contractions(context: Context, op: Op, pinned: Pinned, refusals: list[str]) -> tuple[Op, Tiled]:
    """Plan each contraction that is not pinned. Add to `refusals` why any other stays as plain loops."""
    body, contractions = list[Statement](), Tiled()
    for statement in op.body:
        if isinstance(statement, Stage) and statement not in pinned and context.allows("tile"):
            try:
                if found := _recognize(context, op, statement, pinned):
                    ahead, found = _with_sorted_rows(context, op, *found)
                    before, contraction = _plan(context, *found)
                    body += [*ahead, *before]
                    statement = contraction.stage
                    contractions[statement] = contraction
            except NotTiled as reason:
                refusals.append(f"{statement.target.name} is not tiled, since {reason}")
        body.append(statement)
    return op.with_body(body), contractions


def _recognize(context: Context, op: Op, stage: Stage, pinned: Pinned) -> tuple[Stage, Recognized] | None:
    """Return the stage with the formulas that decode B inlined, and its roles."""
    found = recognize(context, stage := split_kronecker(stage.map(context.facts.simplify), context.facts))
    if found is None or context.is_bound.holds(stage):
        return None
    overwritten, decoders = mutable_tensors(op), {}
    readers = Counter(tensor for statement in op.body for tensor in statement.reads)
    for tensor, own in inlinable_stages(op).items():
        is_plain = not outer_reductions(own.value) and own not in pinned and overwritten.isdisjoint(own.reads)
        if is_plain and (readers[tensor] == 1 or context.is_bound(own.value)):
            decoders[tensor] = own
    decoded = {}
    for node in (node for node in traverse.loads(*found.roots) if node.tensor in decoders):
        source = decoders[node.tensor].value
        is_window = source.kind is Kind.LOAD and any(map(overlaps, source.args))
        if found.roles.column in node.free or is_window:
            decoded[node] = inline_loads(node, decoders, context.facts)
    value = split_dots(traverse.replace(stage.value, decoded), context.facts)
    inlined = replace(stage, value=context.facts.simplify(value))
    refound = recognize(context, inlined) if value is not stage.value else None
    return (inlined, refound) if refound else (stage, found)


def _with_sorted_rows(context: Context, op: Op, stage: Stage, found: Recognized) -> _Sorted:
    ahead, moved = sort_rows(context, op, stage, found.roles) or ([], stage)
    refound = recognize(context, moved) if ahead else None
    return (ahead, (moved, refound)) if refound else ([], (stage, found))


def _plan(context: Context, stage: Stage, found: Recognized) -> tuple[list[Stage], Contraction]:
    """Return the stages that must run before the contraction, and its plan."""
    # Separate twice: the instruction decides the tile, and NR shapes the operands.
    trial, _ = _separate(context, stage, found, context.machine.lanes)
    tile, roles = choose_tile(context, list(trial.products.values())), found.roles
    operands, value = _separate(context, stage, found, tile.nr)

    products = {traverse.substitute(plain, roles.keys): own for plain, own in operands.products.items()}
    *hoisted, stage = hoist_from(replace(stage, value=traverse.substitute(value, roles.keys)), (*products,))
    if stage.subscripts[-1] is roles.column and context.allows("materialize", "transpose"):
        *copies, stage = transposed_ahead(stage, roles.column, outer_nodes(stage.value), context.unit_axes)
        hoisted += copies
    at = (roles.column // tile.nr, operands.row, roles.column % tile.nr)
    epilogue = traverse.replace(stage.value, {plain: load(own.sums, *at) for plain, own in products.items()})
    tiled = Contraction(stage, roles, tile, (*products.values(),), epilogue, *operands.coordinates)
    tiled = with_storage(context, tiled) if context.allows("layouts") else tiled
    variants, sparse = choose_variants(context, tiled), find_sparse_variant(tiled, operands, context.machine)
    tiled = with_tile_registers(context, replace(tiled, variants=variants, sparse=sparse))
    return [*operands.row_stages, *hoisted], tiled


def _separate(context: Context, stage: Stage, found: Recognized, nr: int) -> tuple[Operands, Expr]:
    roles, simplify = found.roles, context.facts.simplify
    row = index("row", 0, simplify(prod((axis.hi for axis in roles.rows), start=ONE)))
    panel, column = index("panel", 0, simplify(cdiv(roles.column.hi, nr))), index("column", 0, nr)
    operands = Operands(stage, roles, context.facts, (row, panel, column))
    separator = Separator(context, operands)
    separated = {root: separator.separate(keyed) for root, keyed in found.roots.items()}
    return operands, traverse.replace(stage.value, separated)
