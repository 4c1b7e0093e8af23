"""Exact products of bytes with an instruction that clips the sum of each pair to 16 bits.

Few pairs of real weights are so large that any row could make them clip. `prepare` cuts those down to size,
and lists what it took off. If that list would be long, it leaves the weights to the instruction for `i16`s.
"""

from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import (
    Expr,
    Fold,
    Kind,
    cast,
    const,
    convert,
    fold,
    index,
    load,
    maximum,
    minimum,
    reduce,
    unequal,
    where,
)
from qcc.ir.machine import DotInstruction, Machine
from qcc.ir.nest import Store
from qcc.ir.tensor import Stage, Tensor
from qcc.ir.types import I16, I32, I64, U8
from qcc.passes.access import interval
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.fuse import Fusion
from qcc.passes.schedule.gemm.instructions import find_widening_dot
from qcc.passes.schedule.gemm.operands import Operands
from qcc.passes.schedule.gemm.record import (
    ColumnOperand,
    Contraction,
    Packing,
    Prepacked,
    Product,
    Residual,
    SparseVariant,
    Variant,
)
from qcc.passes.schedule.gemm.tiles import edge_tiles
from qcc.passes.schedule.groups import plan_group
from qcc.passes.schedule.record import Body, Choice, Phase, Sparsify
from qcc.passes.schedule.tasks import Sizes

# At so many words an entry, the residual takes about what the instruction saves, and a tenth more memory.
_WORDS_AN_ENTRY = 21
_OPERATIONS_A_WORD = 32
_MIDDLE_CODE = 128
IS_SPARSE = "few pairs of weights could clip"


def find_sparse_variant(tiled: Contraction, wide: Operands, machine: Machine) -> SparseVariant | None:
    """Plan a `vpmaddubsw` variant of an int8 GEMM that would use `vpmaddwd`.

    Return None unless it is a single unbatched product of stored rows and prepacked 8-bit weights.
    """
    instruction = find_widening_dot(machine)
    (product, *others), roles = tiled.products, tiled.roles
    if instruction is None or others or roles.batch or roles.keys or product.kernel.kind is not Kind.FOLD:
        return None
    (rows, *_), (columns, *_) = product.row_operands, product.column_operands
    planes = [(own.value, plane.bits, plane.per_word) for own in tiled.components for plane in own.planes]
    is_bytes = columns.layout.bits == 16 and planes == [(columns.value, 8, 2)]
    if tiled.packs_in_call or rows.is_window or not is_bytes:
        return None
    lo, hi = interval(next(own.value for own in wide.row_stages if own.target is rows.stored), wide.facts)
    operands = Operands(tiled.stage, roles, wide.facts, wide.coordinates)
    return _split(tiled, operands, instruction, lo, hi) if 0 < hi - lo <= U8.max else None


