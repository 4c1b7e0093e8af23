"""What the passes know about a CPU and about a call."""

from __future__ import annotations

from dataclasses import dataclass

CACHE_LINE_BITS = 512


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
    matrix: str | None = None  # an intrinsic that does the same for two rows, two columns and two words

    @property
    def group(self) -> int:
        return 32 // self.bits


@dataclass(frozen=True)
class Machine:
    name: str
    lanes: int  # of 32 bits, in a vector
    registers: int
    dots: tuple[DotInstruction, ...]
    intrinsics: frozenset[str] = frozenset()  # the optional rows that this target has
    # `name(acc, a, b)` is two chained FMAs on pairs of `bf16`s, upper halves first. It may flush subnormals.
    bf16_dot: str | None = None
    divides_slowly: bool = False  # a vector's division takes as long as some twenty multiplications
    steps_ahead: int = 0  # of a loop, by which the start of a long chain of operations should lead its end
    writes_nontemporal: bool = False


@dataclass(frozen=True)
class Specialization:
    """The facts about a call that a kernel is built for. Sizes are never among them.

    An argument's last axis has stride 1 unless `unit_axes` names another axis, or `None` for none.
    A packed type's is always its last.
    """

    unit_axes: tuple[tuple[str, int | None], ...] = ()
    omitted: frozenset[str] = frozenset()  # tensors left to their default; their descriptors are not read
    bound: frozenset[str] = frozenset()  # parameters that only `prepare` sees
