"""Find a constant code book of vectors in B, and store its codes, so that one lookup serves a vector."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from qcc.ir.expr import ONE, Expr, Kind, cast, cdiv, const, convert, index
from qcc.ir.facts import Facts
from qcc.ir.interpreter.arithmetic import constant_elements
from qcc.ir.interpreter.memory import Memory
from qcc.ir.interpreter.program import Program
from qcc.ir.machine import Machine
from qcc.ir.traverse import loads, replace, substitute, tensors_read, walk
from qcc.ir.types import I32, IntType
from qcc.passes.access import dense_strides, interval
from qcc.passes.legalize.byte_floats import LOOK_UP
from qcc.passes.legalize.code_books import joined_bytes
from qcc.passes.legalize.primitives import lookup, lookup_bytes, repeated
from qcc.passes.schedule.gemm.planes import Planes, moved, next_power
from qcc.passes.schedule.gemm.record import KLayout

_SHORT_TABLE, _MOST_CODES = 32, 4096


class CodeBook(NamedTuple):
    """An element of B is `levels[sign << bits | digit]`. The sign may be any one bit."""

    code: Expr  # from 0
    words: int  # that a code stands for
    sign: Expr | None
    entries: list[int]  # byte i has a digit for field i of each word, the first lowest
    bits: int
    levels: bytes


def long_lookups(value: Expr, column: Expr) -> list[Expr]:
    return [node for node in loads(value) if len(node.tensor.data) > _SHORT_TABLE and column in node.free]


def _find_run(value: Expr, layout: KLayout, facts: Facts, longest: int) -> int:
    """Count the neighbouring words of a block in which `value` stays the same; 0 if it changes in one."""
    room = math.gcd(layout.capacities[-1].value, longest) if layout.indices[1:] else longest
    runs = (_in_run(value, layout, facts, length) for length in (32, 16, 8, 4) if length <= room)
    return next((within.hi.value // 4 for own, within in runs if within not in own.free), 0)


def _in_run(value: Expr, layout: KLayout, facts: Facts, length: int) -> tuple[Expr, Expr]:
    runs, within = facts.simplify(cdiv(layout.capacities[-1], length)), index("within", 0, length)
    place = within if runs is ONE else index("run", 0, runs) * length + within
    return facts.simplify(substitute(value, {layout.indices[-1]: place})), within


def find_code_book(value: Expr, layout: KLayout, column: Expr, facts: Facts) -> CodeBook | None:
    """Return a factor of bytes as a book, if a code, the place in its vector and one more bit decide it."""
    if not long_lookups(value, column) or any(n.kind is not Kind.CONST for n in layout.capacities[1:]):
        return None
    parts = {n: interval(n, facts) for n in walk(value) if column in n.free and isinstance(n.type, IntType)}
    plain = {node: hi - lo + 1 for node, (lo, hi) in parts.items() if not long_lookups(node, column)}
    codes = (node for node, count in plain.items() if 8 < count <= _MOST_CODES)
    for code, sign in product(codes, [None, *(node for node, count in plain.items() if count == 2)]):
        own = {node: index("number", 0, plain[node]) for node in (code, sign) if node is not None}
        rest = replace(value, {n: convert(n.type, cast(I32, at) + parts[n][0]) for n, at in own.items()})
        if column in rest.free or not (words := _find_run(code, layout, facts, 16)):
            continue
        if found := _tabulate(*_in_run(rest, layout, facts, 4 * words), *own.values()):
            number, *bit = (convert(I32, node) - parts[node][0] for node in own)
            return CodeBook(number, words, next(iter(bit), None), *found)
    return None


def _tabulate(value: Expr, within: Expr, code: Expr, *sign: Expr) -> tuple[list[int], int, bytes] | None:
    axes, tensors = (code, within, *sign), tensors_read(value)
    is_open = any(node.kind is Kind.DIM for node in walk(value)) or not all(t.data for t in tensors)
    if is_open or not value.free.issubset(axes):
        return None
    tables = {t.name: np.reshape(constant_elements(t), [n.value for n in t.shape]) for t in tensors}
    points = np.indices([axis.hi.value for axis in axes]).reshape(len(axes), -1)
    with np.errstate(all="ignore"):
        (found,), _ = Program([value], axes).run(Memory({}, tables), list(points))
    elements = np.broadcast_to(found, points[0].shape).astype(np.uint8).view(f"u{1 << len(sign)}")
    kinds, digits = np.unique(elements, return_inverse=True)
    bits, words = max(len(kinds) - 1, 1).bit_length(), within.hi.value // 4
    if bits + len(sign) > 4 or bits * words > 8:
        return None
    shifts = np.add.outer(np.arange(words) * bits, range(0, 32, 8)).ravel()
    entries = np.resize(digits.reshape(-1, 4 * words) @ (1 << shifts), 1 << (code.hi.value - 1).bit_length())
    levels = np.resize(kinds, (1 << bits, 1)).view(np.uint8)
    return entries.tolist(), bits, levels.T.tobytes()


def store_code_book(planes: Planes, book: CodeBook, layout: KLayout, machine: Machine) -> Expr:
    """Store the codes and the signs of a book, and return a word of the bytes that they stand for."""
    digits = _digits(planes, book, layout, machine)
    return lookup_bytes(book.levels, _with_signs(planes, book, layout, digits))


def _digits(planes: Planes, book: CodeBook, layout: KLayout, machine: Machine) -> Expr:
    """Store the codes in words of four low bytes and of four high parts, and look one's digits up."""
    lanes, bits = machine.lanes, (len(book.entries) - 1).bit_length()
    (number, runs), at = _per_run(book.code, layout, planes.facts, book.words, 8), layout.word() // book.words
    parts, byte = [planes.store(number & 255, runs, min(bits, 8), at // 4)], at % 4
    if bits > 8:
        parts.append(planes.store(number >> 8, runs, next_power(bits - 8), at // 4))
    if LOOK_UP in machine.intrinsics and layout.capacities[-1] is const(8 * book.words):
        # A block has only two codes, so two vectors of columns fill a word together.
        column, start = planes.tiled.panel_column, cast(I32, at // 2 % 2 * 16)
        both = [{column: (column // (2 * lanes) * 2 + side) * lanes + column % lanes} for side in (0, 1)]
        pairs = ([moved(substitute(part, place), start, 0) for place in both] for part in parts)
        parts, byte = [a & 0xFFFF | b << 16 for a, b in pairs], column // lanes % 2 * 2 + at % 2
    entry = lookup("digits", I32, book.entries, joined_bytes(parts, cast(I32, byte * 8), 1 << bits))
    start = cast(I32, layout.word() % book.words * book.bits)
    return moved(entry, start, 0) & repeated((1 << book.bits) - 1, 8)


def _with_signs(planes: Planes, book: CodeBook, layout: KLayout, digits: Expr) -> Expr:
    """Store the signs, and put each above its digit."""
    if (sign := book.sign) is None:
        return digits
    if not (words := _find_run(sign, layout, planes.facts, 32)):
        return digits | planes.store(sign, layout, 1, layout.word(), to=book.bits)
    shared = planes.store(*_per_run(sign, layout, planes.facts, words, 32), 1, layout.word() // words)
    return digits | -shared & repeated(1 << book.bits, 8)


def _per_run(value: Expr, layout: KLayout, facts: Facts, words: int, bits: int) -> tuple[Expr, KLayout]:
    """Return `value` once for each run of `words`, in one row of fields, whose words may span blocks."""
    run = index("run", 0, facts.simplify(cdiv(layout.words(), words)))
    first, *inner = (run * (4 * words) // stride for stride in dense_strides(layout.capacities))
    places = zip(layout.indices, (first, *map(Expr.__mod__, inner, layout.capacities[1:])), strict=True)
    return substitute(value, dict(places)), KLayout((run,), (run.hi,), bits)
