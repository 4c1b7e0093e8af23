"""Size the cache blocks MC, NC and KC from the caches, in each call.

An MC x NC block of accumulators stays in L2 while B streams by, a KC x NC block at a time. Each MR rows of A
then run over that whole block.
"""

import math
from functools import reduce

from qcc.ir.expr import ONE, ZERO, Expr, cdiv, const, maximum, minimum, where
from qcc.ir.loops import Setting, setting
from qcc.ir.machine import Tuning
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.record import Contraction, Packing, Product
from qcc.passes.schedule.record import Blocks
from qcc.passes.schedule.tasks import Sizes

# MC has room for a segment of so many times the average length. A longer one is split.
_UNEVEN_SEGMENTS = 2


def cache_bytes(level: int) -> Expr:
    return minimum(maximum(setting(Setting("l1_bytes" if level == 1 else "l2_bytes")), 1 << 10), 1 << 30)


def choose_blocks(
    tuning: Tuning, tiled: Contraction, sizes: Sizes, rows: Expr, panels: Expr, tasks: list[Expr]
) -> Blocks:
    """Choose a block of accumulators that takes a quarter of L2, and each task's share."""
    # One task for each thread; those wanted even if M must be split; and those wanted if N is long enough.
    (least, wanted, most), name = tasks, sizes.name
    tile, rows, panels = tiled.tile, maximum(rows, 1), maximum(panels, 1)
    words, mr = cache_bytes(2) // 16, tile.mr
    max_mc = maximum(words // tuning.nc // mr, 1) * mr
    m_tasks = name("down", maximum(cdiv(rows, max_mc), cdiv(wanted, panels)), 1)
    mc = task_rows = name("task_rows", minimum(cdiv(cdiv(rows, m_tasks), mr) * mr, rows), 1)
    if tiled.roles.keys:
        segments = maximum(math.prod((key.hi - key.lo for key in tiled.roles.keys), start=ONE), 1)
        longest = cdiv(maximum(cdiv(rows, segments) * _UNEVEN_SEGMENTS, tuning.l1_rows), mr) * mr
        mc = name("mc", minimum(task_rows, longest), 1)

    nc = where(mc <= tuning.l1_rows, const(tile.nr), tuning.nc)
    packings = {packing for variant in tiled.variants for packing in variant.packing.values()}
    is_read_along_n = not packings.isdisjoint((Packing.COPIED, Packing.UNPACKED))
    if is_read_along_n:
        longest = where(mc <= tuning.gemv_rows, const(tuning.unpacked_nc), tuning.copied_nc)
        nc = minimum(words // mc, longest)
    max_panels = name("widest", maximum(nc // tile.nr, 1), 1)

    # Tasks get whole blocks, unless threads would then be idle.
    row_blocks = name("row_blocks", cdiv(rows, task_rows), 1)
    n_tasks = cdiv(most, row_blocks)
    if is_read_along_n:  # more tasks would shorten the contiguous reads
        each = cdiv(least, row_blocks)
        n_tasks = minimum(n_tasks, cdiv(panels, max_panels * each) * each)
    share = name("share", cdiv(panels, name("across", n_tasks, 1)), 1)
    block_panels = name("block_panels", cdiv(share, name("blocks", cdiv(share, max_panels), 1)), 1)
    return Blocks(mc, block_panels, task_rows, share)


def choose_kc(
    context: Context,
    tiled: Contraction,
    product: Product,
    packings: set[Packing],
    blocks: Blocks,
    granule: int,
) -> Expr:
    """Choose KC, in steps of the outermost reduction: a multiple of `granule`, or all of them."""
    tuning, lanes = context.tuning, context.machine.lanes
    tile, whole = tiled.tile, maximum(product.over.hi, 1)
    if not product.can_resume or Packing.ALONG_K in packings:
        return whole
    layouts = [operand.layout for operand in product.column_operands]
    step_words = sum((layout.words(1) for layout in layouts), ZERO)
    room = cache_bytes(2) * tuning.l2_sixteenths // 16
    if Packing.COPIED in packings:
        room = room // 2  # the source of the copy takes the other half
    else:
        room = where(blocks.mc <= tuning.l1_rows, cache_bytes(1) * tuning.l1_sixteenths // 16, room)
    steps = room // maximum(step_words * blocks.panels * (4 * tile.nr), 1)
    if Packing.UNPACKED in packings:
        fields = reduce(maximum, (layout.words(1) * layout.group for layout in layouts), ONE)
        steps = minimum(blocks.mc * tuning.streams[0], tuning.streams[1]) // fields

    depths = {len(layout.indices) for layout in layouts}
    # Words are transposed a whole vector at a time.
    alignment = math.lcm(granule, lanes if Packing.TRANSPOSED in packings and 1 in depths else 1)
    count = cdiv(whole, maximum(steps // alignment, 1) * alignment)
    steps = cdiv(cdiv(whole, maximum(count, 1)), alignment) * alignment
    if packings != {Packing.IN_PLACE}:
        return steps
    return where(blocks.mc <= (tile.mr if depths == {1} else tuning.whole_k_rows), whole, steps)
