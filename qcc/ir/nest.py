"""The scalar loop nest: the loop IR before it is unrolled and vectorized.

Its expressions are the tensor IR's. A load or a store finds its memory through the tensor's `View`. What
`Let`, `Bind`, `Place` and `Assume` say holds to the end of their block. `Jam`, `Vectorization`, `Strategy`,
`Accumulate` and prefetches only say how to run the nest, and change no result.

The statements that have no body and no tensor are those of `loops`, with these expressions.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from qcc.ir import loops
from qcc.ir.expr import FALSE, TRUE, ZERO, Expr, index, load
from qcc.ir.facts import Facts
from qcc.ir.loops import Buffer, Failure
from qcc.ir.machine import MatrixInstruction, TileInstruction
from qcc.ir.polynomial import Polynomial
from qcc.ir.recursion import recursive
from qcc.ir.storage import code_dtype
from qcc.ir.tensor import Op, Stage, Tensor
from qcc.ir.types import F32, IntType, Type, integer

LARGEST_SIZE = 1 << 56
CODE_RUN = 32  # `Strategy.on_codes` holds for a loop of whole runs of so many elements
# The intrinsic `zip_bytes(column, a, b, c, d)` is the word of four loaded bytes, the lowest first.
ZIP_BYTES = "zip_bytes"

T = TypeVar("T")


def symbol(name: str, lowest: int = 0) -> Expr:
    """Return a new name for a number, of which analyses know only that it is at least `lowest`."""
    return index(name, lowest, LARGEST_SIZE)


class Span(NamedTuple):
    """The part of an index's range that a loop covers. Analyses go on seeing the whole range."""

    lo: Expr
    hi: Expr


@dataclass(frozen=True)
class View:
    """Where a tensor's elements are. Strides count the buffer's elements; one `element` may span several."""

    buffer: Buffer
    element: Type
    strides: tuple[Expr, ...]
    base: Expr = ZERO
    is_foreign: bool = False  # the caller wrote it, so spare bits may be anything
    is_padded: bool = False  # a whole vector may be read wherever a part of one may
    bytes: Tensor | None = None  # for a packed type: the alias of its bytes, whose strides these are
    prefetch: Expr | None = None  # how far beyond each vector that is read to prefetch
    prefetch_level: Literal[1, 2] = 2

    @property
    def step(self) -> int:
        """The offset between neighbouring elements."""
        return self.element.bits // self.buffer.element.bits

    def offset(self, subscripts: tuple[Expr, ...]) -> Polynomial:
        total = Polynomial.of(self.base)
        for subscript, stride in zip(subscripts, self.strides, strict=True):
            total += Polynomial.of(subscript) * Polynomial.of(stride)
        return total


@dataclass(frozen=True, eq=False, repr=False)
class Alias(Tensor):
    """Shares the memory and the subscripts of `of`. A load gives the `type` that starts at its element."""

    of: Tensor | None = None


def alias(tensor: Tensor, type_: Type, shape: tuple[Expr, ...] | None = None) -> Alias:
    return Alias(tensor.name, type_, tensor.shape if shape is None else shape, tensor.role, of=tensor)


def view_of(tensor: Tensor, views: Mapping[Tensor, View]) -> View:
    if isinstance(tensor, Alias) and tensor.of:
        return replace(view_of(tensor.of, views), element=tensor.type, is_foreign=False, bytes=None)
    return views[tensor]


def element_of(type_: Type) -> Type:
    """Return the element that holds one code of `type_`. Only arguments are packed."""
    bits = code_dtype(type_).itemsize * 8
    return F32 if type_ == F32 else integer(bits, bits >= 32 or (isinstance(type_, IntType) and type_.signed))


