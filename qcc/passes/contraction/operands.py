"""Separate a contraction into what depends on rows, what on columns, and the kernel that joins them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from qcc.ir.expr import (
    Expr,
    Fold,
    Kind,
    cast,
    cdiv,
    code,
    const,
    convert,
    from_code,
    index,
    load,
    maximum,
    reduce,
    unequal,
)
from qcc.ir.facts import Facts
from qcc.ir.machine import Machine
from qcc.ir.narrow import narrow
from qcc.ir.tensor import Stage, Tensor
from qcc.ir.traverse import substitute, walk
from qcc.ir.types import BOOL, I32, I64, Type, integer
from qcc.passes.access import fresh_axes
from qcc.passes.contraction.instructions import choose_instruction, interval, peel
from qcc.passes.contraction.plan import ColumnOperand, DotChoice, Nest, Product, Roles, RowOperand
from qcc.passes.contraction.recognise import NotTiled, is_joint, is_product

_LINE_WORDS = 16
_LARGEST_BLOCK = 1 << 16


class _Forms(NamedTuple):
    """One value, as the interpreter reads it and as the kernel computes it."""

    plain: Expr
    kernel: Expr


class _Dot(NamedTuple):
    """An integer product: `(instruction + corrections) * scale + shift`."""

    instruction: _Forms
    corrections: list[Expr]
    scale: Expr | None
    shift: Expr | None


@dataclass
class Separator:
    """Collects the operands of one stage; its sibling reductions share those that are equal."""

    stage: Stage
    roles: Roles
    facts: Facts
    machine: Machine | None  # None leaves dot instructions out
    row: Expr
    panel: Expr
    panel_column: Expr
    row_stages: list[Stage] = field(default_factory=list)
    products: dict[Expr, Product] = field(default_factory=dict)  # by plain form
    _indices: dict[tuple[Nest, Expr], Expr] = field(default_factory=dict)
    _nests: dict[Nest, Nest] = field(default_factory=dict)
    _rows: dict[tuple[Expr, Nest], tuple[RowOperand, _Forms]] = field(default_factory=dict)
    _columns: dict[tuple[Expr, Nest], ColumnOperand] = field(default_factory=dict)
    _choices: dict[Expr, DotChoice] = field(default_factory=dict)
    _visited: dict[tuple[Expr, Nest], _Forms] = field(default_factory=dict)

    def separate(self, root: Expr) -> Expr:
        """What replaces `root` in the stage: a product, and any terms that its instruction needs."""
        return self._reduction(root, Nest()).plain

    def _visit(self, node: Expr, nest: Nest) -> _Forms:
        if (node, nest) not in self._visited:
            self._visited[node, nest] = self._classify(node, nest)
        return self._visited[node, nest]

    def _classify(self, node: Expr, nest: Nest) -> _Forms:
        if is_joint(node, self.roles):
            if node.kind is Kind.REDUCE:
                return self._reduction(node, nest)
            if node.type == I32 and node.kind in (Kind.ADD, Kind.SUB) and (forms := self._sum(node, nest)):
                return forms
            operands = [self._visit(arg, nest) for arg in node.args]
            plain, kernel = (node.with_args(tuple(form)) for form in zip(*operands, strict=True))
            # A panel's spare columns may give any subscripts.
            return _Forms(
                plain, load(node.tensor, *kernel.args, guarded=True) if node.kind is Kind.LOAD else kernel
            )
        has_column = self.roles.column in node.free
        has_reduction = any(part.kind is Kind.REDUCE for part in walk(node))
        if not has_column and not has_reduction and node.free.isdisjoint(self.roles.rows):
            return _Forms(node, node)
        if not has_column and not node.free.isdisjoint(self.roles.keys):
            raise NotTiled("a value depends both on a row and on the columns that it chooses")
        word = self._as_word(node)
        if has_column:
            forms = self._column_operand(word, nest.used_by(node, at_least=1))
        else:
            forms = self._row_operand(word, nest.used_by(node), word.type)
        return _Forms(*(_from_word(node.type, form) for form in forms))

    def _as_word(self, node: Expr) -> Expr:
        if node.type == I64:
            lo, hi = interval(node, self.facts)
            if lo < I32.min or hi > I32.max:
                raise NotTiled("a factor needs 64 bits")
        return cast(I32, node) if node.type in (I64, BOOL) else code(node)

    def _reduction(self, node: Expr, outer: Nest) -> _Forms:
        node, nest = self._from_zero(node, outer)
        if dot := self._integer_dot(node, nest):
            return self._finished(dot, outer)
        over, *operands = node.args
        plain, kernel = zip(*(self._visit(operand, nest) for operand in operands), strict=True)
        forms = _Forms(node.with_args((over, *plain)), node.with_args((over, *kernel)))
        if not outer.indices:
            self._add_product(forms)
        return forms

    def _from_zero(self, node: Expr, outer: Nest) -> tuple[Expr, Nest]:
        if node.attr in ("argmax", "argmin") or node.type == I64:
            raise NotTiled("a reduction needs 64 bits")
        nest = self._inside(outer, node.args[0])
        start = {node.args[0]: node.args[0].lo + nest.indices[-1]}
        operands = [self.facts.simplify(substitute(operand, start)) for operand in node.args[1:]]
        return node.with_args((nest.indices[-1], *operands)), nest

    def _inside(self, outer: Nest, over: Expr) -> Nest:
        """`outer` with one more index, as long as `over` but from 0."""
        extent = self.facts.simplify(maximum(over.hi - over.lo, 0))
        if not extent.free.issubset(outer.indices):
            raise NotTiled("the length of a reduction changes along an axis")
        own = self._indices.setdefault((outer, extent), index(over.name, 0, extent))
        return outer.inside(own, self._capacity(extent))

    def _capacity(self, extent: Expr) -> Expr:
        if not extent.free:
            return extent
        longest = interval(extent, self.facts)[1]
        if longest <= _LARGEST_BLOCK:
            return const(max(longest, 1))
        for bound in walk(extent):
            if bound.type == I64 and not bound.free and self.facts.proves(extent <= maximum(bound, 0)):
                return maximum(bound, 0)
        raise NotTiled("its blocks have no common size")

    def _integer_dot(self, node: Expr, nest: Nest) -> _Dot | None:
        """Moved into an instruction's range: dot(a, b) = dot(a + p, b + q) - q Σ(a + p) - p Σb."""
        if node.type != I32 or not is_product(node, self.roles):
            return None
        over, a, b = node.args
        if self.roles.column in a.free:
            a, b = b, a
        if self.machine is None or not a.free.isdisjoint(self.roles.keys):
            return None
        narrowed = narrow(b, self.facts)
        b, scale, shift = peel(b if narrowed is None else narrowed, over)
        choice = choose_instruction(interval(a, self.facts), interval(b, self.facts), self.machine)
        if choice is None or self.roles.column not in b.free:
            return None
        instruction, simplify = choice.instruction, self.facts.simplify
        packed = self._nests.setdefault(nest.packed(instruction.bits), nest.packed(instruction.bits))
        is_signed = (instruction.a if choice.row_first else instruction.b)[0] < 0
        rows = self._row_operand(
            simplify(a + choice.row_offset), packed, integer(instruction.bits, is_signed)
        )
        columns = self._column_operand(simplify(b + choice.column_offset), packed)

        moved = convert(I32, rows.plain)
        words = (rows.kernel, columns.kernel) if choice.row_first else (columns.kernel, rows.kernel)
        fold = Fold(instruction.name, instruction.widen, choice.chain)
        kernel = Expr(Kind.FOLD, I32, (packed.word_indices[-1], const(0, I32), *words), fold)
        self._choices[kernel] = choice
        terms = [reduce("sum", over, moved) * -choice.column_offset] if choice.column_offset else []
        terms += [reduce("sum", over, b) * -choice.row_offset] if choice.row_offset else []
        if shift is not None:
            shift = shift * reduce("sum", over, simplify(moved - choice.row_offset))
        if scale is None and shift is not None:
            terms, shift = [*terms, shift], None
        return _Dot(_Forms(reduce("dot", over, moved, columns.plain), kernel), terms, scale, shift)

    def _finished(self, dot: _Dot, outer: Nest) -> _Forms:
        """An outermost product is stored as the instruction gives it, and corrected in the epilogue."""
        if outer.indices:
            forms = self._chained([dot.instruction], dot.corrections, outer)
        else:
            self._add_product(forms := dot.instruction)
            for term in dot.corrections:
                forms = self._combined(forms, Kind.ADD, term, outer)
        if dot.scale is not None:
            forms = self._combined(forms, Kind.MUL, dot.scale, outer)
        return forms if dot.shift is None else self._combined(forms, Kind.ADD, dot.shift, outer)

    def _sum(self, node: Expr, outer: Nest) -> _Forms | None:
        """Integer terms, if some are products."""
        products, others = [], []
        for term in _terms(node, self.roles):
            dot = self._integer_dot(*self._from_zero(term, outer)) if is_product(term, self.roles) else None
            if dot and dot.scale is None:
                products.append(dot.instruction)
                others += dot.corrections
            else:
                others.append(term)
        return self._chained(products, others, outer) if products else None

    def _chained(self, products: list[_Forms], terms: list[Expr], outer: Nest) -> _Forms:
        """Each product starts from the sum so far, which saves an addition. Terms of one side are one operand."""
        sides: dict[object, Expr] = {}
        for term in terms:
            side = term if is_joint(term, self.roles) else self.roles.column in term.free
            sides[side] = sides[side] + term if side in sides else term
        terms = list(sides.values())
        total = self._visit(terms.pop(), outer) if terms else None
        for product in products:
            if total is not None:
                over, _, *words = product.kernel.args
                started = product.kernel.with_args((over, total.kernel, *words))
                self._choices[started] = self._choices[product.kernel]
                product = _Forms(product.plain + total.plain, started)
            total = product
        assert total is not None
        for term in terms:
            total = self._combined(total, Kind.ADD, term, outer)
        return total

    def _combined(self, forms: _Forms, kind: Kind, term: Expr, outer: Nest) -> _Forms:
        other = self._visit(term, outer) if outer.indices else _Forms(term, term)
        return _Forms(*(Expr(kind, I32, pair) for pair in zip(forms, other, strict=True)))

    def _row_operand(self, value: Expr, nest: Nest, type_: Type) -> _Forms:
        if (value, nest) not in self._rows:
            batch = tuple(axis for axis in self.roles.batch if axis in value.free)
            axes = (*batch, *self.roles.rows)
            # An odd number of cache lines, so that the rows of a tile do not share cache sets.
            words = self.facts.simplify((cdiv(nest.words(), _LINE_WORDS) // 2 * 2 + 1) * _LINE_WORDS)
            name = f"{self.stage.target.name}_rows{len(self._rows) or ''}"
            stored = Tensor(name, type_, (*(axis.hi for axis in axes), words * nest.group))
            word_type = type_ if nest.group == 1 else I32
            flat = Tensor(name, word_type, (*(axis.hi for axis in batch), self.row.hi, words))
            self._store(stored, (*axes, *nest.indices), (*axes, nest.field), convert(type_, value))
            if nest.group > 1:
                self._pad(stored, axes, nest)
            forms = _Forms(load(stored, *axes, nest.field), load(flat, *batch, self.row, nest.word()))
            self._rows[value, nest] = RowOperand(stored, flat, nest), forms
        return self._rows[value, nest][1]

    def _pad(self, stored: Tensor, axes: tuple[Expr, ...], nest: Nest) -> None:
        """Zeros fill a last word, so that what the columns hold there does not count."""
        last = nest.indices[-1]
        spare = index("spare", 0, self.facts.simplify(-last.hi % nest.group))
        if not self.facts.proves(spare.hi <= 0):
            position = substitute(nest.field, {last: last.hi + spare})
            zero = cast(stored.type, const(0, I32))
            self._store(stored, (*axes, *nest.indices[:-1], spare), (*axes, position), zero, is_scatter=True)

    def _store(
        self,
        target: Tensor,
        axes: tuple[Expr, ...],
        at: tuple[Expr, ...],
        value: Expr,
        is_scatter: bool = False,
    ) -> None:
        fresh = fresh_axes(axes)
        stage = Stage(target, axes, at, value, self.stage.origin, is_scatter)
        self.row_stages.append(stage.map(lambda part: self.facts.simplify(substitute(part, fresh))))

    def _column_operand(self, value: Expr, nest: Nest) -> _Forms:
        if (value, nest) not in self._columns:
            name = f"{self.stage.target.name}_columns{len(self._columns) or ''}"
            panels = Tensor(name, value.type, (self.panel.hi, nest.words(), self.panel_column.hi))
            read = load(panels, self.panel, nest.word(), self.panel_column)
            self._columns[value, nest] = ColumnOperand(value, nest, read)
        return _Forms(value, self._columns[value, nest].read)

    def _add_product(self, forms: _Forms) -> None:
        nodes = list(walk(forms.kernel))
        name = f"{self.stage.target.name}_sums{len(self.products) or ''}"
        product = Product(
            forms.kernel,
            Tensor(name, forms.kernel.type, (self.panel.hi, self.row.hi, self.panel_column.hi)),
            tuple(operand for operand, read in self._rows.values() if read.kernel in nodes),
            tuple(operand for operand in self._columns.values() if operand.read in nodes),
            tuple(self._choices[node] for node in nodes if node in self._choices),
        )
        self.products.setdefault(forms.plain, product)


def _from_word(type_: Type, word: Expr) -> Expr:
    if type_ == BOOL:
        return unequal(word, 0)
    return cast(I64, word) if type_ == I64 else from_code(type_, word)


def _terms(node: Expr, roles: Roles) -> list[Expr]:
    if node.kind not in (Kind.ADD, Kind.SUB) or not is_joint(node, roles):
        return [node]
    left, right = node.args
    return _terms(left, roles) + (_terms(right, roles) if node.kind is Kind.ADD else [-right])
