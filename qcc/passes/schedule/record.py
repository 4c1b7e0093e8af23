"""The Schedule: a tree of frozen records that holds every decision about an op.

Sizes are expressions, since shapes and cache sizes come at run time. A record's `sizes` name them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from qcc.ir.expr import FALSE, ONE, Expr
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine, Specialization
from qcc.ir.nest import Let, Store, Vectorization
from qcc.ir.tensor import Check, Loop, Op, Origin, Tensor
from qcc.passes.schedule.gemm.record import Contraction, KLayout, Packing, Product, Residual, Variant


@dataclass(frozen=True, eq=False)
class Nest:
    """Runs some stores in shared loops over `axes`. The index of each reduction has its `Strategy`."""

    stores: tuple[Store, ...]
    axes: tuple[Expr, ...]
    vector: Vectorization | None = None  # of the last axis
    peels: Mapping[Expr, Expr] = field(default_factory=dict)  # for an axis that counts blocks, the whole ones
    total: Store | None = None  # comes after the loop, which computes its reductions too
    prefetches: tuple[Expr, ...] = ()  # loads of a later row, which may be out of range
    keys: tuple[Expr, ...] | None = None  # the rows of a segment are unrolled and jammed, and agree in these
    origins: tuple[Origin, ...] = ()
    transposed: Expr | None = None  # an axis whose loop is inside the vector loop, and transposes its loads

    @property
    def all_stores(self) -> tuple[Store, ...]:
        return (*self.stores, self.total) if self.total else self.stores


class Tasks(NamedTuple):
    """Each task takes one of `shares` of a group's points, in multiples of `grain`, and a piece of `cut`."""

    workers: Expr
    shares: Expr
    grain: Expr = ONE
    cut: Expr | None = None
    pieces: Expr = ONE
    piece_length: Expr = ONE


class Scratch(NamedTuple):
    """A tensor of which only one point of a group is held."""

    positions: tuple[int, ...]  # its axes that the group's axes subscript
    lengths: tuple[Expr, ...]  # of the others
    overwrites: Tensor | None = None  # it is computed in place, in the memory of this one


class Segment(NamedTuple):
    """Neighbouring points with equal `keys` go together, as many as the first of `heights` at a time."""

    keys: tuple[Expr, ...]
    heights: tuple[int, ...]


class TileSize(NamedTuple):
    """A dimension that a group's members see, its value at a point of the group, and the most that it is."""

    dim: Expr
    value: Expr
    capacity: Expr | None = None


class Window(NamedTuple):
    """The part of `parent` from `start` on, along `axes`."""

    parent: Tensor
    start: tuple[Expr, ...]
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Group:
    """Runs `members` in turn at each point of `axes`. A point is a row for `Nest`s, and a tile for phases."""

    axes: tuple[Expr, ...]
    members: Sequence[Nest | Phase]
    sizes: Sequence[Let] = ()
    tasks: Tasks | None = None  # None if the points are taken in order, and the members have the threads
    storage: Mapping[Tensor, Scratch] = field(default_factory=dict)
    segment: Segment | None = None
    is_pipelined: bool = False  # the last member's loop also does the first member of the next point
    tile: tuple[TileSize, ...] = ()
    windows: Mapping[Tensor, Window] = field(default_factory=dict)


class ReadAhead(NamedTuple):
    """How far a prefetch runs ahead of its read, and the cache that it fills."""

    bytes: int | Expr
    level: Literal[1, 2] = 1


class Rows(NamedTuple):
    """Each column's part of `tensor` from `subscripts` on, along any further axes, which have `shape`."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]
    shape: tuple[Expr, ...] = ()  # in bytes, if the type is packed


@dataclass(frozen=True, eq=False)
class Pack:
    """A copy of an operand into `panels`, which is [panel, word, column]."""

    panels: Tensor
    layout: KLayout
    method: Packing
    copy: Nest
    padding: Nest | None = None
    rows: Rows | None = None  # the operand is just these, so where they are dense they need no `copy`
    flip: Nest | None = None  # then adds their offset, in the panel
    prefetches: bool = False  # the same part of the next panel's `rows`


class Microkernel(NamedTuple):
    """Computes `mr` rows of a panel of accumulators, `nr` columns at a time."""

    mr: int
    nr: int
    value: Expr  # of one accumulator
    in_memory: bool  # the accumulators of the outermost reduction do not fit the registers
    read_ahead: dict[Tensor, ReadAhead]
    prefetch_share: float = 0  # of the next block of B, that it prefetches in its own time
    prefetches_results: Expr = FALSE  # when it does
    tiles_repay: Expr | None = None  # if it is on tile registers, when it runs


class KLoop(NamedTuple):
    """The loop of one product over blocks of `kc` steps, each of which is packed and then multiplied."""

    product: Product
    kc: Expr
    packs: tuple[Pack, ...]
    microkernels: tuple[Microkernel, ...]  # the tallest first
    unpacked: Mapping[Expr, KLayout]  # the parts of B that the microkernels read where they lie, along N
    evens_tiles: bool  # there is a microkernel for every MR, so the rows are shared out evenly


class Blocks(NamedTuple):
    """The cache block of accumulators, and a task's share, in rows and in panels."""

    mc: Expr
    panels: Expr
    task_rows: Expr  # more than MC only if the rows go in segments
    task_panels: Expr


