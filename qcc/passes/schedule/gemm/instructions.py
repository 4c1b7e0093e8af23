"""Pick the cheapest dot instruction whose operand ranges cover an integer product."""

from collections.abc import Iterator
from typing import NamedTuple

from qcc.ir.expr import Expr, Kind, const
from qcc.ir.facts import Facts
from qcc.ir.machine import DotInstruction, Machine
from qcc.ir.narrow import narrow
from qcc.ir.recursion import recursive
from qcc.ir.types import I16, I32

Interval = tuple[int, int]
_Affine = tuple[Expr, Expr | None, Expr | None]
_WIDEN_COST = 2


class DotChoice(NamedTuple):
    """Holds an instruction, and what is added to each factor to bring it into that instruction's range."""

    instruction: DotInstruction
    row_first: bool
    row_offset: int
    column_offset: int
    chain: int  # how many results add up in 16 bits, if the instruction has such sums


def find_widening_dot(machine: Machine) -> DotInstruction | None:
    """Return the instruction whose sums have 16 bits, and must be widened."""
    return next((dot for dot in machine.dots if dot.widen), None)


def choose_instruction(
    row: Interval, column: Interval, machine: Machine, is_window: bool
) -> DotChoice | None:
    """Return the cheapest choice. Ties avoid offsets, each of which costs a sum over the other operand."""

    def cost(choice: DotChoice) -> tuple[float, bool, bool]:
        instruction = choice.instruction
        issued = instruction.cost + (_WIDEN_COST / choice.chain if instruction.widen else 0)
        return issued / instruction.group, choice.row_offset != 0, choice.column_offset != 0

    choices = (choice for dot in machine.dots for choice in _choices(dot, row, column, is_window))
    return min(choices, key=cost, default=None)


def _choices(
    instruction: DotInstruction, row: Interval, column: Interval, is_window: bool
) -> Iterator[DotChoice]:
    # Codes narrower than a field count from zero, so that a mask is all it takes to unpack them.
    is_narrow = (column[1] - column[0]).bit_length() < instruction.bits
    if is_window and instruction.bits > 8:
        is_narrow = False  # the correction would sum each window of A, which costs more than wider weights
    for row_first in (True, False):
        row_room, column_room = (instruction.a, instruction.b)[:: 1 if row_first else -1]
        row_offset = _offset(row, row_room)
        column_offset = -column[0] if is_narrow else _offset(column, column_room)
        if row_offset is None or column_offset is None or column[1] + column_offset > column_room[1]:
            continue
        largest = max(abs(a + row_offset) * abs(b + column_offset) for a in row for b in column)
        chain = I16.max // max(1, largest * instruction.group // 2)
        if chain or not instruction.widen:
            yield DotChoice(instruction, row_first, row_offset, column_offset, chain)


def _offset(values: Interval, room: Interval) -> int | None:
    """Return the smallest offset that brings `values` into `room`, if they fit."""
    if values[1] - values[0] > room[1] - room[0]:
        return None
    return max(room[0] - values[0], 0) + min(room[1] - values[1], 0)


def split_affine(factor: Expr, over: Expr, facts: Facts) -> _Affine:
    """Split `factor` into `core * scale + shift`, of which only the core depends on `over`.

    This takes zero points and integer scales out of a product. Constants stay: they are part of the range.
    """
    narrowed = narrow(factor, facts)
    return _split(factor if narrowed is None else narrowed, over)


@recursive
def _split(factor: Expr, over: Expr) -> _Affine:
    if factor.kind not in (Kind.ADD, Kind.SUB, Kind.MUL):
        return factor, None, None
    left, right = factor.args
    if over not in left.free and factor.kind is not Kind.SUB:
        left, right = right, left
    if over in right.free or right.kind is Kind.CONST:
        return factor, None, None
    core, scale, shift = _split(left, over)
    if factor.kind is Kind.MUL:
        return core, right if scale is None else scale * right, None if shift is None else shift * right
    return core, scale, Expr(factor.kind, I32, (const(0, I32) if shift is None else shift, right))
