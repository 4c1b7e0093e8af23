"""Cache blocks, from the sizes of the caches. They are worked out in each call.

A block of sums stays in the second-level cache while the columns go by in chunks: all of the block's panels,
for some steps of the outermost reduction. Each tile of rows then runs over the whole chunk.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from qcc.ir.expr import ONE, ZERO, Expr, cdiv, const, maximum, minimum, where
from qcc.ir.loops import Setting, setting
from qcc.passes.contraction.plan import Contraction, Packing, Product, Variant
from qcc.passes.contraction.tiles import FEW_ROWS

# Gives a number a name and a lower bound.
Namer = Callable[[str, Expr, int], Expr]

# With this many rows, each is used for enough columns that it may come from the last cache.
_COLUMNS_A_ROW = 128
# Up to this many rows, a chunk is used so briefly that it has to be in the first-level cache.
_SOME_ROWS = 32
# A block has room for a run of so many times the average length. A longer one is cut.
_UNEVEN_RUNS = 2
# Up to this many, stored columns of nested sums are not worth cutting into chunks.
_WHOLE_PANEL_ROWS = 16
# An operand that lies along the columns is read in runs of at most so many, if it is packed or read in place.
_LONGEST_COPIED, _LONGEST_UNPACKED = 1024, 4096
# Rows of such an operand that are read in place side by side. The prefetchers follow only a few, but each
# chunk also loads and stores the sums of every row.
_STREAMS_A_ROW, _MOST_STREAMS = 8, 16
# A chunk's share of each cache. The first also holds a tile's rows; the second the sums and the next chunk.
_CHUNK_SIXTEENTHS = {1: 10, 2: 6}


class TaskCounts(NamedTuple):
    least: Expr  # one for each thread
    wanted: Expr  # even if the rows must be cut, so that the columns are fetched again
    welcome: Expr  # if there are enough columns


class Blocks(NamedTuple):
    rows: Expr
    panels: Expr
    task_rows: Expr  # more than a block's only if the rows go in runs
    task_panels: Expr


def _cache(level: int) -> Expr:
    return minimum(maximum(setting(Setting("l1_bytes" if level == 1 else "l2_bytes")), 1 << 10), 1 << 30)


def choose_blocks(tiled: Contraction, rows: Expr, panels: Expr, tasks: TaskCounts, name: Namer) -> Blocks:
    """Sums that take a quarter of the second-level cache."""
    tile, rows, panels = tiled.tile, maximum(rows, 1), maximum(panels, 1)
    words = _cache(2) // 16
    most_rows = maximum(words // _COLUMNS_A_ROW // tile.rows, 1) * tile.rows
    down = name("down", maximum(cdiv(rows, most_rows), cdiv(tasks.wanted, panels)), 1)
    block_rows = task_rows = name("task_rows", minimum(_in_tiles(cdiv(rows, down), tiled), rows), 1)
    if tiled.roles.keys:
        runs = maximum(math.prod((key.hi - key.lo for key in tiled.roles.keys), start=ONE), 1)
        longest_run = _in_tiles(maximum(cdiv(rows, runs) * _UNEVEN_RUNS, _SOME_ROWS), tiled)
        block_rows = name("block_rows", minimum(task_rows, longest_run), 1)

    columns = where(block_rows <= _SOME_ROWS, const(tile.columns), _COLUMNS_A_ROW)
    packings = {packing for variant in tiled.variants for packing in variant.packing.values()}
    is_read_in_runs = not packings.isdisjoint((Packing.COPIED, Packing.UNPACKED))
    if is_read_in_runs:
        longest = where(block_rows <= FEW_ROWS, const(_LONGEST_UNPACKED), _LONGEST_COPIED)
        columns = minimum(words // block_rows, longest)
    widest = name("widest", maximum(columns // tile.columns, 1), 1)

    # Tasks get whole blocks, unless threads would then be idle.
    row_blocks = name("row_blocks", cdiv(rows, task_rows), 1)
    across = cdiv(tasks.welcome, row_blocks)
    if is_read_in_runs:  # which more tasks would shorten
        each = cdiv(tasks.least, row_blocks)
        across = minimum(across, cdiv(panels, widest * each) * each)
    share = name("share", cdiv(panels, name("across", across, 1)), 1)
    block_panels = name("block_panels", cdiv(share, name("blocks", cdiv(share, widest), 1)), 1)
    return Blocks(block_rows, block_panels, task_rows, share)


def _in_tiles(rows: Expr, tiled: Contraction) -> Expr:
    return cdiv(rows, tiled.tile.rows) * tiled.tile.rows


def choose_steps(
    tiled: Contraction, product: Product, variant: Variant, blocks: Blocks, granule: int, lanes: int
) -> Expr:
    """How many steps of the outermost reduction a chunk has: a multiple of `granule`, or all."""
    tile, whole = tiled.tile, maximum(product.over.hi, 1)
    packings = {variant.packing[operand] for operand in product.column_operands}
    if not product.can_resume or Packing.ALONG in packings:
        return whole
    step_words = sum((operand.nest.words(1) for operand in product.column_operands), ZERO)
    room = _cache(2) * _CHUNK_SIXTEENTHS[2] // 16
    if Packing.COPIED in packings:
        room = room // 2  # its source takes as much
    else:
        room = where(blocks.rows <= _SOME_ROWS, _cache(1) * _CHUNK_SIXTEENTHS[1] // 16, room)
    steps = room // maximum(step_words * blocks.panels * (4 * tile.columns), 1)
    if Packing.UNPACKED in packings:
        fields = ONE
        for operand in product.column_operands:
            fields = maximum(fields, operand.nest.words(1) * operand.nest.group)
        steps = minimum(blocks.rows * _STREAMS_A_ROW, _MOST_STREAMS) // fields

    depths = [len(operand.nest.indices) for operand in product.column_operands]
    # Words are transposed a whole vector at a time.
    alignment = math.lcm(granule, lanes if Packing.TRANSPOSED in packings and 1 in depths else 1)
    chunks = cdiv(whole, maximum(steps // alignment, 1) * alignment)
    steps = cdiv(cdiv(whole, maximum(chunks, 1)), alignment) * alignment
    if packings != {Packing.IN_PLACE}:
        return steps
    return where(blocks.rows <= (tile.rows if set(depths) == {1} else _WHOLE_PANEL_ROWS), whole, steps)
