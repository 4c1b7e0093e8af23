"""Plan every contraction of an op, and add the stages that store their row operands."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from qcc.ir import traverse
from qcc.ir.expr import Expr, cdiv, const, index, load
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine
from qcc.ir.tensor import Op, Stage, Statement
from qcc.passes.access import UnitAxes, outer_reductions
from qcc.passes.contraction.layout import plan_storage
from qcc.passes.contraction.operands import Operands
from qcc.passes.contraction.plan import Contraction, Tile
from qcc.passes.contraction.recognise import NotTiled, Recognised, recognise
from qcc.passes.contraction.separate import Separator
from qcc.passes.contraction.sparse_rest import find_split
from qcc.passes.contraction.tiles import choose_tile, choose_variants
from qcc.passes.tensor.bind import Bound
from qcc.passes.tensor.hoist import hoist_from
from qcc.passes.tensor.inline import inlinable_stages, inline_loads


@dataclass(frozen=True)
class Tiling:
    op: Op
    contractions: dict[Stage, Contraction]
    refusals: dict[str, str]  # why not, by the name of the stage's target


@dataclass(frozen=True)
class Options:
    machine: Machine
    unit_axes: UnitAxes
    is_bound: Bound
    use_instructions: bool
    use_layouts: bool


def tile_contractions(op: Op, options: Options) -> Tiling:
    facts = Facts(op)
    body: list[Statement] = []
    contractions: dict[Stage, Contraction] = {}
    refusals: dict[str, str] = {}
    for statement in op.body:
        try:
            if isinstance(statement, Stage) and (found := _recognise(statement, op, facts, options)):
                before, contraction = _plan(*found, facts, options)
                body += before
                statement = contraction.stage
                contractions[statement] = contraction
        except NotTiled as reason:
            assert isinstance(statement, Stage)
            refusals[statement.target.name] = str(reason)
        body.append(statement)
    return Tiling(op.with_body(body), contractions, refusals)


def _recognise(stage: Stage, op: Op, facts: Facts, options: Options) -> tuple[Stage, Recognised] | None:
    """The stage with the formulas of its column operands in view, and its roles."""
    stage = stage.map(facts.simplify)
    found = recognise(stage, facts, options.is_bound, options.unit_axes)
    if found is None or options.is_bound.holds(stage):
        return None
    overwritten = {other.target for other in op.stages if other.is_scatter}
    readers = Counter(tensor for statement in op.body for tensor in statement.reads)
    decoders = {
        tensor: producer
        for tensor, producer in inlinable_stages(op).items()
        if not outer_reductions(producer.value)
        and overwritten.isdisjoint(producer.reads)
        and (readers[tensor] == 1 or options.is_bound(producer.value))
    }
    columns = [node for node in traverse.loads(*found.roots) if found.roles.column in node.free]
    decoded = {node: inline_loads(node, decoders, facts) for node in columns if node.tensor in decoders}
    if not decoded:
        return stage, found
    opened = replace(stage, value=facts.simplify(traverse.replace(stage.value, decoded)))
    reopened = recognise(opened, facts, options.is_bound, options.unit_axes)
    return (opened, reopened) if reopened else (stage, found)


def _plan(stage: Stage, found: Recognised, facts: Facts, options: Options) -> tuple[list[Stage], Contraction]:
    # Which instruction is picked decides the tile, and the tile's width shapes the operands.
    trial = _separate(stage, found, Tile(1, 1, options.machine.lanes), facts, options)[0]
    tile = choose_tile(list(trial.products.values()), options.machine, facts, options.is_bound)
    operands, value = _separate(stage, found, tile, facts, options)

    keys = found.roles.keys
    products = {traverse.substitute(plain, keys): product for plain, product in operands.products.items()}
    *hoisted, stage = hoist_from(replace(stage, value=traverse.substitute(value, keys)), tuple(products))
    at = (found.roles.column // tile.columns, operands.row, found.roles.column % tile.columns)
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
    if options.use_layouts:
        contraction = _with_storage(contraction, facts, options)
    variants = choose_variants(contraction, options.machine, options.unit_axes)
    split = find_split(contraction, operands, options.machine)
    return [*operands.row_stages, *hoisted], replace(contraction, variants=variants, split=split)


def _separate(
    stage: Stage, found: Recognised, tile: Tile, facts: Facts, options: Options
) -> tuple[Operands, Expr]:
    roles = found.roles
    operands = Operands(
        stage,
        roles,
        facts,
        index("row", 0, facts.simplify(roles.row_count)),
        index("panel", 0, facts.simplify(cdiv(roles.column.hi, tile.columns))),
        index("column", 0, const(tile.columns)),
    )
    separator = Separator(operands, options.machine if options.use_instructions else None)
    separated = {root: separator.separate(keyed) for root, keyed in found.roots.items()}
    return operands, traverse.replace(stage.value, separated)


def _with_storage(contraction: Contraction, facts: Facts, options: Options) -> Contraction:
    planned = {
        operand: replace(
            operand, stored=plan_storage(operand, contraction, options.is_bound, facts, options.machine)
        )
        for operand in contraction.column_operands
    }
    products = tuple(
        replace(product, column_operands=tuple(planned[operand] for operand in product.column_operands))
        for product in contraction.products
    )
    return replace(contraction, products=products)
