"""Schedule a contraction as a `Gemm`: its tasks, its KC loops, its microkernels and their prefetches."""

import math
from collections.abc import Iterator
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import FALSE, ONE, ZERO, Expr, Kind, cdiv, index, maximum, minimum
from qcc.ir.machine import CACHE_LINE_BITS, TILE_GRID
from qcc.ir.nest import Store, Strategy, Vectorization, strategy_of, symbol
from qcc.ir.tensor import Tensor
from qcc.ir.types import F32
from qcc.passes.access import Stride, count_points, outer_reductions, stride_along
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.blocks import cache_bytes, choose_blocks, choose_kc
from qcc.passes.schedule.gemm.packs import plan_pack, plan_prepacks
from qcc.passes.schedule.gemm.record import ColumnOperand, Contraction, Packing, Product, Variant
from qcc.passes.schedule.gemm.tile_registers import find_tile_dots
from qcc.passes.schedule.gemm.words import assembled_word, find_whole_words, zipped_word
from qcc.passes.schedule.nests import plan_nest
from qcc.passes.schedule.record import Blocks, Gemm, KLoop, Microkernel, Nest, ReadAhead
from qcc.passes.schedule.reductions import Indices, ReductionPlanner
from qcc.passes.schedule.tasks import Sizes, count_grains, wanted_tasks

_ROWS_PER_FETCH = 12  # fetching a word of B takes about as long as so many rows take to use it
_PRODUCTS_AT_ONCE = 2  # a microkernel gets through so many in the time of one ordinary operation
_OPERATIONS_PER_TRANSPOSED_WORD = 8
_TILE_PREFETCH_SHARE = 1 / 4  # a step is so short that more prefetches would take the ports from its loads


def plan_gemm(context: Context, tiled: Contraction) -> Gemm:
    sizes, stage, tile, tuning = Sizes(), tiled.stage, tiled.tile, context.tuning
    batches = sizes.name("batches", count_points(tiled.roles.batch, context.facts))
    rows, panels = sizes.name("rows", tiled.row.hi), sizes.name("panels", tiled.panel.hi)
    words = sum((operand.layout.words() for operand in tiled.column_operands), ONE)
    work = batches * (rows + _ROWS_PER_FETCH) * panels * tile.nr * words // _PRODUCTS_AT_ONCE
    shares_bytes = stage.target.type.is_packed and stage.subscripts[-1] is not tiled.roles.column
    workers = sizes.workers(context, work, ONE if shares_bytes else batches * panels * cdiv(rows, tile.mr))
    totals = workers, *(wanted_tasks(context, workers, own) for own in (ZERO, count_grains(context, work)))
    counts = [sizes.name("tasks", cdiv(each, maximum(batches, 1)), lowest=1) for each in totals]
    blocks = choose_blocks(tuning, tiled, sizes, rows, panels, counts)
    planners = {v: [_KLoopPlanner(context, tiled, own, v) for own in tiled.products] for v in tiled.variants}
    variants = {variant: tuple(p.plan(blocks, sizes) for p in own) for variant, own in planners.items()}
    epilogue = _plan_epilogue(context, tiled)
    a_workers = ONE
    if (product := tiled.products[0]).residual:
        work = rows * product.over.hi * _OPERATIONS_PER_TRANSPOSED_WORD
        a_workers = sizes.workers(context, work, cdiv(rows, context.machine.lanes))
    prepacks = plan_prepacks(context, tiled) if tiled.packs_in_call else []
    once = bool(tiled.roles.batch) and context.allows("threads")  # they are off inside another phase's task
    return Gemm(
        tiled, sizes, workers, blocks, variants, epilogue, tuning.gemv_rows, a_workers, prepacks, once
    )


