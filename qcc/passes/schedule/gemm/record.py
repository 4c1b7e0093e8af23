"""The records that say how a contraction runs as a GEMM.

Its axes are rows, one column axis, and batch axes. Lanes are columns. What depends only on rows is stored
once, row by row, and broadcast; what depends only on columns is read from panels of NR columns.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from math import prod
from typing import NamedTuple

from qcc.ir.expr import ONE, ZERO, Expr, Kind, cdiv, index
from qcc.ir.facts import Facts
from qcc.ir.tensor import Stage, Tensor
from qcc.ir.traverse import tensors_read, walk
from qcc.ir.types import I32

_LONGEST_FILLED = 128


class Roles(NamedTuple):
    batch: tuple[Expr, ...]
    rows: tuple[Expr, ...]
    column: Expr
    # An index for each subscript through which rows choose their columns, such as an expert, and its value.
    keys: Mapping[Expr, Expr]


@dataclass(frozen=True)
class KLayout:
    """Lays nested reduction indices from 0 out in order, in 32-bit words of `32 // bits` fields.

    Each index has room for `capacities` values, and the innermost starts on a word.
    """

    indices: tuple[Expr, ...] = ()
    capacities: tuple[Expr, ...] = ()
    bits: int = 32
    is_filled: bool = False  # the words of a short block go on to its capacity

    @property
    def group(self) -> int:
        return 32 // self.bits

    @cached_property
    def word_indices(self) -> tuple[Expr, ...]:
        """The indices, with the innermost counting words."""
        if self.group == 1:
            return self.indices
        last = self.indices[-1]
        length = self.capacities[-1] if self.is_filled else last.hi
        return (*self.indices[:-1], index(f"{last.name}_word", 0, cdiv(length, self.group)))

    @property
    def spare_fields(self) -> Expr:
        """The fields that the words have after the last value of the innermost index."""
        length = self.indices[-1].hi
        return self.word_indices[-1].hi * self.group - length if self.is_filled else -length % self.group

    @property
    def word_capacities(self) -> tuple[Expr, ...]:
        return (*self.capacities[:-1], cdiv(self.capacities[-1], self.group)) if self.indices else ()

    def word(self, values: tuple[Expr, ...] | None = None) -> Expr:
        """Return the position of the word that `values`, or the word indices, name."""
        position = ZERO
        for value, capacity in zip(values or self.word_indices, self.word_capacities, strict=True):
            position = position * capacity + value
        return position

    @property
    def field(self) -> Expr:
        """The position of the field that the indices name."""
        if not self.indices:
            return ZERO
        return self.word((*self.indices[:-1], ZERO)) * self.group + self.indices[-1]

    def words(self, level: int = 0) -> Expr:
        """Return the room that the indices from `level` on take."""
        return prod(self.word_capacities[level:], start=ONE)

    def used_by(self, value: Expr, at_least: int = 0) -> KLayout:
        """Return the outer part that `value` depends on, a word to each value."""
        depth = max([at_least, *(level + 1 for level, over in enumerate(self.indices) if over in value.free)])
        return KLayout(self.indices[:depth], self.capacities[:depth])

    def inside(self, over: Expr, capacity: Expr) -> KLayout:
        return KLayout((*self.indices, over), (*self.capacities, capacity))

    def filled(self, facts: Facts) -> KLayout:
        """Pad a short block with zeros in A, so that the loop over a block has a fixed length."""
        length, room = self.indices[-1].hi, self.capacities[-1]
        may_be_short = bool(length.free) and room.kind is Kind.CONST and room.value <= _LONGEST_FILLED
        return replace(self, is_filled=may_be_short and facts.proves(length > 0))


class RowOperand(NamedTuple):
    """`stored` is an ordinary intermediate; `words` is the same memory, with all the rows as one axis."""

    stored: Tensor
    words: Tensor
    layout: KLayout
    is_window: bool = False  # rows share its elements, so `words` has the subscripts of `stored`


class Plane(NamedTuple):
    """Bits `shift` to `shift + bits` of a field, for `per_word` words of a component in each of its own."""

    tensor: Tensor  # [batch..., panel, word, column]
    shift: int
    bits: int
    per_word: int


@dataclass(frozen=True, eq=False)
class Component:
    """A value that `prepare` stores."""

    value: Expr
    layout: KLayout
    batch: tuple[Expr, ...]
    planes: tuple[Plane, ...]

    @property
    def bits(self) -> int:
        return sum(plane.bits for plane in self.planes)


class Prepacked(NamedTuple):
    components: tuple[Component, ...]
    decoded: Expr  # the operand's word, from the planes
    is_direct: bool  # so cheap to decode that a panel would not pay
    growth: float = 1  # of its bits, over those of its source


@dataclass(frozen=True, eq=False)
class ColumnOperand:
    value: Expr
    layout: KLayout
    read: Expr  # stands for its word in the kernel: a load from its panels, [panel, word, column]
    stored: Prepacked | None = None
    is_code_book: bool = False  # it is looked up in a table that is not constant, so `bind` keeps its codes

    @property
    def panels(self) -> Tensor:
        return self.read.tensor


class Tile(NamedTuple):
    """The register tile. A panel of B is `nr` columns wide, which is `vectors` vectors."""

    mr: int
    vectors: int
    nr: int
    turns: int = 1  # in which a microkernel of many rows takes the vectors


class Residual(NamedTuple):
    """What `prepare` took off some weights, so that no pair of their products can clip."""

    instruction: str  # for pairs of `i16`s
    largest_row: int  # of the rows' fields, which count from zero
    starts: Tensor  # [panel]: its first entry
    entries: Tensor  # [entry, 2]: a word's place in its panel, and what each of its pairs lost, as `i16`s
    column_sums: Tensor  # [column]: of the weights as they were


@dataclass(frozen=True, eq=False)
class Product:
    """One outermost reduction, as the kernel computes it, and the scratch that receives it."""

    kernel: Expr
    sums: Tensor  # [panel, row, column]
    row_operands: tuple[RowOperand, ...]
    column_operands: Sequence[ColumnOperand]
    residual: Residual | None = None  # its sums start from the product with this

    @property
    def instructions(self) -> list[str]:
        return list(dict.fromkeys(n.attr.intrinsic for n in walk(self.kernel) if n.kind is Kind.FOLD))

    @property
    def over(self) -> Expr:
        return self.kernel.args[0]

    @property
    def can_resume(self) -> bool:
        """Whether it can be done in blocks of steps, each going on from the sums so far."""
        is_integer_sum = self.kernel.attr == "sum" and self.sums.type == I32
        return self.kernel.kind is Kind.FOLD or self.kernel.attr == "dot" or is_integer_sum


class Packing(Enum):
    """How a column operand reaches the kernel."""

    IN_PLACE = "read as it was prepacked"
    DECODED = "decoded a panel at a time"
    COPIED = "packed a panel at a time"
    TRANSPOSED = "transposed a panel at a time"
    UNPACKED = "read where it lies"  # in whole panels only
    ALONG_K = "read where it lies, vectorized along K"

    @property
    def feature(self) -> str:
        return f"B {self.name.lower().replace('_', ' ')}"


@dataclass(frozen=True, eq=False)
class Variant:
    packing: Mapping[ColumnOperand, Packing]
    heights: tuple[int, ...]  # MR and the edge tiles; rows that they leave over go to the GEMV
    most_rows: Expr | None = None  # which may depend on sizes


class SparseVariant(NamedTuple):
    """Holds a faster contraction for weights whose residual is sparse, and the stages of its A."""

    is_sparse: Expr
    row_stages: tuple[Stage, ...]
    dense: Contraction
    residual: Residual


@dataclass(frozen=True, eq=False)
class Contraction:
    stage: Stage  # as the interpreter sees it
    roles: Roles
    tile: Tile
    products: tuple[Product, ...]
    epilogue: Expr  # the stage's value, from the products' sums
    # The kernels' coordinates: all the rows as one, a panel, and a column of that panel.
    row: Expr
    panel: Expr
    panel_column: Expr
    variants: tuple[Variant, ...] = ()
    sparse: SparseVariant | None = None
    packs_in_call: bool = False  # B is not bound, so each task makes the planes of the panels that it takes

    @property
    def in_panel(self) -> dict[Expr, Expr]:
        """Gives the column its value in the kernels' coordinates."""
        return {self.roles.column: self.panel * self.tile.nr + self.panel_column}

    @property
    def column_operands(self) -> list[ColumnOperand]:
        return list(dict.fromkeys(own for product in self.products for own in product.column_operands))

    @property
    def reads(self) -> list[Tensor]:
        """What a call reads, beside the planes."""
        operands = self.column_operands
        columns = [b.stored.decoded if b.stored and not self.packs_in_call else b.value for b in operands]
        kernels, stage = [product.kernel for product in self.products], self.stage
        where = (*stage.axes, *stage.subscripts, *stage.target.shape, *self.roles.keys.values())
        return tensors_read(self.epilogue, *kernels, *columns, *where)

    @property
    def kept(self) -> list[Tensor]:
        """What `prepare` stores for it."""
        residuals = [product.residual for product in self.products if product.residual]
        return [
            *(plane.tensor for own in self.components for plane in own.planes if not self.packs_in_call),
            *(tensor for own in residuals for tensor in (own.starts, own.column_sums, own.entries)),
            *(self.sparse.dense.kept if self.sparse else ()),
        ]

    @property
    def components(self) -> list[Component]:
        return [part for own in self.column_operands if own.stored for part in own.stored.components]
