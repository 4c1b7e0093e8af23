"""The loop IR: loops, buffers and variables, with every decision made. C is only printed from it.

Its expressions have register types (`bool`, `i32`, `i64`, `f32`) and hold only primitives, the nodes that
`passes/legalize` leaves alone, over constants, variables and the nodes made below. An expression is a
vector if an operand is; scalar operands beside it are broadcast. Offsets count elements of the buffer.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Op
from qcc.ir.types import F16, F32, I32, I64, Type, register_type

SHUFFLE = "shuffle"
SORT_ROOM = 3  # spare elements for each key of a `Sort`
TILE_STATE_WORDS = 16  # of the buffer in which `OnTiles` keeps a thread's configuration


@dataclass(frozen=True, eq=False)
class Variable:
    """Names are hints: the printer makes them unique, and safe in C."""

    name: str
    type: Type
    is_vector: bool = False

    @property
    def expr(self) -> Expr:
        return Expr(Kind.VARIABLE, self.type, (), self)


@dataclass(frozen=True, eq=False)
class Buffer:
    """A pointer to `element`s: one of `i8 u8 i16 u16 i32 i64 f32`."""

    name: str
    element: Type


class MemoryAccess(NamedTuple):
    """How memory is read or written: as `element`s, whatever the buffer's own are, at any alignment.

    Narrow integers extend to, and are truncated from, an `i32`. `f16` converts to and from `f32`, rounding
    to even. A vector of `u1`, `u2` or `u4` can be written, from a byte's start; its last byte's spare bits
    become zero.
    """

    buffer: Buffer
    element: Type
    is_vector: bool


def _held_as(element: Type) -> Type:
    return F32 if element == F16 else register_type(element)


def read(access: MemoryAccess, offset: Expr, *span: Expr) -> Expr:
    """Read one element, or a vector of neighbours.

    `span` may be a scalar's `bool` guard, or a vector's `first` and `end` lanes (`i64`, each in
    `0..=lanes`). What they leave out is not touched, and reads as zero.
    """
    return Expr(Kind.READ, _held_as(access.element), (offset, *span), access)


def gather(access: MemoryAccess, offset: Expr, lane_offsets: Expr, mask: Expr) -> Expr:
    """Read at `offset + lane_offsets` (`i32` or `i64`) where `mask` holds. Other lanes are zero."""
    return Expr(Kind.GATHER, _held_as(access.element), (offset, lane_offsets, mask), access)


def vector(values: tuple[int, ...]) -> Expr:
    return Expr(Kind.VECTOR, I32, (), values)


def splat(value: Expr) -> Expr:
    return Expr(Kind.SPLAT, value.type, (value,))


def shuffle(first: Expr, second: Expr, picks: Iterable[int]) -> Expr:
    """Pick lanes of two vectors of `i32` or `f32`, by numbers that run on into the second."""
    return Expr(Kind.INTRINSIC, first.type, (first, second, vector(tuple(picks))), SHUFFLE)


def across(reduction: Literal["sum", "min", "max"], operand: Expr) -> Expr:
    """Reduce a vector to a scalar by folding its upper half onto its lower. Only `sum` takes floats."""
    return Expr(Kind.ACROSS, operand.type, (operand,), reduction)


class Setting(NamedTuple):
    """A field of the context, or with `slot` and `axis` an entry of an argument's descriptor."""

    field: Literal["threads", "l1_bytes", "l2_bytes", "shape", "stride"]
    slot: int = 0
    axis: int = 0


def setting(which: Setting) -> Expr:
    return Expr(Kind.SETTING, I64, (), which)


@dataclass(frozen=True, eq=False)
class Let:
    """Declares a variable; a scalar value is broadcast into a vector one. Only a mutable one is assigned."""

    variable: Variable
    value: Expr
    mutable: bool = False


@dataclass(frozen=True, eq=False)
class Assign:
    variable: Variable
    value: Expr


@dataclass(frozen=True, eq=False)
class Write:
    """Stores a value, or a vector's first `count` lanes (`0..=lanes`; all of them if `None`).

    Where `nontemporal` holds, a whole vector may go straight to memory. A `StoreFence` must then follow.
    """

    access: MemoryAccess
    offset: Expr
    value: Expr
    count: Expr | None = None
    nontemporal: Expr | None = None


@dataclass(frozen=True, eq=False)
class StoreFence:
    """Puts this thread's writes past the caches before its later ones."""