def _plan_epilogue(context: Context, tiled: Contraction) -> Nest:
    """Make the lanes columns; or rows, if it is those that are neighbours in the result."""
    store, nr = replace(Store.of(tiled.stage), value=tiled.epilogue), tiled.tile.nr
    rows, column = tiled.roles.rows, tiled.roles.column
    stride = rows and stride_along(store.target, store.subscripts, rows[-1], context.unit_axes)
    is_plain = not store.target.type.is_packed and not outer_reductions(store.value)
    if stride is not Stride.UNIT or not is_plain or not context.allows("transpose", "vectorize"):
        return plan_nest(context, store, (column,))
    row = index("row", 0, symbol("rows"))
    within = index("column", 0, minimum(nr, column.hi - tiled.panel * nr))
    parts = {column // nr: tiled.panel, column % nr: within}
    place = {column: tiled.panel * nr + within, rows[-1]: rows[-1] + row, tiled.row: tiled.row + row}
    store = store.map(lambda part: traverse.substitute(traverse.replace(part, parts), place))
    return Nest((store,), (tiled.panel, row), Vectorization(), transposed=within)


class _KLoopPlanner:
    def __init__(self, context: Context, tiled: Contraction, product: Product, variant: Variant) -> None:
        self.context, self.tiled, self.product, self.variant = context, tiled, product, variant
        self.column, self.indices = tiled.panel_column, Indices()
        self.packing = {operand: variant.packing[operand] for operand in product.column_operands}
        self.unpacked = {
            o.value: o.layout for o, method in self.packing.items() if method is Packing.UNPACKED
        }

    def plan(self, blocks: Blocks, sizes: Sizes) -> KLoop:
        context, tiled = self.context, self.tiled
        kernel = traverse.replace(self.product.kernel, {o.read: self._word(o) for o in self.packing})
        # Some words are simplified, and their indices have to be spelt alike.
        kernel = traverse.rewrite(kernel, lambda n: context.facts.simplify(n) if n.kind is Kind.INDEX else n)
        on_tiles = self._on_tiles(kernel) if self.variant.most_rows is None else ()
        microkernels = (*on_tiles, *(self._microkernel(kernel, mr) for mr in self.variant.heights))
        unrolls = (strategy_of(own.value).unroll for own in microkernels if self.product.can_resume)
        granule = math.lcm(*unrolls, 2 if kernel.kind is Kind.FOLD else 1)
        kc = choose_kc(context, tiled, self.product, set(self.packing.values()), blocks, granule)
        packs = tuple(
            plan_pack(context, tiled, o.stored.decoded if o.stored else o.value, o.layout, o.panels, method)
            for o, method in self.packing.items()
            if method in (Packing.DECODED, Packing.COPIED, Packing.TRANSPOSED)
        )
        is_even = len(microkernels) == microkernels[0].mr > 2
        return KLoop(
            self.product, sizes.name("kc", kc, lowest=1), packs, microkernels, self.unpacked, is_even
        )

    def _word(self, operand: ColumnOperand) -> Expr:
        """Return the word of B that the microkernel reads."""
        context, tiled, layout, method = self.context, self.tiled, operand.layout, self.packing[operand]
        if method is Packing.ALONG_K:
            found = find_whole_words(operand.value, layout, context.unit_axes)
            assert found is not None
            return found.word_at({layout.indices[0]: layout.word_indices[0] * layout.group}, context.facts)
        if method is not Packing.UNPACKED:
            return operand.stored.decoded if method is Packing.IN_PLACE and operand.stored else operand.read
        if (zipped := zipped_word(context, tiled, operand.value, layout)) is not None:
            return zipped
        word = assembled_word(operand.value, layout, context.facts)
        return context.facts.simplify(traverse.rebind(word, tiled.in_panel))

    def _on_tiles(self, kernel: Expr) -> Iterator[Microkernel]:
        """Yield the microkernels on tile registers, whose other accumulators are too many for registers."""
        context, lanes = self.context, self.context.machine.lanes
        dots = find_tile_dots(context, self.tiled, self.product, kernel)
        share = _TILE_PREFETCH_SHARE * context.allows("prefetch")
        for mr in range(TILE_GRID * lanes, 0, -lanes) if dots.instructions else ():
            planner = ReductionPlanner(context, mr, kernel, self.indices, dots.instructions)
            value = planner.plan(kernel, self.column)
            yield Microkernel(mr, TILE_GRID * lanes, value, True, {}, share, tiles_repay=dots.when)

    def _microkernel(self, kernel: Expr, mr: int) -> Microkernel:
        context, tile, tuning, over = self.context, self.tiled.tile, self.context.tuning, kernel.args[0]
        may_prefetch, is_gemv = context.allows("prefetch"), mr < tuning.gemv_rows
        if Packing.ALONG_K in self.packing.values():
            along = {over: over.new_index(over.name, over.lo, over.hi, Strategy(is_vector=True))}
            value, share = traverse.replace(kernel, along), float(may_prefetch)
            return Microkernel(mr, tuning.gemv_columns_along_k, value, False, {}, share)
        vectors = tile.vectors if is_gemv or self.unpacked else tile.vectors // tile.turns
        is_nested, can_resume = bool(outer_reductions(*kernel.args[1:])), self.product.can_resume
        planner = ReductionPlanner(context, mr, kernel if can_resume else None, self.indices)
        value = planner.plan(kernel, self.column)
        is_crowded = (2 * mr + 1) * vectors >= context.machine.registers
        in_memory = is_nested and is_crowded and not strategy_of(value).is_carried
        share = 1 if self.unpacked else min(mr / tuning.hiding_rows, 1) * (can_resume and not is_gemv)
        ahead = self._read_ahead(mr) if may_prefetch and (kernel.attr, kernel.type) != ("sum", F32) else {}
        results = self._has_cold_results() if may_prefetch and share and not self.unpacked else FALSE
        nr = vectors * context.machine.lanes
        return Microkernel(mr, nr, value, in_memory, ahead, share * may_prefetch, results)

    def _has_cold_results(self) -> Expr:
        """Return when the epilogue would wait for the lines that it writes, since L2 cannot hold them."""
        tiled, target = self.tiled, self.tiled.stage.target
        is_last = self.product is tiled.products[-1] and self.variant.most_rows is None
        stride = stride_along(target, tiled.stage.subscripts, tiled.roles.column, self.context.unit_axes)
        if not is_last or not tiled.roles.rows or stride is not Stride.UNIT or target.type.is_packed:
            return FALSE
        if traverse.loads(*tiled.stage.subscripts):
            return FALSE
        return tiled.row.hi * tiled.roles.column.hi > cache_bytes(2) // (target.type.storage_bits // 8)

    def _read_ahead(self, mr: int) -> dict[Tensor, ReadAhead]:
        """Return a prefetch distance for each prepacked tensor of B that is read in place.

        Codes that need no decoding get none if MR is small and a vector is a whole cache line.
        """
        tuning, found = self.context.tuning, dict[Tensor, ReadAhead]()
        skips_direct = mr < tuning.gemv_rows and self.context.machine.lanes * 32 >= CACHE_LINE_BITS
        finest = max((operand.layout.indices for operand in self.packing), key=len)
        for operand, method in self.packing.items():
            if method is Packing.IN_PLACE and (stored := operand.stored):
                codes = [] if skips_direct and stored.is_direct else traverse.tensors_read(stored.decoded)
                coarser = (own for own in stored.components if own.layout.indices != finest)
                found |= {tensor: ReadAhead(tuning.codes_ahead) for tensor in codes if not tensor.data}
                found |= {p.tensor: ReadAhead(tuning.scales_ahead) for own in coarser for p in own.planes}
        return found
