"""Reading an unpacked factor whole words at a time, where its fields are neighbours in memory."""

from __future__ import annotations

from qcc.ir.expr import Expr, Kind, cast, const, intrinsic, load
from qcc.ir.types import I32
from qcc.passes.contraction.plan import Contraction, Nest
from qcc.passes.contraction.words import WholeWords, field_places, find_fields, find_whole_words
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import lane_index, rebind

_BYTES_A_WORD = 4


def _as_words(emitter: Emitter, found: WholeWords, values: dict[Expr, Expr]) -> Expr:
    if found.element != I32:
        emitter.features.add("spread bytes")
    words = emitter.as_words(found.load.tensor, found.element)
    return found.word(load(words, *(emitter.facts.simplify(rebind(at, values)) for at in found.load.args)))


def read_whole_words(emitter: Emitter, value: Expr, nest: Nest, word: Expr) -> Expr:
    """Word `word` of a factor that `find_whole_words` accepts. All its fields must exist."""
    found = find_whole_words(value, nest, emitter.unit_axes)
    assert found is not None
    return _as_words(emitter, found, {nest.indices[0]: word * nest.group})


def zipped_words(emitter: Emitter, tiled: Contraction, value: Expr, nest: Nest) -> list[Expr] | None:
    """Each vector of words of `tiled.panel`, which is whole, if its bytes lie in order along the columns.

    Each of a word's four rows is then one vector. Zips work within groups of 16 bytes, so the words are first
    dealt out to the groups.
    """
    column, lanes = tiled.roles.column, emitter.machine.lanes
    found = find_fields(value, nest, column, emitter.unit_axes)
    is_square = nest.group == tiled.tile.vectors == _BYTES_A_WORD
    if found is None or not is_square or "zip_low_8" not in emitter.machine.intrinsics:
        return None
    emitter.features.add("zipped bytes")
    lane = lane_index(const(lanes))
    first, dealt = tiled.panel * tiled.tile.columns, cast(I32, lane % 4 * (lanes // 4) + lane // 4)
    rows = [
        _as_words(emitter, found, {nest.indices[-1]: place, column: first + lane * _BYTES_A_WORD})
        for place in field_places(nest, emitter.facts)
    ]
    a, b, c, d = (row if lanes == 4 else Expr(Kind.PERMUTE, I32, (row, dealt)) for row in rows)
    return [
        intrinsic(
            f"zip_{inner}_16", I32, *(intrinsic(f"zip_{outer}_8", I32, *pair) for pair in ((a, b), (c, d)))
        )
        for outer in ("low", "high")
        for inner in ("low", "high")
    ]