@dataclass(frozen=True, eq=False)
class Transpose:
    """Copies a `lanes` x `lanes` block of 32-bit words, rows to columns. Strides count elements."""

    target: Buffer
    target_offset: Expr
    target_stride: Expr
    source: Buffer
    source_offset: Expr
    source_stride: Expr


@dataclass(frozen=True, eq=False)
class PartialTranspose:
    """Fills `target` with the columns of a block of `source`, each as `lanes` of its own elements.

    The block has up to `lanes` rows, each of up to `4 * lanes` bytes. What it lacks becomes zero.
    """

    target: Buffer
    source: Buffer
    offset: Expr
    stride: Expr
    rows: Expr
    columns: Expr


@dataclass(frozen=True, eq=False)
class Prefetch:
    """A hint for the cache of `level`; the offset may lie outside the buffer."""

    buffer: Buffer
    offset: Expr
    level: Literal[1, 2] = 2


@dataclass(frozen=True, eq=False)
class Clear:
    """Zeroes `count` elements."""

    buffer: Buffer
    offset: Expr
    count: Expr


@dataclass(frozen=True, eq=False)
class Sort:
    """Writes the positions of the `count` least of `length` keys over the first keys, by a stable sort.

    Both buffers hold `i64`s. The other keys, and `SORT_ROOM * length` elements of `spare`, become anything.
    """

    keys: Buffer
    offset: Expr
    length: Expr
    count: Expr  # at most `length`
    spare: Buffer
    spare_offset: Expr


@dataclass(frozen=True, eq=False)
class OnTiles:
    """Runs a `TileInstruction` on tile `registers`, or one of the following.

    `tile_load` and `tile_store` move a register's rows, `stride` apart in `buffer`; `tile_zero` clears it.
    They come between `tile_configure` and `tile_restore`, which keep the thread's own state in `buffer`.
    """

    name: str
    registers: tuple[int, ...] = ()
    buffer: Buffer | None = None
    offset: Expr | None = None
    stride: Expr | None = None


@dataclass(frozen=True, eq=False)
class For:
    """`variable` (an `i64`) runs over `lo..hi`; `hi` does not change meanwhile."""

    variable: Variable
    lo: Expr
    hi: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class While:
    condition: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class Parallel:
    """Runs `body` for each `task` in `0..count`, on up to `workers` threads, and waits for all.

    `worker` is below `workers`, and no two running tasks share it. The body assigns no outer variable.
    """

    name: str
    task: Variable
    worker: Variable
    count: Expr
    workers: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class Outline:
    """Runs `body` as a function of its own, so that its loops have all the registers.

    It assigns no outer variable. The same object may stand in several places, and is then printed once.
    """

    name: str
    body: Block


@dataclass(frozen=True, eq=False)
class Argument:
    """Points `buffer` at the data of descriptor `slot`, or if `kept` at that entry of the kept table."""

    buffer: Buffer
    slot: int
    kept: bool = False


@dataclass(frozen=True, eq=False)
class Allocate:
    """Room for the product of `sizes` elements, aligned to 64 bytes; never inside a task.

    It is released on return, or when a loop comes here again, unless it goes into entry `kept_slot` of the
    kept table. If it cannot be had, or the product overflows, the function returns `QCC_OUT_OF_MEMORY`.
    """

    buffer: Buffer
    sizes: tuple[Expr, ...]
    kept_slot: int | None = None


@dataclass(frozen=True, eq=False)
class Local:
    """A small array on the stack, aligned to 64 bytes."""

    buffer: Buffer
    count: int


@dataclass(frozen=True, eq=False)
class Fail:
    """Returns `status`; never inside a task or an outlined function."""

    status: int


@dataclass(frozen=True, eq=False)
class Comment:
    """Any text, the user's included."""

    text: str


Instruction = (
    Let | Assign | Write | Transpose | PartialTranspose | Prefetch | Clear | For | While | If | Parallel
    | Sort | OnTiles | Outline | Argument | Allocate | Local | StoreFence | Fail | Comment
)  # fmt: skip
Block = tuple[Instruction, ...]


class Failure(NamedTuple):
    kind: Literal["argument", "bounds"]
    message: str


@dataclass(frozen=True, eq=False)
class Kernel:
    """An op as one or two `qcc_entry` functions, whose descriptors are `op.arguments` in order."""

    op: Op
    run: Block
    prepare: Block | None  # fills the kept table from the bound arguments; None if nothing is bound
    kept_slots: int
    failures: tuple[Failure, ...]  # status `n` is `failures[n - 1]`
    tables: tuple[tuple[Buffer, tuple[int, ...]], ...]  # constant buffers; an `f32` is given by its bits
