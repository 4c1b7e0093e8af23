"""The intrinsics of a GEMM's words that take several shuffles."""

import struct
from collections.abc import Sequence

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, cast, const, intrinsic, load
from qcc.ir.nest import alias
from qcc.ir.types import I32
from qcc.passes.legalize.byte_floats import LOOK_UP, magnitudes
from qcc.passes.vector.lanes import lane_of
from qcc.passes.vector.scopes import Value
from qcc.passes.vector.values import Values

_SIGNS = 0x80808080


def decode_pair(values: Values, node: Expr) -> Value:
    """Decode small floats by byte tables. The two pairs of a word share all but the last permute."""
    values.selected.add("byte tables")
    word, half, type_ = values.value(node.args[0]), node.args[1].value, node.args[2].type
    table, size = magnitudes(type_), 4 * values.machine.lanes
    assert table is not None

    def vector(entries: Sequence[int]) -> Value:
        return values.constant(loops.vector(struct.unpack(f"<{size // 4}i", bytes(entries))))

    def look_up(picks: Value, first: Value, second: Value) -> Value:
        return values.compute(Kind.INTRINSIC, I32, picks, first, second, attr=LOOK_UP)

    planes = ([entry >> shift & 255 for entry in table] for shift in (0, 8))
    low, high = (look_up(word, vector(plane[:size]), vector(plane[size : 2 * size])) for plane in planes)
    if type_.bits == 8:
        signs = values.compute(Kind.AND, I32, word, values.constant(const(_SIGNS, I32)))
        high = values.compute(Kind.XOR, I32, high, signs)
    picks = [at + 2 * half + byte for at in range(0, size, 4) for byte in (1, size + 1, 0, size)]
    return look_up(vector(picks), low, high)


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
