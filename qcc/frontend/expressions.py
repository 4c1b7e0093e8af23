"""Syntax to typed expressions. A fn is inlined where it is called."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.frontend import arithmetic, functions, syntax
from qcc.frontend.arguments import match_arguments, refuse_missing
from qcc.frontend.arithmetic import need_integer, promote, widen_to
from qcc.frontend.conversions import folded, typed_constant
from qcc.frontend.flattening import nested_dot
from qcc.frontend.modules import Declared
from qcc.frontend.ranges import Indices, trip_count
from qcc.frontend.scope import Scope
from qcc.frontend.source import called_from, count, suggestion
from qcc.frontend.values import Builtin, Value, Variable, describe, is_op
from qcc.frontend.well_formed import refuse_reserved
from qcc.ir.errors import CompileError
from qcc.ir.expr import ZERO, Expr, Kind, const, load, reduce
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Tensor
from qcc.ir.types import F32, I32, I64, FloatType, IntType, TableType, Type, widened


class Evaluator:
    """Works out the expressions of one statement, whose `indices` then give them their ranges."""

    def __init__(self, scope: Scope, indices: Indices | None = None) -> None:
        self.scope = scope
        self.indices = indices or Indices(scope.builder)
        self._budget = scope.builder.budget

    def value(self, node: syntax.Node) -> Value:
        """Evaluate an expression, or look up whatever a bare name stands for."""
        if not isinstance(node, syntax.Name):
            return self.expr(node)
        self._budget.spend(node.span)
        return self.scope.value(node)

    @recursive
    def expr(self, node: syntax.Node) -> Expr:
        if isinstance(node, syntax.Chain):
            return self._chain(node)
        self._budget.spend(node.span)
        if isinstance(node, syntax.Name):
            return _as_expr(node, self.scope.value(node))
        if isinstance(node, syntax.Number):
            return _number(node)
        if isinstance(node, syntax.Unary):
            if syntax.literal(node) == I64.min and isinstance(syntax.literal(node), int):
                return const(I64.min)
            return arithmetic.apply_unary(node.operator, self.expr(node.operand), node.operand.span)
        if isinstance(node, syntax.Attribute):
            return self._attribute(node)
        self._budget.descend(node.span)
        if isinstance(node, syntax.Subscript):
            result = self._load(node)
        elif isinstance(node, syntax.Call):
            result = self._call(node)
        elif isinstance(node, syntax.Reduction):
            result = self._reduction(node)
        elif isinstance(node, syntax.Ranged):
            raise node.span.error("a range cannot be given here", "give it on the left, or in a reduction")
        else:
            raise node.span.error("a list needs a shape", "write const name: type[size] = [...]")
        self._budget.ascend()
        return result

    def integer(self, node: syntax.Node, noun: str) -> Expr:
        return widen_to(I64, need_integer(self.expr(node), node.span, f"{noun} is an integer"))

    def whole_number(self, node: syntax.Node, noun: str) -> int:
        return int(folded(self.integer(node, noun), node.span).value)

    def bind_index(self, node: syntax.Name | syntax.Ranged, hint: str | None = None) -> Expr:
        """Put a new index in scope. Its range sees the names outside it."""
        name = syntax.name_of(node)
        refuse_reserved(name)
        if isinstance(node, syntax.Name):
            over = self.indices.add(name.text, name.span, "inferred", hint=hint)
        else:
            nouns = ("a block's number", "a block's size") if node.is_block else ("a bound", "a bound")
            operands = self.integer(node.first, nouns[0]), self.integer(node.second, nouns[1])
            if node.is_block and operands[1].kind is Kind.CONST and operands[1].value <= 0:
                raise node.second.span.error(
                    f"a block's size must be positive, not {operands[1]}", "write block(b, 32)"
                )
            over = self.indices.add(name.text, node.span, "block" if node.is_block else "given", operands)
        self.scope.names[name.text] = over
        return over

    def access(
        self, tensor: Tensor, subscripts: Sequence[Expr], node: syntax.Name | syntax.Subscript
    ) -> Expr:
        if len(subscripts) != tensor.rank:
            name = syntax.name_of(node).text
            has = f"has {count(tensor.rank, 'axis', 'axes')}" if tensor.rank else "is a scalar"
            hint = f"write {_example(name, tensor.rank)}" + "; a * axis counts as one" * tensor.starred
            raise node.span.error(f"{name} {has}, but is given {count(len(subscripts), 'subscript')}", hint)
        result = load(tensor, *subscripts)
        self.indices.places.setdefault(result, node.span)
        return result

    def _chain(self, node: syntax.Chain) -> Expr:
        self._budget.spend(node.span, len(node.operators))
        result, span = self.expr(node.operands[0]), node.operands[0].span
        for symbol, operand in zip(node.operators, node.operands[1:], strict=True):
            result = arithmetic.apply_binary(symbol, result, self.expr(operand), (span, operand.span))
            if symbol in arithmetic.SHIFTS:
                _check_shift_count(operand, result.type)
            span = span.to(operand.span)
        return result

    def _attribute(self, node: syntax.Attribute) -> Expr:
        type_, name = self.scope.type(node.owner), node.name.text
        assert isinstance(type_, IntType | FloatType | TableType)
        if name not in ("max", "min"):
            hint = suggestion(name, ("max", "min")) or f"there are {type_}.max and {type_}.min"
            raise node.name.span.error(f"a type has no attribute {name}", hint)
        return typed_constant(type_, type_.max if name == "max" else type_.min)

    def _load(self, node: syntax.Subscript) -> Expr:
        variable = self.scope.value(node.name)
        if not isinstance(variable, Variable):
            raise node.span.error(
                f"{node.name.text} is {describe(variable)}, so it takes no subscripts", "only a tensor does"
            )
        return self.access(variable.tensor, [self.integer(item, "a subscript") for item in node.items], node)

    def _reduction(self, node: syntax.Reduction) -> Expr:
        functions.check_reduction(node)
        ranks = [self.integer(option.value, "a rank") for option in node.options]
        names, indices = self.scope.names, []
        hidden: dict[str, Value | None] = {}
        for position, item in enumerate(node.indices):
            name = syntax.name_of(item)
            if any(syntax.name_of(other).text == name.text for other in node.indices[position + 1 :]):
                hint = "each axis has an index of its own"
                raise name.span.error(f"the index {name.text} is named twice", hint)
            if position:
                self._budget.descend(item.span)
            hidden[name.text] = names.get(name.text)
            indices.append(self.bind_index(item))
        operands = promote(*[self.expr(operand) for operand in node.operands])
        for _ in indices[1:]:
            self._budget.ascend()
        for text, value in hidden.items():
            del names[text]
            if value is not None:
                names[text] = value
        if node.name.text == "dot":
            return nested_dot(indices, *operands)
        result, ranks = operands[0], [rank for rank in ranks if rank is not ZERO]
        for over in reversed(indices):
            if node.name.text == "mean":
                result = reduce("sum", over, widen_to(F32, result)) / widen_to(F32, trip_count(over))
            else:
                result = reduce(node.name.text, over, result, *ranks)  # type: ignore[arg-type]
        return result

    def _call(self, node: syntax.Call) -> Expr:
        name = node.callee.text
        callee = self.scope.callee(node.callee)
        if is_op(callee) and name in functions.FUNCTION_NAMES:
            callee = Builtin(name)
        if is_op(callee):
            hint = f"call it on whole tensors, in a statement of its own: y = {name}(x)"
            raise node.span.error(f"{name} is an op, so it cannot be part of an expression", hint)
        if node.statics:
            raise node.statics[0].span.error(
                f"{name} is not an op, so it has no compile-time parameters",
                "pass types and functions as ordinary arguments",
            )
        if isinstance(callee, Declared):
            return self._inline(callee, node)
        if isinstance(callee, Builtin):
            return self._builtin(callee.name, node)
        assert isinstance(callee, Type)
        if not node.arguments or node.arguments[0].name:
            raise node.span.error("a cast takes one value", f"write {name}(v) or {name}(v, round = floor)")
        return functions.apply_cast(callee, self.expr(node.arguments[0].value), node.arguments[1:])

    def _builtin(self, name: str, node: syntax.Call) -> Expr:
        functions.check_arguments(name, node)
        if name != "bitcast":
            return functions.apply_function(name, [self.expr(child) for child in node.children], node)
        type_, operand = node.children
        if not isinstance(type_, syntax.Name):
            raise type_.span.error("bitcast takes a type first", "write bitcast(u32, v)")
        return functions.apply_bitcast(self.scope.type(type_), self.expr(operand), operand.span)

    def _inline(self, fn: Declared[syntax.Fn], node: syntax.Call) -> Expr:
        parameters = [param.text for param in fn.node.params]
        given = match_arguments(fn.name, parameters, node.arguments)
        refuse_missing(fn.name, parameters, given, node.span)
        names = {name: self.value(argument) for name, argument in given.items()}
        self._budget.enter(fn.node, node.span)
        try:
            result = Evaluator(self.scope.enter(fn.module, names), self.indices).expr(fn.node.body)
        except CompileError as error:
            raise called_from(error, node.span) from None
        self._budget.leave()
        return result


def _example(name: str, rank: int) -> str:
    return f"{name}[{', '.join('ijklmnop'[:rank])}]" if rank else name


def _as_expr(node: syntax.Name, value: Value) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, Variable) and not value.tensor.rank:
        return value.scalar
    example = _example(node.text, value.tensor.rank) if isinstance(value, Variable) else f"{node.text}(...)"
    raise node.span.error(
        f"{node.text} is {describe(value)}, but one value is wanted here", f"write {example}"
    )


def _number(node: syntax.Number) -> Expr:
    if isinstance(node.value, float):
        return const(node.value, F32)
    if node.value > I64.max:
        raise node.span.error("this integer does not fit in an i64", "for a float, write a point: 1.0e19")
    return const(node.value, I32 if node.value <= I32.max else I64)


def _check_shift_count(node: syntax.Node, type_: Type) -> None:
    number, bits = syntax.literal(node), widened(type_).bits
    if number is not None and not 0 <= number < bits:
        hint = "widen the left operand, as in i64(1)" if 0 <= number < 64 else "counts are modulo the width"
        raise node.span.error(f"an {type_} shifts by 0 to {bits - 1}, not by {node.span.text[:40]}", hint)