class Strategy(NamedTuple):
    """How the loop of a reduction runs. The reduction's index carries it."""

    is_vector: bool = False  # the lanes go along the index, and end in a horizontal reduction
    unroll: int = 1  # steps, or vectors with an accumulator each
    is_masked: bool = False  # every vector is masked, which needs no second loop for the tail
    strip_mines: bool = False  # the blocks of `k // size` get a loop of their own
    prefetch_steps: int = 0  # how far ahead a block that is looked up is prefetched
    transposes: bool = False  # loads that run along the index are transposed a block at a time
    on_codes: bool = False  # an absmax of 16-bit floats compares their codes, two to a lane
    pair_dot: str | None = None  # the instruction that multiplies factors that fit an `i16`
    matrix: MatrixInstruction | TileInstruction | None = None
    is_carried: bool = False  # the reduction that is its operand adds to the same accumulator

    def __str__(self) -> str:
        parts = {
            "vectorized" if self.is_vector else "serial": True,
            f"unrolled {self.unroll} times": self.unroll > 1,
            "masked": self.is_masked,
            "strip-mined": self.strip_mines,
            f"prefetching {self.prefetch_steps} steps ahead": self.prefetch_steps,
            "sharing its accumulator": self.is_carried,
            "transposing": self.transposes,
            "on 16-bit codes": self.on_codes,
            f"with {self.matrix.name if self.matrix else self.pair_dot}": self.matrix or self.pair_dot,
        }
        return ", ".join(text for text, holds in parts.items() if holds)


_SERIAL = Strategy()


def strategy_of(reduction: Expr) -> Strategy:
    attr = reduction.args[0].attr
    return attr[2] if len(attr) > 2 else _SERIAL


@dataclass(frozen=True)
class Vectorization:
    """How the iterations of a loop become lanes. A second loop takes the tail, a masked vector at a time."""

    unroll: int = 1  # vectors in a step
    is_masked: bool = False  # the tail's loop takes everything
    interleaves: bool = False  # the FMA chains of a step's vectors alternate
    early: Expr | None = None  # software pipelining: this part is computed `distance` steps ahead
    distance: int = 0
    block: Expr | None = None  # no vector crosses a multiple of this
    prefetches_blocks: bool = False
    looks_ahead: Expr | None = None  # the rows that the next value of this index looks up are prefetched
    tail_unroll: int = 1  # masked vectors in a step of the tail, which may repeat its last one

    def __str__(self) -> str:
        parts = {
            f"{self.unroll} vector{'s' * (self.unroll > 1)} a step": True,
            f"{self.tail_unroll} in the tail": self.tail_unroll > 1,
            "masked": self.is_masked,
            "interleaved": self.interleaves,
            f"software pipelined by {self.distance} steps": self.distance,
            f"within blocks of {self.block!r}": self.block is not None,
            "prefetching the next blocks": self.prefetches_blocks,
            f"prefetching the lookups of the next {self.looks_ahead!r}": self.looks_ahead is not None,
        }
        return ", ".join(text for text, holds in parts.items() if holds)


@dataclass(frozen=True, eq=False)
class Let:
    """Gives a new symbol its value, which may be computed sooner."""

    symbol: Expr
    value: Expr


@dataclass(frozen=True, eq=False)
class Bind:
    """Gives an index or a dimension a value. `value` sees the one that it had before."""

    name: Expr
    value: Expr


@dataclass(frozen=True, eq=False)
class Place:
    tensor: Tensor
    view: View


@dataclass(frozen=True, eq=False)
class Assume:
    facts: Facts
    is_local: bool = False  # they do not hold outside the block, so nothing may be computed before it


@dataclass(frozen=True, eq=False)
class Store:
    """Does `target[subscripts] = value` if `condition` holds.

    Only a scatter keeps the rest of a packed byte. An integer `value` may be as wide as its register.
    """

    target: Tensor
    subscripts: tuple[Expr, ...]
    value: Expr
    condition: Expr = TRUE
    is_scatter: bool = False
    accumulates: bool = False  # `value` reads the element, which an earlier iteration may have written
    narrowing: int = 1  # so many vectors are narrowed into one register, and stored at once
    reciprocals: int = 0  # so many of its divisions by an invariant multiply by the reciprocal
    nontemporal: Expr | None = None  # where this holds, whole vectors bypass the caches

    @staticmethod
    def of(stage: Stage) -> Store:
        target, at, value = stage.target, stage.subscripts, stage.value
        if stage.accumulates:
            value = load(target, *at, guarded=stage.condition is not TRUE) + value
        return Store(target, at, value, stage.condition, stage.is_scatter, stage.accumulates)

    def map(self, function: Callable[[Expr], Expr]) -> Store:
        subscripts = tuple(map(function, self.subscripts))
        return replace(
            self, subscripts=subscripts, value=function(self.value), condition=function(self.condition)
        )