@dataclass(frozen=True, eq=False)
class Gemm:
    contraction: Contraction
    sizes: Sequence[Let]
    workers: Expr
    blocks: Blocks
    variants: Mapping[Variant, tuple[KLoop, ...]]  # the GEMV, if there is one, and then the GEMM
    epilogue: Nest
    gemv_rows: int  # a shorter microkernel takes no share of the prefetches
    residual_workers: Expr
    prepacks: Sequence[Prepack]  # of a B that is not bound; a task runs them on its own panels
    clears_once: bool  # the panels' scratch, for all the short tasks of a batch


class ComponentPack(NamedTuple):
    """Packs `steps` at a time of a component, or of its source, and moves them into planes."""

    pack: Pack
    steps: Expr
    moves: tuple[tuple[Nest, int], ...]  # each with the packed words of its period


@dataclass(frozen=True, eq=False)
class Prepack:
    """Stores what `bind` keeps of a GEMM's B. A task takes one point of `axes`, which is a panel."""

    contraction: Contraction
    axes: tuple[Expr, ...]
    sizes: Sequence[Let]
    workers: Expr
    planes: tuple[Tensor, ...]
    packs: tuple[ComponentPack, ...]


@dataclass(frozen=True, eq=False)
class Sparsify:
    """Overwrites each word of prepacked weights as `safe` says, and lists its `excess` in `residual`."""

    contraction: Contraction
    residual: Residual
    word: Expr
    safe: Store
    excess: Expr
    sizes: Sequence[Let]
    workers: Expr


class Body(NamedTuple):
    """Phases, each of which ends before the next starts, and the facts that hold in them."""

    phases: Sequence[Phase]
    facts: Facts


@dataclass(frozen=True, eq=False)
class Choice:
    """Runs `then` if `condition` holds at run time. `reason` says the same in words."""

    condition: Expr
    reason: str
    then: Body
    otherwise: Body | None = None


@dataclass(frozen=True, eq=False)
class Rounds:
    """Runs `body` for each value of the index of `loop`."""

    loop: Loop
    body: Body
    resizes: bool  # each round claims its own memory; otherwise what the largest needs is claimed once


Phase = Check | Group | Gemm | Prepack | Sparsify | Choice | Rounds
Record = Phase | Nest | Pack


@dataclass(frozen=True, eq=False)
class Schedule:
    op: Op
    machine: Machine
    specialization: Specialization
    prepare_requires: tuple[Check, ...]
    prepare: Body
    run: Body
    kept: tuple[Tensor, ...]  # what `prepare` leaves to `run`
    copies: Mapping[Tensor, Tensor]  # of the kept, those that stand for a bound argument
    refusals: tuple[str, ...]


def records_in(*records: Nest | Phase) -> Iterator[Nest | Phase]:
    """Yield each record, and then those inside it."""
    for record in records:
        yield record
        if isinstance(record, Group):
            yield from records_in(*record.members)
        elif isinstance(record, Choice):
            yield from records_in(*record.then.phases, *(record.otherwise.phases if record.otherwise else ()))
        elif isinstance(record, Rounds):
            yield from records_in(*record.body.phases)
        elif isinstance(record, Gemm):
            yield record.epilogue


def targets_of(*records: Nest | Phase) -> list[Tensor]:
    """Return the tensors that the stages in `records` write, with the parent in place of a window."""
    inside = list(records_in(*records))
    windows = {t: window.parent for r in inside if isinstance(r, Group) for t, window in r.windows.items()}
    targets = (store.target for r in inside if isinstance(r, Nest) for store in r.all_stores)
    return list(dict.fromkeys(windows.get(target, target) for target in targets))


def temporaries_of(*records: Nest | Phase) -> list[Tensor]:
    """Return the tensors that `records` write and hold whole. Of a choice, only its first side counts."""
    found: list[Tensor] = []
    for record in records:
        if isinstance(record, Choice):
            found += temporaries_of(*record.then.phases) if record.otherwise else []
        elif isinstance(record, Rounds):
            found += temporaries_of(*record.body.phases)
        elif isinstance(record, Group) and record.tile:
            found += [window.parent for window in record.windows.values()]
        else:
            held = record.storage if isinstance(record, Group) else ()
            found += [tensor for tensor in targets_of(record) if tensor not in held]
    return list(dict.fromkeys(found))
