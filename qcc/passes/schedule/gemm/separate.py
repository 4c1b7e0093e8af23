"""Separate a contraction into A, which depends on M, B, which depends on N, and the microkernel's work."""

from functools import partial

from qcc.ir.analysis.existence import guarded
from qcc.ir.expr import Expr, Fold, Kind, cast, code, const, fold, from_code, reduce, unequal
from qcc.ir.recursion import recursive
from qcc.ir.traverse import substitute, walk
from qcc.ir.types import BOOL, I16, I32, I64, Type
from qcc.passes.schedule.context import Context
from qcc.passes.schedule.gemm.dots import Dot, find_dot
from qcc.passes.schedule.gemm.instructions import find_widening_dot
from qcc.passes.schedule.gemm.operands import Forms, Operands
from qcc.passes.schedule.gemm.recognize import NotTiled, is_joint, is_product
from qcc.passes.schedule.gemm.record import KLayout, Roles
from qcc.passes.schedule.gemm.scaled_halves import find_halves


class Separator:
    """Fills `operands` from a stage's reductions."""

    def __init__(self, context: Context, operands: Operands) -> None:
        self.context, self.operands = context, operands
        self.roles, self.facts = operands.roles, operands.facts
        self._visited: dict[tuple[Expr, KLayout], Forms] = {}

    def separate(self, root: Expr) -> Expr:
        """Return what replaces `root` in the stage: a product, and the corrections for its instruction."""
        return self._reduction(root, KLayout()).plain

    @recursive
    def _visit(self, node: Expr, layout: KLayout) -> Forms:
        if (node, layout) not in self._visited:
            visit = self._joint if is_joint(node, self.roles) else self._one_sided
            self._visited[node, layout] = visit(node, layout)
        return self._visited[node, layout]

    def _joint(self, node: Expr, layout: KLayout) -> Forms:
        if node.kind is Kind.REDUCE:
            return self._reduction(node, layout)
        if node.type == I32 and node.kind in (Kind.ADD, Kind.SUB) and (forms := self._sum(node, layout)):
            return forms
        operands = [self._visit(arg, layout) for arg in node.args]
        plain, kernel = (node.with_args(tuple(form)) for form in zip(*operands, strict=True))
        # A panel's spare columns may give any subscripts.
        return Forms(plain, guarded(kernel))

    def _one_sided(self, node: Expr, layout: KLayout) -> Forms:
        """Make `node`, which needs only one of M and N, an operand A or B."""
        has_column = self.roles.column in node.free
        has_reduction = any(part.kind is Kind.REDUCE for part in walk(node))
        if not has_column and not has_reduction and node.free.isdisjoint(self.roles.rows):
            return Forms(node, node)
        if not has_column and not node.free.isdisjoint(self.roles.keys):
            raise NotTiled("a value depends both on a row and on the columns that it chooses")
        if node.type == I64 and not self.facts.range(node).fits(I32):
            raise NotTiled("a factor needs 64 bits")
        word = cast(I32, node) if node.type in (I64, BOOL) else code(node)
        if has_column:
            forms = self.operands.of_columns(word, layout.used_by(node, at_least=1))
        else:
            forms = self.operands.of_rows(word, layout.used_by(node), word.type)
        return Forms(*(_from_word(node.type, form) for form in forms))

    def _reduction(self, node: Expr, outer: KLayout) -> Forms:
        node, layout = self._from_zero(node, outer)
        if dot := self._dot(node, layout, through_sums=not outer.indices):
            return self._corrected(dot, outer)
        if not (forms := self._scaled_halves(node, layout)):
            over, *operands = node.args
            plain, kernel = zip(*(self._visit(operand, layout) for operand in operands), strict=True)
            forms = Forms(node.with_args((over, *plain)), node.with_args((over, *kernel)))
        if not outer.indices:
            self.operands.add_product(forms)
        return forms

    def _scaled_halves(self, node: Expr, layout: KLayout) -> Forms | None:
        """Return a dot of integer scales and short dots as a dot instruction on the latter's 16-bit sums."""
        dot = find_widening_dot(machine := self.context.machine)
        if not dot or (node.attr, node.type) != ("dot", I32) or not self.context.allows("instructions"):
            return None
        over, (scale, inner) = node.args[0], sorted(node.args[1:], key=lambda n: is_product(n, self.roles))
        is_small = self.facts.range(scale).magnitude <= I16.max
        if not is_small or is_joint(scale, self.roles) or not is_product(inner, self.roles):
            return None
        if not (halves := find_halves(*self._from_zero(inner, layout), self.operands, dot)):
            return None
        scale *= halves.sign
        twice = self._visit(self.facts.simplify(scale & 0xFFFF | scale << 16), layout)
        step = Fold(next(own.name for own in machine.dots if own.bits == 16))
        kernel = fold(over, const(0, I32), halves.sums.kernel, twice.kernel, step=step)
        return Forms(reduce("dot", over, twice.plain >> 16, halves.sums.plain), kernel)

    def _from_zero(self, node: Expr, outer: KLayout) -> tuple[Expr, KLayout]:
        if node.attr in ("argmax", "argmin") or node.type == I64:
            raise NotTiled("a reduction needs 64 bits")
        layout = self.operands.inside(outer, node.args[0])
        start = {node.args[0]: node.args[0].lo + layout.indices[-1]}
        operands = [self.facts.simplify(substitute(operand, start)) for operand in node.args[1:]]
        return node.with_args((layout.indices[-1], *operands)), layout

    def _dot(self, node: Expr, layout: KLayout, through_sums: bool) -> Dot | None:
        """Return the dot instruction of `node`. Integer sums around a dot make one product with it."""
        over, inner = node.args[:2]
        if not through_sums or (node.attr, node.type, inner.kind) != ("sum", I32, Kind.REDUCE):
            return find_dot(node, layout, self.operands, self.context)
        dot = self._dot(*self._from_zero(inner, layout), True) if is_joint(inner, self.roles) else None
        if not dot or dot.scale is not None:
            return None
        summed = partial(reduce, "sum", over)
        return Dot(Forms(*map(summed, dot.instruction)), tuple(map(summed, dot.corrections)))

    def _corrected(self, dot: Dot, outer: KLayout) -> Forms:
        """Apply a dot's corrections. For an outermost product they are left to the epilogue."""
        if outer.indices:
            forms = self._chained([dot.instruction], list(dot.corrections), outer)
        else:
            self.operands.add_product(forms := dot.instruction)
            for term in dot.corrections:
                forms = self._combined(forms, Kind.ADD, term, outer)
        if dot.scale is not None:
            forms = self._combined(forms, Kind.MUL, dot.scale, outer)
        return forms if dot.shift is None else self._combined(forms, Kind.ADD, dot.shift, outer)

    def _sum(self, node: Expr, outer: KLayout) -> Forms | None:
        """Return the integer sum `node` as a chain of dot instructions, or None if no term is one."""
        products: list[Forms] = []
        others: list[Expr] = []
        for term in _terms(node, self.roles):
            is_dot = is_product(term, self.roles)
            dot = find_dot(*self._from_zero(term, outer), self.operands, self.context) if is_dot else None
            if dot and dot.scale is None:
                products.append(dot.instruction)
                others += dot.corrections
            else:
                others.append(term)
        return self._chained(products, others, outer) if products else None

    def _chained(self, products: list[Forms], terms: list[Expr], outer: KLayout) -> Forms:
        """Accumulate each product onto the sum so far, which saves an addition. Merge each side's terms."""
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
                product = Forms(product.plain + total.plain, started)
            total = product
        assert total is not None
        for term in terms:
            total = self._combined(total, Kind.ADD, term, outer)
        return total

    def _combined(self, forms: Forms, kind: Kind, term: Expr, outer: KLayout) -> Forms:
        other = self._visit(term, outer) if outer.indices else Forms(term, term)
        return Forms(*(Expr(kind, I32, pair) for pair in zip(forms, other, strict=True)))


@recursive
def _terms(node: Expr, roles: Roles) -> list[Expr]:
    if node.kind not in (Kind.ADD, Kind.SUB) or not is_joint(node, roles):
        return [node]
    left, right = node.args
    return _terms(left, roles) + (_terms(right, roles) if node.kind is Kind.ADD else [-right])


def _from_word(type_: Type, word: Expr) -> Expr:
    if type_ == BOOL:
        return unequal(word, 0)
    return cast(I64, word) if type_ == I64 else from_code(type_, word)