@dataclass(frozen=True, eq=False)
class Reduce:
    """Stores the dot or the sum `value`, over `span` of its index if there is one.

    Where `resumes` holds, it starts from what the element holds, and otherwise from zero.
    """

    target: Tensor
    subscripts: tuple[Expr, ...]
    value: Expr
    span: Span | None = None
    resumes: Expr = FALSE
    in_memory: bool = False  # the element itself is the accumulator
    prefetches: tuple[loops.Prefetch, ...] = ()  # of each step; their offsets use the reduction's index


@dataclass(frozen=True, eq=False)
class Accumulate:
    """Has its vector loop compute the reductions in `value`, for the statement that follows that loop."""

    value: Expr


@dataclass(frozen=True, eq=False)
class For:
    """Runs `body` for each value of `over`, or of its `span`, in rising order.

    A span of a vector loop starts on a whole step, and ends on one or with the index.
    """

    over: Expr
    span: Span | None = None
    vector: Vectorization | None = None
    peel: Expr | None = None  # the `peel` pass splits the loop here
    body: Block = ()


@dataclass(frozen=True, eq=False)
class Jam:
    """Runs `body`, unrolled and jammed, for each of the independent `copies`, which give indices values."""

    copies: tuple[Mapping[Expr, Expr], ...]
    body: Block = ()


@dataclass(frozen=True, eq=False)
class While:
    """Runs `body` with `first` at the start of `span`, and then at each `following` that is inside it.

    `following` is evaluated at the end of `body`.
    """

    first: Expr
    span: Span
    following: Expr
    body: Block = ()


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    body: Block = ()


@dataclass(frozen=True, eq=False)
class Parallel:
    """Runs `body` for each `task` below `count`, in any order. No two running tasks share a `worker`."""

    name: str
    task: Expr
    worker: Expr
    count: Expr
    workers: Expr
    body: Block = ()


@dataclass(frozen=True, eq=False)
class Outline:
    """Runs `body` as a function of its own, so that its loops have all the registers."""

    name: str
    body: Block = ()


Compound = For | Jam | While | If | Parallel | Outline
Shared = (
    loops.Argument | loops.Allocate | loops.Local | loops.Clear | loops.Transpose | loops.PartialTranspose
    | loops.Sort | loops.OnTiles | loops.Prefetch | loops.StoreFence | loops.Fail | loops.Comment
)  # fmt: skip
Statement = Let | Bind | Place | Assume | Store | Reduce | Accumulate | Compound | Shared
Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """The nests of a kernel's two functions. The other fields are those of `loops.Kernel`."""

    op: Op
    run: Block
    prepare: Block | None
    kept_slots: int
    failures: tuple[Failure, ...]


def statements_in(block: Block) -> Iterator[Statement]:
    """Yield every statement of `block`, each before those in its body."""
    pending = list(reversed(block))
    while pending:
        yield (statement := pending.pop())
        if isinstance(statement, Compound):
            pending += reversed(statement.body)


@recursive
def mapped(item: T, function: Callable[[Expr], Expr]) -> T:
    """Return a statement or a block with `function` applied to each of its expressions."""
    result: Any = item
    if isinstance(item, Expr):
        result = function(item)
    elif isinstance(item, tuple):
        parts = [mapped(part, function) for part in item]
        result = Span(*parts) if isinstance(item, Span) else tuple(parts)
    elif isinstance(item, dict):
        result = {over: function(value) for over, value in item.items()}
    elif isinstance(item, Statement | View | Vectorization):
        fields = dataclasses.fields(item)
        result = type(item)(*[mapped(getattr(item, field.name), function) for field in fields])
    return result  # type: ignore[no-any-return]
