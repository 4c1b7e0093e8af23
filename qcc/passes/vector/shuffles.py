"""Select the byte shuffles that decode, look up or zip the words of a GEMM."""

import struct
from collections.abc import Sequence
from functools import partial

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, cast, const, intrinsic, load
from qcc.ir.nest import alias
from qcc.ir.traverse import walk
from qcc.ir.types import I32, I64
from qcc.passes.legalize.byte_floats import LOOK_UP, magnitudes
from qcc.passes.legalize.code_books import joined_bytes
from qcc.passes.legalize.primitives import repeated, select_bits
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.values import Values

_SIGNS = 0x80808080
_SHIFT, _OF_FOUR = "shift_right_unsigned", "permute_bytes_of_four"
_LENGTHS = (64, 128, 256, 512, 1024, 2048)  # of the tables whose permutes take less time than gathers


def _bytes(values: Values, entries: Sequence[int]) -> Value:
    return values.constant(loops.vector(struct.unpack(f"<{values.machine.lanes}i", bytes(entries))))


def decode_pair(values: Values, node: Expr) -> Value:
    """Decode small floats by byte tables. The two pairs of a word share all but the last permute."""
    values.selected.add("byte tables")
    word, half, type_ = values.value(node.args[0]), node.args[1].value, node.args[2].type
    table, size = magnitudes(type_), 4 * values.machine.lanes
    assert table is not None

    def look_up(picks: Value, first: Value, second: Value) -> Value:
        return values.compute(Kind.INTRINSIC, I32, picks, first, second, attr=LOOK_UP)

    planes = ([entry >> shift & 255 for entry in table] for shift in (0, 8))
    low, high = (look_up(word, *(_bytes(values, own[n : n + size]) for n in (0, size))) for own in planes)
    if type_.bits == 8:
        signs = values.compute(Kind.AND, I32, word, values.constant(const(_SIGNS, I32)))
        high = values.compute(Kind.XOR, I32, high, signs)
    picks = [at + 2 * half + byte for at in range(0, size, 4) for byte in (1, size + 1, 0, size)]
    return look_up(_bytes(values, picks), low, high)


def look_up_nibbles(values: Values, node: Expr) -> Value | None:
    """Look a byte of a word up in a constant table of a nibble a byte. All four bytes share the permutes."""
    table = [int(entry.attr) for entry in node.tensor.data]
    if _OF_FOUR not in values.machine.intrinsics or node.type != I32 or len(table) not in _LENGTHS:
        return None
    at = values.facts.simplify(node.args[0])
    shifts = [n for n in walk(at, enter=lambda n: n.attr != _SHIFT) if n.attr == _SHIFT]
    if not shifts or (start := shifts[0].args[1]) not in [const(8 * byte, I32) for byte in range(4)]:
        return None
    joined = cast(I64, joined_bytes([shift.args[0] for shift in shifts], start, len(table)))
    if at is not values.facts.simplify(joined) or any(entry & ~0x0F0F0F0F for entry in table):
        return None
    values.selected.add("nibble tables")
    words, apply = [values.value(n.args[0]) for n in shifts], partial(values.compute, Kind.INTRINSIC, I32)

    def among(entries: list[int]) -> Value:
        if (middle := len(entries) // 2) < 256:
            vectors = (_bytes(values, (entries * 4)[first : first + 64]) for first in range(0, 256, 64))
            return apply(words[0], *vectors, attr=_OF_FOUR)
        top = values.constant(repeated(middle >> 8, 8))
        return apply(words[1], top, among(entries[:middle]), among(entries[middle:]), attr="choose_bytes")

    low, high = (among([(entry >> first | entry >> first + 4) & 255 for entry in table]) for first in (0, 16))
    halves = (low.expr >> 16, high.expr) if start.value & 16 else (low.expr, high.expr << 16)
    pair = values.place(select_bits(0xFFFF, *halves), [low, high], True)
    even, odd = (pair.expr >> 8, pair.expr >> 4) if start.value & 8 else (pair.expr, pair.expr << 4)
    return values.place(even & 0x000F000F | odd & 0x0F000F00, [pair], True)


def zip_bytes(values: Values, node: Expr) -> Expr:
    """Return a vector of the words of a panel that is four vectors wide, from a whole vector of each row.

    Zips work within groups of 16 bytes, so the rows' words are first dealt out to the groups.
    """
    values.selected.add("zipped bytes")
    (column, *rows), lanes, lane = node.args, values.machine.lanes, lane_of(node)
    assert lane is not None
    part = values.facts.simplify(column // lanes).value
    dealt, start = cast(I32, lane % 4 * (lanes // 4) + lane // 4), lane * 4 - part * lanes
    words = [load(alias(row.tensor, I32), *(values.at(at, lane, start) for at in row.args)) for row in rows]
    a, b, c, d = (word if lanes == 4 else Expr(Kind.PERMUTE, I32, (word, dealt)) for word in words)
    outer, inner = (("low", "high")[bit] for bit in divmod(part, 2))
    halves = (intrinsic(f"zip_{outer}_8", I32, *pair) for pair in ((a, b), (c, d)))
    return intrinsic(f"zip_{inner}_16", I32, *halves)
