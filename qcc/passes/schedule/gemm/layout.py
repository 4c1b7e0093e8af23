"""Choose what `bind` stores of B: of the values that it is made from, the set with the fewest bits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from qcc.ir import traverse
from qcc.ir.expr import Expr, Kind, cast, cdiv, code, const, convert, from_code, index, intrinsic, unequal
from qcc.ir.recursion import recursive
from qcc.ir.traverse import loads, substitute, walk
from qcc.ir.types import BOOL, I32, IntType
from qcc.passes.access import interval
from qcc.passes.legalize.byte_floats import decodes_words
from qcc.passes.legalize.primitives import lookup_bytes, repeated
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.code_books import find_code_book, long_lookups, store_code_book
from qcc.passes.schedule.gemm.moves import find_rows, trace_period
from qcc.passes.schedule.gemm.planes import Planes, moved, next_power, plane_widths
from qcc.passes.schedule.gemm.record import ColumnOperand, Contraction, KLayout, Packing, Prepacked
from qcc.passes.schedule.gemm.ternary import is_ternary, store_ternary
from qcc.passes.schedule.gemm.tiles import choose_packing
from qcc.passes.schedule.gemm.words import find_whole_words

# These stand in for a run-time length, and for a dimension, when two layouts are compared.
_TYPICAL_LENGTH, _LARGE_SIZE = 128, 1 << 12
_LOOKUP_BITS = 4  # of a code that a byte shuffle looks up
_DENSE_TERNARY = 2 / 1.15  # bits for a weight, below which a plane of 2 bits would be notably larger
MOST_GROWTH = 1.25  # beyond this, a book's codes are stored as they came, and `explain` warns of others
_Test = Callable[[Expr], bool]


def with_storage(context: Context, tiled: Contraction) -> Contraction:
    """Choose what is stored of each B. Codes that are not bound, but only move bits, are packed in calls."""
    bound = _with_operands(tiled, context.is_bound, context)
    codes = [b for b in bound.column_operands if b.layout.group > 1 or _may_unpack(b.value)]
    are_words = (find_whole_words(b.value, b.layout, context.unit_axes) for b in codes)
    if any(own.is_code_book for own in codes) or bound.components or any(are_words):
        return bound
    if not any(choose_packing(context, tiled, b.value, b.layout) is Packing.TRANSPOSED for b in codes):
        return bound
    in_call = replace(_with_operands(tiled, lambda _: True, context), packs_in_call=True)
    parts = [own for own in in_call.components if own.layout.group > 1 or own.planes[0].bits < 8]
    rows = [find_rows(context, tiled.roles.column, own) for own in parts]
    are_moved = (found and trace_period(context, own, found) for own, found in zip(parts, rows, strict=True))
    return in_call if parts and all(are_moved) else bound


def _may_unpack(value: Expr) -> bool:
    return any(node.kind in (Kind.SHR, Kind.AND) or node.type.is_packed for node in walk(value))


def _with_operands(tiled: Contraction, is_known: _Test, context: Context) -> Contraction:
    stored = {own: _Storage(context, tiled, own, is_known).choose() for own in tiled.column_operands}
    own = (replace(p, column_operands=[stored[b] for b in p.column_operands]) for p in tiled.products)
    return replace(tiled, products=tuple(own))


def _has_code_book(value: Expr, column: Expr) -> bool:
    tables = (node for node in loads(value) if not node.tensor.data)
    return any(column in part.free for node in tables for part in loads(*node.args))


def _is_free(node: Expr) -> bool:
    is_native = isinstance(node.type, IntType) or node.type.bits >= 16
    return is_native and node.kind in (Kind.LOAD, Kind.CAST, Kind.CODE, Kind.FROM_CODE)


def _count(layout: KLayout) -> int:
    return math.prod(size.value if size.kind is Kind.CONST else _TYPICAL_LENGTH for size in layout.capacities)


class _Storage:
    """Chooses what is stored of one operand, among the values that `is_known` in time."""

    def __init__(self, context: Context, tiled: Contraction, operand: ColumnOperand, is_known: _Test) -> None:
        self.operand, self.tiled, self.column = operand, tiled, tiled.roles.column
        self.is_known, self.facts, self.machine = is_known, context.facts, context.machine
        self.planes = Planes(tiled, operand.panels.name, context.facts)
        self._best: dict[Expr, tuple[float, tuple[Expr, ...]]] = {}
        self._splits: dict[tuple[Expr, int], tuple[Expr, Expr]] = {}

    def choose(self) -> ColumnOperand:
        """Return the operand with the way in which it is stored, if it can be."""
        operand, layout = self.operand, self.operand.layout
        if not all(map(self.is_known, (self.column, *layout.indices, *layout.capacities))):
            return operand
        if (decoded := self._as_words() if layout.group > 1 else self._as_values()) is None:
            return operand
        if (growth := self._growth()) > MOST_GROWTH and _has_code_book(operand.value, self.column):
            return replace(operand, is_code_book=True)
        decoded, components = self.facts.simplify(decoded), tuple(self.planes.components)
        nodes = walk(decoded, enter=lambda node: node.kind is not Kind.LOAD or bool(loads(*node.args)))
        is_direct = len(components) == 1 and all(map(_is_free, nodes))
        return replace(operand, stored=Prepacked(components, decoded, is_direct, growth))

    def _growth(self) -> float:
        """Return the bits that are stored, over those of the codes that they are made from."""
        stored = sum(_count(own.layout) * own.bits for own in self.planes.components)
        return stored / max(self._source_bits(self.operand.value), 1)

    def _source_bits(self, value: Expr) -> float:
        """Count the bits of the codes. However a row is indexed, it has no more than its elements."""
        layout, total = self.operand.layout, 0.0
        share = _count(layout) / self._at_large_sizes(layout.capacities)
        for node in (node for node in loads(value) if self.column in node.free):
            if not any(self.column in part.free for part in loads(*node.args)):
                pairs = zip(node.args, node.tensor.shape, strict=True)
                row = [size for at, size in pairs if not at.free.isdisjoint(layout.indices)]
                total += min(self._size(node), share * self._at_large_sizes(row) * node.type.bits)
        return total

    def _at_large_sizes(self, sizes: Sequence[Expr]) -> float:
        large = {node: const(_LARGE_SIZE) for node in walk(*sizes) if node.kind is Kind.DIM}
        return math.prod(max(self.facts.range(traverse.replace(size, large)).hi, 1.0) for size in sizes)

    def _as_words(self) -> Expr | None:
        """Store a factor of a dot instruction, so that masks or a byte shuffle unpack a word at a time."""
        value, layout = self.operand.value, self.operand.layout
        if not self.is_known(value):
            return None
        lo, hi = interval(value, self.facts)
        is_byte, in_bytes = layout.bits == 8 or (lo >= 0 and hi < 256), replace(layout, bits=8)
        if is_byte and (book := find_code_book(value, in_bytes, self.column, self.facts)):
            word = store_code_book(self.planes, book, in_bytes, self.machine)
            at, halves = layout.word_indices[-1], layout.bits // 8
            word, start = substitute(word, {in_bytes.word_indices[-1]: at // halves}), cast(I32, at % 2 * 16)
            return word if halves == 1 else intrinsic("spread_bytes", I32, moved(word, start, 0))
        if layout.bits == 8 and self._is_dense_ternary(value, layout):
            return store_ternary(self.planes, value, layout)
        bits = hi.bit_length() if lo >= 0 else layout.bits
        fewest = min(bits - 1, _LOOKUP_BITS)  # a table pays only if it saves a bit
        if fewest and is_byte:
            for node in walk(value):
                if self._bits(node) <= fewest and (table := self._table(value, node)) is not None:
                    codes = self.planes.store(self._code(node), layout, self._bits(node), layout.word())
                    found = lookup_bytes(table, codes)
                    # The upper byte of a wider field looks up entry 0.
                    return found if layout.bits == 8 or not table[0] else found & repeated(0xFF, layout.bits)
        return self.planes.store(value, layout, bits, layout.word())

    def _is_dense_ternary(self, value: Expr, layout: KLayout) -> bool:
        is_whole = layout.indices == self.operand.layout.indices and is_ternary(value, layout, self.facts)
        return is_whole and self._source_bits(value) < _DENSE_TERNARY * _count(layout)

    def _table(self, value: Expr, node: Expr) -> bytes | None:
        """Return `value` for each code of `node`, if that is small and decides it."""
        if self.column not in node.free:
            return None
        lo, hi = interval(node, self.facts) if isinstance(node.type, IntType) else (1, 1 << self._bits(node))
        decoded = (self._from_code(node, const(number, I32)) for number in range(hi - lo + 1))
        entries = [self.facts.simplify(traverse.replace(value, {node: each})) for each in decoded]
        if any(entry.kind is not Kind.CONST for entry in entries):
            return None
        return bytes(entry.value & 0xFF for entry in entries)

    def _as_values(self) -> Expr | None:
        """Store the cheapest values from which the operand follows, and return it in terms of those."""
        size, nodes = self._cheapest(self.operand.value)
        if size == math.inf:
            return None
        return traverse.replace(self.operand.value, {node: self._store_value(node) for node in nodes})

    @recursive
    def _cheapest(self, node: Expr) -> tuple[float, tuple[Expr, ...]]:
        """Return the bits for each column that recover `node`, and the values to store."""
        if self.column not in node.free:
            return 0, ()
        if node not in self._best:
            size, nodes = (self._size(node) if self.is_known(node) else math.inf), (node,)
            if self._is_table(node) or node.kind not in (Kind.LOAD, Kind.REDUCE, Kind.INDEX):
                parts = [self._cheapest(arg) for arg in node.args]
                below = tuple(dict.fromkeys(component for _, components in parts for component in components))
                if all(part < math.inf for part, _ in parts) and sum(map(self._size, below)) < size:
                    size, nodes = sum(map(self._size, below)), below  # type: ignore[assignment]
            self._best[node] = size, nodes
        return self._best[node]

    def _is_table(self, node: Expr) -> bool:
        """Return whether `node` reads a constant table, or a bound one that fits in two registers."""
        if node.kind is not Kind.LOAD or node.tensor.data:
            return node.kind is Kind.LOAD
        (length, *others), fits = node.tensor.shape, 2 * self.machine.lanes
        if others or length.kind is not Kind.CONST or node.attr.guarded or not loads(*node.args):
            return False
        lo, hi = interval(node.args[0], self.facts)
        return 0 <= lo <= hi < length.value <= fits and self.is_known(node)

    def _size(self, node: Expr) -> float:
        layout, step = self._coarsest(node)
        bits = self._bits(node)
        return math.inf if bits > 32 else sum(plane_widths(bits)) * _count(layout) / step

    def _coarsest(self, node: Expr) -> tuple[KLayout, int]:
        """Return the indices that `node` uses, and for how many steps of the innermost it stays the same."""
        layout = self.operand.layout.used_by(node)
        sizes = (part.args[1] for part in walk(node) if part.kind is Kind.FLOORDIV)
        divisors = {size.value for size in sizes if size.kind is Kind.CONST and size.value > 1}
        for step in sorted(divisors, reverse=True) if layout.indices else ():
            if self._is_steady(node, layout.indices[-1], step):
                return layout, step
        return layout, 1

    def _is_steady(self, node: Expr, over: Expr, step: int) -> bool:
        # With the same indices each time, the parts of `node` have been simplified already.
        if (over, step) not in self._splits:
            self._splits[over, step] = index("block", 0, cdiv(over.hi, step)), index("within", 0, step)
        block, within = self._splits[over, step]
        return within not in self.facts.simplify(substitute(node, {over: block * step + within})).free

    def _store_value(self, node: Expr) -> Expr:
        layout, step = self._coarsest(node)
        value, bits, position = self._code(node), self._bits(node), layout.word()
        if step == 1 and isinstance(node.type, IntType) and self._is_dense_ternary(value, layout):
            return self._from_code(node, store_ternary(self.planes, value, layout))
        if step > 1:
            *outer, last = layout.indices
            block = index(f"{last.name}_block", 0, cdiv(last.hi, step))
            layout = KLayout((*outer, block), (*layout.capacities[:-1], cdiv(layout.capacities[-1], step)))
            value, position = substitute(value, {last: block * step}), layout.word((*outer, last // step))
        depth = max(len(operand.layout.indices) for operand in self.tiled.column_operands)
        if layout.indices != self.operand.layout.indices or len(layout.indices) < depth:
            # These are too few to be worth unpacking, unless a book has made the weights' codes as few.
            has_book = any(long_lookups(own.value, self.column) for own in self.tiled.column_operands)
            bits = next_power(bits) if has_book else max(bits, 8)
        elif bits > _LOOKUP_BITS and decodes_words(node.type, self.machine):
            return self._from_code(node, self.planes.store(value, layout, bits, position, is_word=bits == 8))
        return self._from_code(node, self.planes.store(value, layout, bits, position))

    def _bits(self, node: Expr) -> int:
        if not isinstance(node.type, IntType):
            return node.type.bits
        lo, hi = interval(node, self.facts)
        return (hi - lo).bit_length() if self.facts.range(node).fits(I32) else 64

    def _lowest(self, node: Expr) -> int:
        return interval(node, self.facts)[0] if self._bits(node) <= 16 else 0

    def _code(self, node: Expr) -> Expr:
        """Return `node` as a number from 0, or as it is if it fills a word."""
        return convert(I32, node) - self._lowest(node) if isinstance(node.type, IntType) else code(node)

    def _from_code(self, node: Expr, stored: Expr) -> Expr:
        if not isinstance(node.type, IntType):
            return from_code(node.type, stored)
        value = stored + self._lowest(node)
        return unequal(value, 0) if node.type == BOOL else convert(node.type, value)
