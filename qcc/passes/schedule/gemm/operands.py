"""Lay out a contraction's operands: A in stages of its own, and B in panels."""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from qcc.ir import traverse
from qcc.ir.expr import ZERO, Expr, Kind, cast, cdiv, const, convert, index, load, maximum, minimum
from qcc.ir.facts import Facts
from qcc.ir.machine import CACHE_LINE_BITS
from qcc.ir.nest import alias
from qcc.ir.tensor import Role, Stage, Tensor
from qcc.ir.traverse import loads, substitute, walk
from qcc.ir.types import I32, I64, Type
from qcc.passes.access import fresh_axes, interval, overlaps, unflattened
from qcc.passes.schedule.gemm.recognize import NotTiled
from qcc.passes.schedule.gemm.record import ColumnOperand, KLayout, Product, Roles, RowOperand

_LINE_WORDS = CACHE_LINE_BITS // 32
_SPARE_WORDS = 2  # a matrix instruction reads a whole vector for two words
# A longer block takes only as much room as the data that fills it.
_LARGEST_FIXED_BLOCK = 256


class Forms(NamedTuple):
    """Holds one value twice: as the interpreter reads it, and as the microkernel computes it."""

    plain: Expr
    kernel: Expr


class Operands:
    """Collects the operands and products of one stage. Its reductions share those that are equal."""

    def __init__(
        self, stage: Stage, roles: Roles, facts: Facts, coordinates: tuple[Expr, Expr, Expr]
    ) -> None:
        self.stage, self.roles, self.facts, self.row_stages = stage, roles, facts, list[Stage]()
        self.row, self.panel, self.panel_column = self.coordinates = coordinates
        self.products: dict[Expr, Product] = {}  # by plain form
        self._indices: dict[tuple[KLayout, Expr], Expr] = {}
        self._layouts: dict[KLayout, KLayout] = {}
        self.rows: dict[tuple[Expr, KLayout], tuple[RowOperand, Forms]] = {}
        self._columns: dict[tuple[Expr, KLayout], ColumnOperand] = {}

    def inside(self, outer: KLayout, over: Expr) -> KLayout:
        """Return `outer` with one more index, which is as long as `over` but starts at 0."""
        extent = self.facts.simplify(maximum(over.hi - over.lo, 0))
        if not extent.free.issubset(outer.indices):
            raise NotTiled("the length of a reduction changes along an axis")
        own = self._indices.setdefault((outer, extent), index(over.name, 0, extent))
        return outer.inside(own, self._capacity(extent))

    def packed(self, layout: KLayout, bits: int) -> KLayout:
        """Return `layout` with fields of `bits`. Equal layouts are one object, so they share word indices."""
        return self._layouts.setdefault(own := replace(layout, bits=bits), own)

    def _capacity(self, extent: Expr) -> Expr:
        if not extent.free:
            return extent
        longest = interval(extent, self.facts)[1]
        if longest <= _LARGEST_FIXED_BLOCK:
            return const(max(longest, 1))
        sizes = [maximum(part, 0) for part in walk(extent) if part.type == I64 and not part.free]
        if bounds := [size for size in sizes if self.facts.proves(extent <= size)]:
            return self.facts.simplify(reduce(minimum, bounds))
        raise NotTiled("its blocks have no common size")

    def of_rows(self, value: Expr, layout: KLayout, type_: Type) -> Forms:
        """Return the load of `value` from a packed A, whose stage is added on first use."""
        if (value, layout) not in self.rows and (source := self._window(value, layout)) is not None:
            self.rows[value, layout] = self._of_window(value, source, layout, type_)
        if (value, layout) not in self.rows:
            batch = tuple(axis for axis in self.roles.batch if axis in value.free)
            axes = (*batch, *self.roles.rows)
            # With an odd number of cache lines each, the MR rows do not share cache sets.
            lines = cdiv(layout.words() + _SPARE_WORDS, _LINE_WORDS) // 2 * 2 + 1
            words = self.facts.simplify(lines * _LINE_WORDS)
            name = self._name_for_rows()
            stored = Tensor(name, type_, (*(axis.hi for axis in axes), words * layout.group))
            word_type = type_ if layout.group == 1 else I32
            flat = Tensor(name, word_type, (*(axis.hi for axis in batch), self.row.hi, words))
            forms = Forms(load(stored, *axes, layout.field), load(flat, *batch, self.row, layout.word()))
            self.store(forms.plain, (*axes, *layout.indices), convert(type_, value))
            self.rows[value, layout] = RowOperand(stored, flat, layout), forms
            if layout.group > 1:
                # Zeros pad the last word, so that whatever B holds there adds nothing.
                self.extend_rows(forms, layout, layout.spare_fields, cast(type_, const(0, I32)))
        return self.rows[value, layout][1]

    def _window(self, value: Expr, layout: KLayout) -> Expr | None:
        """Return the load that `value` is made from, if it is read in place, as a convolution's input is."""
        source, *others = [node for node in loads(value) if node.free] or [value]
        if source.kind is not Kind.LOAD or others or source.attr.guarded or source.tensor.rows:
            return None
        is_stored = value is source and source.tensor.role is Role.INTERMEDIATE and layout.group == 1
        is_matrix = len(self.roles.rows) == 1 and source.args[-2:] == (*self.roles.rows, *layout.indices)
        if is_stored and is_matrix:
            return source  # a copy would have the same rows
        rest = walk(value, enter=lambda node: node is not source and node.kind is not Kind.INDEX)
        is_window = self.roles.rows and layout.indices and any(map(overlaps, source.args))
        if not is_window or any(node.kind is Kind.INDEX for node in rest):
            return None
        *outer, last = source.args
        fills_words = last is layout.indices[-1] and last.hi is self.facts.simplify(source.tensor.shape[-1])
        is_apart = fills_words and not any(last in at.free for at in outer)
        return source if layout.group == 1 or is_apart else None

    def _of_window(self, value: Expr, source: Expr, layout: KLayout, type_: Type) -> tuple[RowOperand, Forms]:
        """Convert each element of `source` once, if need be, and have the microkernel find its own rows."""
        stored, group = source.tensor, layout.group
        if value is not source or source.type != type_:
            *outer, last = axes = [index(f"i{n}", 0, size) for n, size in enumerate(stored.shape)]
            length = (cdiv(last.hi, group) + _SPARE_WORDS) * group if group > 1 else last.hi
            stored = Tensor(self._name_for_rows(), type_, (*stored.shape[:-1], self.facts.simplify(length)))
            converted = traverse.replace(value, {source: load(source.tensor, *axes)})
            self.store(load(stored, *axes), (*axes,), convert(type_, converted))
            spare = index("spare", 0, self.facts.simplify(-last.hi % group))
            if spare.hi is not ZERO:
                zero = cast(type_, const(0, I32))
                self.store(load(stored, *outer, last.hi + spare), (*outer, spare), zero, is_scatter=True)
        place = unflattened(self.roles.rows, self.row)
        words, plain = alias(stored, I32) if group > 1 else stored, load(stored, *source.args)
        place |= {layout.indices[-1]: layout.word_indices[-1] * group} if group > 1 else {}
        kernel = substitute(load(words, *source.args), place)
        return RowOperand(stored, words, layout, is_window=True), Forms(plain, kernel)

    def _name_for_rows(self) -> str:
        return f"{self.stage.target.name}_rows{len(self.rows) or ''}"

    def extend_rows(self, rows: Forms, layout: KLayout, count: Expr, value: Expr) -> None:
        """Pad A with `value` for `count` more steps of the innermost index."""
        *outer, last = layout.indices
        spare = index("spare", 0, self.facts.simplify(count))
        if not self.facts.proves(spare.hi <= 0):
            element, value = (substitute(part, {last: last.hi + spare}) for part in (rows.plain, value))
            self.store(element, (*element.args[:-1], *outer, spare), value, is_scatter=True)

    def store(self, element: Expr, axes: tuple[Expr, ...], value: Expr, is_scatter: bool = False) -> None:
        """Add the stage that stores `value` where the load `element` reads."""
        stage = Stage(element.tensor, axes, element.args, value, self.stage.origin, is_scatter)
        fresh = fresh_axes(axes)
        self.row_stages.append(stage.map(lambda part: self.facts.simplify(substitute(part, fresh))))

    def of_columns(self, value: Expr, layout: KLayout) -> Forms:
        """Return `value`, and the load of its word from a panel of B."""
        if (value, layout) not in self._columns:
            name = f"{self.stage.target.name}_columns{len(self._columns) or ''}"
            panels = Tensor(name, value.type, (self.panel.hi, layout.words(), self.panel_column.hi))
            read = load(panels, self.panel, layout.word(), self.panel_column)
            self._columns[value, layout] = ColumnOperand(value, layout, read)
        return Forms(value, self._columns[value, layout].read)

    def add_product(self, forms: Forms) -> None:
        reads, name = loads(forms.kernel), f"{self.stage.target.name}_sums{len(self.products) or ''}"
        sums = Tensor(name, forms.kernel.type, (self.panel.hi, self.row.hi, self.panel_column.hi))
        rows = tuple(own for own, _ in self.rows.values() if any(n.tensor is own.words for n in reads))
        columns = tuple(operand for operand in self._columns.values() if operand.read in reads)
        self.products.setdefault(forms.plain, Product(forms.kernel, sums, rows, columns))
