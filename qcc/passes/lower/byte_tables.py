"""Byte permutes that decode a vector of small floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, const
from qcc.ir.types import I32
from qcc.passes.legalize.byte_floats import LOOK_UP, magnitudes
from qcc.passes.lower.builder import Value

if TYPE_CHECKING:
    from qcc.passes.lower.emitter import Emitter

_SIGNS = 0x80808080


def lower_pair(emitter: Emitter, node: Expr) -> Value:
    """See `decoded_pair`. The two pairs of a word share all but the last permute."""
    emitter.features.add("byte tables")
    word, half, type_ = emitter.value(node.args[0]), node.args[1].value, node.args[2].type
    table, size = magnitudes(type_), 4 * emitter.machine.lanes
    assert table is not None

    def vector(entries: Sequence[int]) -> Value:
        words = (
            int.from_bytes(bytes(entries[at : at + 4]), "little", signed=True) for at in range(0, size, 4)
        )
        return emitter.constant(loops.vector(tuple(words)))

    def look_up(picks: Value, first: Value, second: Value) -> Value:
        return emitter.compute(Kind.INTRINSIC, I32, picks, first, second, attr=LOOK_UP)

    low, high = (
        look_up(word, vector(entries[:size]), vector(entries[size:]))
        for entries in ([entry >> shift & 255 for entry in table] for shift in (0, 8))
    )
    if type_.bits == 8:
        signs = emitter.compute(Kind.AND, I32, word, emitter.constant(const(_SIGNS, I32)))
        high = emitter.compute(Kind.XOR, I32, high, signs)
    picks = [at + 2 * half + byte for at in range(0, size, 4) for byte in (1, size + 1, 0, size)]
    return look_up(vector(picks), low, high)
