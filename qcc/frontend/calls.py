"""Inlining a call of an op. The callee reads its caller's tensors, and writes the call's targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from qcc.frontend import reshape, syntax
from qcc.frontend.arguments import match_arguments, refuse_missing
from qcc.frontend.assigning import fresh_name, writable
from qcc.frontend.builder import axes_over, is_known_at_call
from qcc.frontend.conversions import fit_argument, is_constant, is_lossless
from qcc.frontend.expressions import Evaluator
from qcc.frontend.functions import FUNCTION_NAMES
from qcc.frontend.limits import MAX_RANK, TOO_MANY_AXES
from qcc.frontend.modules import Declared
from qcc.frontend.ranges import shown
from qcc.frontend.scope import Scope
from qcc.frontend.signatures import (
    bind_statics,
    call_statics,
    default_of,
    dimension_in,
    dimension_names,
    scalars_first,
    shape_of,
)
from qcc.frontend.sizes import Equations, plainest
from qcc.frontend.source import Span, called_from, count
from qcc.frontend.values import Variable, describe, is_op
from qcc.frontend.well_formed import refuse_reserved
from qcc.ir.errors import CompileError
from qcc.ir.expr import ONE, ZERO, Expr, Kind, equal
from qcc.ir.tensor import Check, Tensor
from qcc.ir.types import Type

_NODES_OF_A_CALL = 4  # so that calls of empty ops reach the limit quickly too


def called_op(statement: syntax.Assignment, scope: Scope) -> Declared[syntax.Op] | None:
    call = statement.value
    if not isinstance(call, syntax.Call) or not all(isinstance(t, syntax.Name) for t in statement.targets):
        return None
    callee = None if statement.accumulates else scope.find_callee(call.callee)
    if not is_op(callee) or (callee.name in FUNCTION_NAMES and callee.node in scope.builder.budget.inlining):
        return None
    return callee


def _refuse_statics_as_arguments(op: Declared[syntax.Op], call: syntax.Call) -> None:
    statics = {static.name.text for static in op.node.statics}
    for argument in call.arguments:
        if argument.name and argument.name.text in statics:
            raise argument.span.error(
                f"{argument.name.text} is a compile-time parameter, so it goes in angle brackets",
                f"write {op.name}<{argument.span.text}>(...)",
            )


class Inliner:
    def __init__(self, op: Declared[syntax.Op], statement: syntax.Assignment, caller: Scope) -> None:
        assert isinstance(statement.value, syntax.Call)
        self._op = op
        self._statement = statement
        self._call = statement.value
        self._origin = statement.span.origin
        self._builder = caller.builder
        self._caller = caller
        self._callee = caller.enter(op.module)
        _refuse_statics_as_arguments(op, self._call)
        self._nodes = match_arguments(op.name, [p.name.text for p in op.node.params], self._call.arguments)
        self._leading: dict[str, tuple[Expr, ...]] = {}  # the axes that each `*T` stands for
        self._copies_back: list[tuple[Tensor, Variable]] = []

    def inline(self, run_body: Callable[[syntax.Op, Scope], None]) -> None:
        op, budget, span = self._op.node, self._builder.budget, self._call.span
        budget.spend(span, _NODES_OF_A_CALL + len(op.params) + len(op.results))
        budget.enter(op, span)
        budget.descend(span)
        refuse_missing(op.name.text, [p.name.text for p in op.params if not p.default], self._nodes, span)
        targets = self._targets()
        arguments = {p: self._argument(p) for p in op.params if p.name.text in self._nodes}
        statics = call_statics(op, self._call, self._caller, arguments, targets)
        with self._in_callee():
            bind_statics(self._op, statics, self._callee)
        self._bind_params(arguments)
        for result, name in zip(op.results, self._statement.targets, strict=True):
            self._bind_result(result, syntax.name_of(name), targets[result])
        with self._in_callee():
            run_body(op, self._callee)
        for source, variable in self._copies_back:
            self._builder.emit(reshape.copy_out(source, variable.tensor, self._origin, variable.is_defined))
        for variable in self._written(arguments):
            variable.is_defined, variable.known = True, None
        budget.ascend()
        budget.leave()

    @contextmanager
    def _in_callee(self) -> Iterator[None]:
        self._builder.calls.append(self._call.span)
        try:
            yield
        except CompileError as error:
            raise called_from(error, self._call.span) from None
        self._builder.calls.pop()

    def _written(self, arguments: dict[syntax.Parameter, Variable | Expr]) -> list[Variable]:
        values = [self._caller.names[syntax.name_of(target).text] for target in self._statement.targets]
        values += [value for param, value in arguments.items() if param.inout]
        return [value for value in values if isinstance(value, Variable)]

    def _targets(self) -> dict[syntax.Parameter, Variable | None]:
        statement, results = self._statement, self._op.node.results
        if statement.condition:
            raise statement.condition.span.error(
                "a call of an op cannot have a condition",
                "take its results under new names, and assign those with the condition",
            )
        if len(statement.targets) != len(results):
            listing = ", ".join(result.name.text for result in results)
            raise statement.span.error(
                f"{self._op.name} has {count(len(results), 'result')}, not {len(statement.targets)}",
                f"write {listing}{' = ' * bool(results)}{self._op.name}(...)",
            )
        names = [syntax.name_of(target) for target in statement.targets]
        seen = set()
        for name in names:
            refuse_reserved(name)
            if name.text in seen:
                raise name.span.error(f"{name.text} is a target twice", "give each result a name of its own")
            seen.add(name.text)
        return {result: writable(name, self._caller) for result, name in zip(results, names, strict=True)}

    def _argument(self, param: syntax.Parameter) -> Variable | Expr:
        name, node = param.name.text, self._nodes[param.name.text]
        evaluator = Evaluator(self._caller)
        if not param.annotation.shape and not param.inout:
            value = evaluator.expr(node)
            evaluator.indices.refuse_constant_misses(value)
            return evaluator.indices.resolve(value)[0]
        variable = evaluator.value(node) if isinstance(node, syntax.Name) else None
        if not isinstance(variable, Variable):
            found = "an expression" if variable is None else describe(variable)
            raise node.span.error(
                f"{name} takes a whole tensor, but this is {found}", "define one, and pass its name"
            )
        if param.inout and not variable.is_writable:
            raise node.span.error(
                f"{name} is inout, but {node.span.text} cannot be written", "pass an inout or a copy"
            )
        if variable.known is not None and not param.inout:
            return self._stored(name, variable.known, ())
        if variable.tensor.rows:
            raise node.span.error(
                f"{node.span.text} is ragged, so it cannot be passed to an op",
                "pad it to one length with where(...), or use a fn",
            )
        return variable

    def _bind_params(self, arguments: dict[syntax.Parameter, Variable | Expr]) -> None:
        updated: set[Tensor] = set()
        for param, value in arguments.items():
            if param.inout and isinstance(value, Variable):
                if value.tensor in updated:
                    raise self._nodes[param.name.text].span.error(
                        "one tensor cannot be two inout arguments", "pass a copy as one of them"
                    )
                updated.add(value.tensor)
        tensors = {p: self._seen_as(p, v, updated) for p, v in arguments.items() if isinstance(v, Variable)}
        self._bind_dimensions(tensors)
        for param in scalars_first(self._op.node):
            with self._in_callee():
                type_, shape = self._callee.type(param.annotation.type), shape_of(param, self._callee)
                given = arguments[param] if param in arguments else default_of(param, self._callee)
            name, span = param.name.text, self._nodes.get(param.name.text, self._call).span
            if isinstance(given, Expr):
                self._callee.names[name] = self._filled(name, fit_argument(type_, given, span, name), shape)
            else:
                self._check_tensor(name, type_, shape, tensors[param], span)
                self._callee.names[name] = Variable(tensors[param], is_writable=param.inout)

    def _seen_as(self, param: syntax.Parameter, variable: Variable, updated: set[Tensor]) -> Tensor:
        """Return the argument with `*T` as one axis. An input that the call also updates is copied."""
        name, annotation, tensor = param.name.text, param.annotation, variable.tensor
        span, rank = self._nodes[name].span, len(annotation.shape)
        leading = tensor.rank - rank + 1
        if leading != 1 and (leading < 0 or not annotation.starred):
            wanted = "at least " * annotation.starred + count(rank - annotation.starred, "axis", "axes")
            raise span.error(
                f"{name} has {wanted}, but {span.text} has {tensor.rank}",
                "define a tensor of that rank, and pass it",
            )
        if annotation.starred:
            first = self._leading.setdefault(annotation.shape[0].span.text, tensor.shape[:leading])
            self._need_shape(tensor.shape[:leading], first, span, f"{name}'s leading axes must be")
        if leading == 1 and (param.inout or tensor not in updated):
            return tensor
        shape = reshape.merged(tensor.shape, leading)
        view = self._builder.declare(self._builder.fresh_name(name), tensor.type, shape, self._origin)
        self._builder.emit(reshape.copy_in(tensor, view, self._origin))
        if param.inout:
            self._copies_back.append((view, variable))
        return view

    def _bind_dimensions(self, tensors: dict[syntax.Parameter, Tensor]) -> None:
        sizes: dict[str, Expr] = {}
        for param, tensor in tensors.items():
            for node, size in zip(param.annotation.shape, tensor.shape, strict=True):
                if isinstance(node, syntax.Name):
                    sizes.setdefault(node.text, size)
        for param, tensor in tensors.items():
            for node, size in zip(param.annotation.shape, tensor.shape, strict=True):
                if (name := dimension_in(node, self._op)) and name not in sizes:
                    sizes[name] = self._divided(name, node, size, self._nodes[param.name.text].span)
        for name in dimension_names(self._op):
            if name not in sizes:
                raise self._call.span.error(
                    f"nothing gives the dimension {name}", "pass a tensor that has it"
                )
            self._callee.names[name] = sizes[name]

    def _divided(self, name: str, multiple: syntax.Node, size: Expr, span: Span) -> Expr:
        """Solve `multiple == size` for the dimension `name`, and make the caller require a solution."""
        with self._in_callee():
            evaluator = Evaluator(self._callee.enter(self._op.module, {**self._callee.names, name: ONE}))
            factor = plainest(evaluator.integer(multiple, "a dimension"))
        if factor.kind is Kind.CONST and factor.value <= 0:
            raise span.error(f"{multiple.span.text} cannot give {name}", "its factor must be positive")
        divides = equal(size % factor, 0)
        if self._builder.are_equal(size % factor, ZERO):
            return Equations().polynomial(size // factor).to_expr()
        if is_known_at_call(divides) and not is_constant(divides):
            message = f"{self._op.name} requires {shown(size)} to be a multiple of {shown(factor)}"
            self._builder.requires.setdefault(divides, Check(divides, message, self._origin))
        return plainest(size // factor)

    def _filled(self, name: str, value: Expr, shape: Sequence[Expr]) -> Variable:
        """Return the variable for a scalar argument, or for a tensor that was left out."""
        if not shape and is_known_at_call(value):
            return Variable(Tensor(name, value.type, ()), known=value)
        return self._stored(name, value, shape)

    def _stored(self, name: str, value: Expr, shape: Sequence[Expr]) -> Variable:
        return Variable(
            self._builder.define(self._builder.fresh_name(name), axes_over(shape), value, self._origin)
        )

    def _check_tensor(
        self, name: str, type_: Type, shape: Sequence[Expr], tensor: Tensor, span: Span
    ) -> None:
        if tensor.type != type_:
            hint = f"define a tensor of {type_}(...), and pass that"
            raise span.error(f"{self._op.name}'s {name} is {type_}, but {span.text} is {tensor.type}", hint)
        self._need_shape(tensor.shape, shape, span, f"{self._op.name}'s {name} must have the shape")

    def _bind_result(self, result: syntax.Parameter, name: syntax.Name, target: Variable | None) -> None:
        with self._in_callee():
            type_, shape = self._callee.type(result.annotation.type), shape_of(result, self._callee)
        full = shape
        if result.annotation.starred:
            full = self._leading.get(result.annotation.shape[0].span.text, shape[:1]) + shape[1:]
        if len(full) > MAX_RANK:
            raise name.span.error(TOO_MANY_AXES, "merge two axes")
        if target is None:
            tensor = self._builder.declare(fresh_name(name.text, self._caller), type_, full, self._origin)
            target = self._caller.names[name.text] = Variable(tensor, is_writable=True, is_defined=False)
        else:
            self._check_target(name, target.tensor, type_, full)
        tensor = target.tensor
        if target.is_defined or tensor.type != type_ or len(full) != len(shape):
            tensor = self._builder.declare(
                self._builder.fresh_name(result.name.text), type_, shape, self._origin
            )
            self._copies_back.append((tensor, target))
        self._callee.names[result.name.text] = Variable(tensor, is_writable=True, is_defined=False)

    def _check_target(self, name: syntax.Name, tensor: Tensor, type_: Type, shape: Sequence[Expr]) -> None:
        if tensor.type != type_ and not is_lossless(type_, tensor.type):
            hint = f"take the result under another name, and cast it with {tensor.type}(...)"
            raise name.span.error(f"{name.text} is {tensor.type}, but {self._op.name} gives {type_}", hint)
        self._need_shape(tensor.shape, shape, name.span, f"{self._op.name} gives the shape")

    def _need_shape(self, shape: Sequence[Expr], wanted: Sequence[Expr], span: Span, demand: str) -> None:
        def error() -> CompileError:
            given, needed = (f"[{', '.join(map(shown, sizes))}]" for sizes in (shape, wanted))
            hint = (
                "if they are always equal, say so with require"
                if len(shape) == len(wanted)
                else "the ranks differ"
            )
            return span.error(f"{demand} {needed}, but {span.text} has {given}", hint)

        if len(shape) != len(wanted):
            raise error()
        for size, other in zip(shape, wanted, strict=True):
            self._builder.need_equal(size, other, error)