def _split(tiled: Contraction, operands: Operands, dot: DotInstruction, lo: int, hi: int) -> SparseVariant:
    """Use Σ row · code = Σ (row - lo) · (safe + excess) + lo · Σ (code - 128) + 128 · Σ row."""
    (product,), roles, name, panels = tiled.products, tiled.roles, tiled.stage.target.name, tiled.panel.hi
    layout = operands.packed(product.column_operands[0].layout, 8)
    value = convert(I32, load(product.row_operands[0].stored, *roles.rows, *layout.indices))
    rows = operands.of_rows(value - lo, layout, U8)
    row_operand, _ = operands.rows[value - lo, layout]
    row_term = load(Tensor(f"{name}_row_sums", I32, tuple(axis.hi for axis in roles.rows)), *roles.rows)
    operands.store(row_term, roles.rows, reduce("sum", layout.indices[0], value) * _MIDDLE_CODE)

    starts = Tensor(f"{name}_residual_starts", I64, (panels + 1,))
    entries = Tensor(f"{name}_residual", I32, (load(starts, panels), const(2)))
    column_sums = Tensor(f"{name}_column_sums", I32, (panels * tiled.tile.nr,))
    residual = Residual(product.instructions[0], hi - lo, starts, entries, column_sums)
    is_short = load(starts, panels) * _WORDS_AN_ENTRY <= layout.words() * roles.column.hi

    # B is the same plane, once `prepare` has rewritten it.
    words = load(tiled.components[0].planes[0].tensor, tiled.panel, layout.word(), tiled.panel_column)
    columns = ColumnOperand(product.column_operands[0].value, layout, words, Prepacked((), words, True))
    kernel = fold(layout.word_indices[0], const(0, I32), rows.kernel, words, step=Fold(dot.name, dot.widen))
    sums = [node for node in traverse.loads(tiled.epilogue) if node.tensor is product.sums]
    corrected = {node: node + row_term + load(column_sums, roles.column) * lo for node in sums}
    dense = replace(
        tiled,
        products=(Product(kernel, product.sums, (row_operand,), (columns,), residual),),
        epilogue=traverse.replace(tiled.epilogue, corrected),
        variants=(Variant({columns: Packing.IN_PLACE}, edge_tiles(tiled.tile.mr if roles.rows else 1)),),
    )
    is_sparse = is_short & (layout.words() <= I32.max // tiled.tile.nr)
    return SparseVariant(is_sparse, tuple(operands.row_stages), dense, residual)


def plan_sparsify(context: Context, tiled: Contraction, sparse: SparseVariant) -> list[Phase]:
    """Return the phases of `prepare` that count the residual, and take a sparse one off the weights."""
    residual, panel, column, width = sparse.residual, tiled.panel, tiled.panel_column, tiled.tile.nr
    ((wide,), (dense,), simplify) = tiled.column_operands, sparse.dense.products, context.facts.simplify
    (safe,), word, place = dense.column_operands, dense.over, panel * width + column

    def weight(at: int) -> Expr:
        """Return a field of the word, counted from the middle code; or zero, past the end of either axis."""
        assert wide.stored is not None
        fields = traverse.rebind(wide.stored.decoded, {wide.layout.word_indices[0]: word * 2 + at // 2})
        exists = (word * 4 + at < wide.layout.indices[0].hi) & (place < tiled.roles.column.hi)
        return simplify(where(exists, (fields >> at % 2 * 16 & 255) - _MIDDLE_CODE, 0))

    def each_panel(target: Tensor, at: Expr, value: Expr, *axes: Expr) -> Phase:
        return plan_group(context.without("unroll-and-jam"), Fusion((Stage(target, axes, (at,), value),), 1))

    # The first weight of a pair gives up its excess. Those of unlike signs never add up to too much.
    a, b, c, d = map(weight, range(4))
    least, most = -(-I16.min // residual.largest_row), I16.max // residual.largest_row
    first, second = (pair - minimum(maximum(pair, least), most) for pair in (a + b, c + d))
    counts = Tensor(f"{residual.entries.name}_counts", I64, (panel.hi,))
    later = index("later", 0, panel.hi + 1)
    in_word, before = reduce("sum", column, cast(I32, unequal(first | second, 0))), index("before", 0, later)
    sizes = Sizes()
    workers = sizes.workers(context, panel.hi * word.hi * (width * _OPERATIONS_A_WORD), panel.hi)
    cut = a - first & 255 | (b & 255) << 8 | (c - second & 255) << 16 | d << 24
    store = Store(safe.panels, safe.read.args, cut)
    sums = each_panel(residual.column_sums, place, reduce("sum", word, a + b + c + d), panel, column)
    phases = sums, Sparsify(tiled, residual, word, store, first & 0xFFFF | second << 16, sizes, workers)
    return [
        each_panel(counts, panel, reduce("sum", word, cast(I64, in_word)), panel),
        each_panel(residual.starts, later, reduce("sum", before, load(counts, before)), later),
        Choice(sparse.is_sparse, IS_SPARSE, Body(phases, context.facts)),
    ]
