"""What the passes know about a CPU and about a call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
CACHE_LINE_BITS = 512
ADD_HALVES = "add_halves"  # the intrinsic that adds two pairs of `i16`s, each of which wraps


@dataclass(frozen=True)
class DotInstruction:
    """An intrinsic `name(acc, a, b)` on `i32` lanes, where `a` and `b` are words of `32 // bits` integers.

    It adds the products of their fields to `acc`. If it has a `widen`, `acc` is instead two `i16` sums, one
    for each half of the fields, which must not overflow; the intrinsic `widen(total, acc)` adds both to an
    `i32`.
    """

    name: str
    bits: int
    a: tuple[int, int]  # the lowest and highest value of a field
    b: tuple[int, int]
    cost: float  # instructions issued
    temporaries: int = 0  # registers that it needs beside its operands
    widen: str | None = None

    @property
    def group(self) -> int:
        return 32 // self.bits


# For each lane of an operand, the row and the column of the matrix element that it holds.
Layout = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class MatrixInstruction:
    """An intrinsic `name(c, a, b)` that adds `a @ b.T` to `c`. The elements of `a` and `b` are words.

    Two words are multiplied as the instruction `dot` does it, which also takes any word that is left over.
    """

    name: str
    dot: str
    shape: tuple[int, int, int]  # `a` is M x K, `b` is N x K, and `c` is M x N
    a: Layout
    b: Layout
    c: Layout


@dataclass(frozen=True)
class TileInstruction:
    """Adds `a @ b` to `c`, which are tile registers of `lanes` x `lanes` words. `a` has the rows of A.

    Two words are multiplied as the instruction `dot` does it, which also takes the words that are left over.
    """

    name: str
    dot: str
    row_first: bool  # A's words are the first operand of `dot`

    def a_and_b(self, first: T, second: T) -> tuple[T, T]:
        """Put the operands of `dot` in the order A, B. The same swap leads back."""
        return (first, second) if self.row_first else (second, first)


TILE_GRID = 2  # a microkernel has a square of so many accumulator tiles a side


def tile_registers(row: int, column: int) -> tuple[int, int, int]:
    """Return the registers of one product in the grid: its accumulator, its A and its B."""
    return TILE_GRID * row + column, TILE_GRID**2 + row, TILE_GRID**2 + TILE_GRID + column


@dataclass(frozen=True)
class Tuning:
    """The numbers that decide how fast a kernel is. None of them changes a result."""

    # Threads.
    grain: int = 24_000  # vector operations that are worth waking a thread for: about ten microseconds
    grains_per_task: int = 4
    tasks_per_worker: tuple[int, int] = (4, 32)  # the fewest and the most

    # Microkernels.
    max_mr: int = 8
    tiny_product: int = 256  # vector multiplications that take about as long as setting up a GEMM
    gemv_rows: int = 4  # up to this M, B is decoded in registers, and no panel of it is stored
    gemv_rows_of_codes: int = 16  # the same for integer codes, which take only a mask or a shuffle
    gemv_rows_along_k: int = 32
    gemv_columns_along_k: int = 4

    # Cache blocks.
    # Enough to repay packing B once more. Half as many fit a Zen 1's caches, but pack B twice as often.
    outer_rows: int = 512
    outer_elements: int = 1 << 25  # of an outer tile's temporaries, which wide rows reach sooner
    chained_rows: int = 96  # of a task that runs a chain of GEMMs, such as attention's
    min_chained_rows: int = 16
    max_chained_k: int = 512  # each task packs B anew, which only a small B repays
    nc: int = 128  # with so many columns for each row, A may come from the last cache
    l1_rows: int = 32  # up to this M, a KC block of B is used so briefly that it has to be in L1
    whole_k_rows: int = 16  # up to this M, the prepacked B of nested sums is not worth blocking
    l1_sixteenths: int = 10  # a KC block's share of L1, which also holds MR rows of A
    l2_sixteenths: int = 6  # and of L2, which also holds the accumulators and the next block
    copied_nc: int = 1024  # the longest run that is read of a B that is contiguous along N, to pack it
    unpacked_nc: int = 4096  # the same if it is read in place
    streams: tuple[int, int] = (8, 16)  # rows of such a B that are read at once: per row of A, and at most

    # Prefetch distances, in bytes unless named otherwise.
    # On a Zen 1, 1 KiB is 9% faster for f32 weights at M = 1; for quantized ones, no distance gains over 4%.
    codes_ahead: int = 4096
    scales_ahead: int = 512  # their lines are wanted too seldom for the hardware to keep ahead
    rows_ahead: int = 2
    steps_ahead: int = 48  # of a reduction that looks its blocks up
    hiding_rows: int = 6  # a microkernel with fewer cannot hide a fetch, so it prefetches less

    # Vector loops.
    jammed_vectors: int = 4  # independent chains that hide the latency of an FMA
    column_vectors: int = 8  # of a step of a reduction that goes down the columns
    transposed_block: int = 64  # elements of each row that a transposing loop takes at a time
    transposed_rows: int = 16  # that a dot reads at once
    jammed_rows: int = 4
    long_loop: int = 16  # vectors that repay a longer body, or some steps to fill a pipeline
    min_vector_reduction: int = 8  # terms that repay a horizontal reduction
    pipeline_distance: int = 0  # steps by which the start of a long chain of operations leads its end
    divides_slowly: bool = False  # a vector's division takes as long as some twenty multiplications
    nontemporal_l2s: int = 0  # a result of so many times L2 is stored non-temporally; 0 for never


@dataclass(frozen=True)
class Machine:
    name: str
    lanes: int  # of 32 bits, in a vector
    registers: int
    dots: tuple[DotInstruction, ...]
    intrinsics: frozenset[str] = frozenset()  # the optional ones that this target has
    # `name(acc, a, b)` is two chained FMAs on pairs of `bf16`s, upper halves first. It may flush subnormals.
    bf16_dot: str | None = None
    matrices: tuple[MatrixInstruction, ...] = ()
    tiles: tuple[TileInstruction, ...] = ()
    tuning: Tuning = Tuning()


@dataclass(frozen=True)
class Specialization:
    """The facts about a call that a kernel is built for. Sizes are never among them.

    An argument's last axis has stride 1 unless `unit_axes` names another axis, or `None` for none.
    A packed type's is always its last.
    """

    unit_axes: tuple[tuple[str, int | None], ...] = ()
    omitted: frozenset[str] = frozenset()  # tensors left to their default; their descriptors are not read
    bound: frozenset[str] = frozenset()  # parameters that only `prepare` sees
