"""An op's body: definitions, updates, loops and `require`."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial

from qcc.frontend import syntax
from qcc.frontend.arithmetic import length_of, promote, truth
from qcc.frontend.assigning import fresh_name, writable
from qcc.frontend.builder import is_known_at_call
from qcc.frontend.calls import Inliner, called_op
from qcc.frontend.conversions import fit
from qcc.frontend.expressions import Evaluator
from qcc.frontend.limits import MAX_RANK, TOO_MANY_AXES
from qcc.frontend.loops import inside_loop
from qcc.frontend.ranges import shown
from qcc.frontend.scope import Scope, is_scalar_constant
from qcc.frontend.source import suggestion
from qcc.frontend.values import Variable, describe, is_op
from qcc.frontend.well_formed import refuse_reserved
from qcc.ir.errors import CompileError
from qcc.ir.expr import FALSE, TRUE, ZERO, Expr, Kind, index, load
from qcc.ir.misspellings import closest
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Check, Role, Stage, Tensor
from qcc.ir.traverse import replace, tensors_read, walk
from qcc.ir.types import F32, I32, I64, Type

# A scalar whose formula is longer is read from memory, which keeps the work linear.
_LONGEST_KNOWN = 64


@recursive
def run_body(op: syntax.Op, scope: Scope) -> None:
    _run(op.body, scope)
    for result in op.results:
        variable = scope.names[result.name.text]
        if isinstance(variable, Variable) and not variable.is_defined:
            close = closest(result.name.text, syntax.assigned_names(op))
            hint = f"the body defines {close}; is that a misspelling?" if close else "assign it in the body"
            raise result.name.span.error(f"the result {result.name.text} is never defined", hint)


@recursive
def _run(body: Sequence[syntax.Statement], scope: Scope) -> None:
    for statement in body:
        scope.builder.budget.spend(statement.span)
        if isinstance(statement, syntax.Require):
            _require(statement, scope)
        elif isinstance(statement, syntax.Loop):
            with inside_loop(statement, scope):
                _run(statement.body, scope)
        elif callee := called_op(statement, scope):
            Inliner(callee, statement, scope).inline(run_body)
        else:
            _Assignment(statement, scope).run()


def _require(statement: syntax.Require, scope: Scope) -> None:
    if scope.loop_indices:
        raise statement.span.error("require cannot stand in a loop", "it is checked first; move it out")
    node, builder = statement.condition, scope.builder
    is_conjunction = isinstance(node, syntax.Chain) and node.operators[0] == "and"
    for part in node.children if is_conjunction else (node,):
        evaluator = Evaluator(scope)
        (condition,) = evaluator.indices.resolve(truth(evaluator.expr(part)))
        evaluator.indices.refuse_constant_misses(condition)
        message = statement.message or f"it requires {part.span.text}"
        check = Check(condition, message, statement.span.origin)
        if condition is FALSE and builder.calls:
            message = statement.message or "this is false for the arguments of the call"
            raise part.span.error(message, f"in this call, {_numbers_in(part, scope)}")
        read = tensors_read(condition)
        is_plain = not any(t.rank for t in read) and not any(n.kind is Kind.INDEX for n in walk(condition))
        is_given = all(t.role in (Role.INPUT, Role.INOUT) and not builder.writes[t] for t in read)
        if is_plain and is_given and set(builder.loop_indices).isdisjoint(walk(condition)):
            if condition is not TRUE:
                builder.requires.setdefault(condition, check)
        elif is_plain:
            builder.body.append(check)  # this scalar is worked out, so it cannot be known sooner
        else:
            # As a stage, its subscripts and sums are checked like any others.
            holds = builder.define(builder.fresh_name("holds"), (), condition, check.origin)
            builder.body.append(dataclasses.replace(check, condition=load(holds)))


def _numbers_in(node: syntax.Node, scope: Scope) -> str:
    numbers = {}
    for name in re.findall(r"\w+", node.span.text):
        value = scope.names.get(name)
        if isinstance(value, Expr) or (isinstance(value, Variable) and not value.tensor.rank):
            numbers[name] = f"{name} = {shown(value if isinstance(value, Expr) else value.scalar)}"
    return ", ".join(numbers.values()) or "as in every other, it cannot hold"


class _Assignment:
    def __init__(self, statement: syntax.Assignment, scope: Scope) -> None:
        if len(statement.targets) != 1:
            Evaluator(scope).expr(statement.value)
            if not statement.targets:
                raise statement.span.error("this value is not used", "assign it, as in y = ...")
            raise statement.targets[1].span.error(
                "only a call of an op has several targets", "write a statement for each"
            )
        self._statement = statement
        self._target = statement.targets[0]
        self._name = syntax.name_of(self._target)
        self._items = self._target.children
        self._scope = scope
        self._builder = scope.builder
        self._evaluator = Evaluator(scope)
        self._index_names: list[str] = []

    def run(self) -> None:
        variable = writable(self._name, self._scope)
        if variable and variable.is_defined:
            self._scatter(variable)
        elif self._statement.accumulates:
            hint = f"define all of {self._name.text} first, for example as 0"
            raise self._name.span.error(f"{self._name.text} has no value to add to", hint)
        elif self._statement.condition:
            hint = f"define all of {self._name.text} first, or write where(condition, a, b)"
            raise self._statement.condition.span.error("a definition cannot skip elements", hint)
        elif variable:
            self._define_result(variable)
        else:
            self._define_intermediate()

    def _define_intermediate(self) -> None:
        refuse_reserved(self._name)
        axes = self._defining_axes()
        value, *axes = self._resolve(self._evaluator.expr(self._statement.value), *axes)
        name = fresh_name(self._name.text, self._scope)
        tensor = self._builder.define(name, axes, value, self._statement.span.origin)
        variable = Variable(tensor, is_writable=True, has_inferred_type=True, known=_known(value, axes))
        self._scope.names[self._name.text] = variable

    def _define_result(self, variable: Variable) -> None:
        tensor = variable.tensor
        place = self._evaluator.access(tensor, self._defining_axes(), self._target)
        place, value = self._resolve(place, self._value_for(tensor))
        resized = {}
        for axis, size, item in zip(place.args, tensor.shape, self._items, strict=True):
            if axis.hi is not size:
                self._need_whole_axis(axis.hi, size, item)
                resized[axis] = axis.with_args((ZERO, size))
        if resized:
            place, value = replace(place, resized), replace(value, resized)
        self._builder.emit(Stage(tensor, place.args, place.args, value, self._statement.span.origin))
        variable.is_defined, variable.known = True, _known(value, place.args)

    def _scatter(self, variable: Variable) -> None:
        tensor, evaluator, statement = variable.tensor, self._evaluator, self._statement
        axes: list[Expr] = []
        subscripts = []
        for item in self._items:
            for node in self._new_indices(item, frozenset()):
                if isinstance(node, syntax.Ranged):
                    self._refuse_known(node.name)
                axes.append(self._bind(node))
            subscripts.append(
                evaluator.integer(item.name if isinstance(item, syntax.Ranged) else item, "a subscript")
            )
        place = evaluator.access(tensor, subscripts, self._target)
        value = self._term_for(tensor) if statement.accumulates else self._value_for(tensor)
        condition = truth(evaluator.expr(statement.condition)) if statement.condition else TRUE
        place, value, condition, *axes = self._resolve(place, value, condition, *axes)
        # A term that meets no other is added by a plain update.
        accumulates = statement.accumulates and not (condition is TRUE and set(axes) <= set(place.args))
        value = place + value if statement.accumulates and not accumulates else value
        origin = statement.span.origin
        stage = Stage(tensor, tuple(axes), place.args, value, origin, True, condition, accumulates)
        self._builder.emit(_from_zero(stage))
        variable.known = None

    def _term_for(self, tensor: Tensor) -> Expr:
        element, term = promote(load(tensor), self._evaluator.expr(self._statement.value))
        if element.type != tensor.type:
            name, hint = self._name.text, "add up in i32, i64 or f32"
            if tensor.type in (I32, I64, F32):
                hint = f"{self._retyping(element.type)}cast the term with {tensor.type}(...)"
            raise self._statement.span.error(f"{name} is {tensor.type}, but the sum is {element.type}", hint)
        return term

    def _value_for(self, tensor: Tensor) -> Expr:
        node = self._statement.value
        value = self._evaluator.expr(node)
        return fit(tensor.type, value, node.span, self._name.text, self._retyping(value.type))

    def _retyping(self, type_: Type) -> str:
        """Return the first advice for a variable that is too narrow, as `total = 0` makes one for floats."""
        variable = self._scope.names[self._name.text]
        is_inferred = isinstance(variable, Variable) and variable.has_inferred_type
        return f"define {self._name.text} as {type_}(...), or " if is_inferred else ""

    def _defining_axes(self) -> list[Expr]:
        axes = []
        for item in self._items:
            if not isinstance(item, syntax.Name | syntax.Ranged):
                hint = f"define all of {self._name.text} first; then parts of it can be assigned"
                raise item.span.error("the subscripts of a definition are new names", hint)
            self._refuse_known(syntax.name_of(item))
            axes.append(self._bind(item))
            if isinstance(item, syntax.Ranged) and (item.is_block or axes[-1].lo is not ZERO):
                hint = f"write {item.name.text} in 0..n; only an update's range may start elsewhere"
                raise item.span.error("a definition's range starts at 0", hint)
        return axes

    def _refuse_known(self, name: syntax.Name) -> None:
        if name.text in self._index_names:
            raise name.span.error(
                f"the index {name.text} is named twice", "each axis has an index of its own"
            )
        if (value := self._scope.names.get(name.text)) is not None:
            meaning, hint = describe(value), "choose another name"
            if name.text in self._scope.loop_indices:
                meaning = "a loop's index"
                hint = f"to fill {self._name.text} by rounds, define all of it before the loop; or {hint}"
            raise name.span.error(f"{name.text} is already {meaning}, so it cannot be a new index", hint)

    def _bind(self, node: syntax.Name | syntax.Ranged) -> Expr:
        name = syntax.name_of(node).text
        if len(self._index_names) == MAX_RANK:
            raise node.span.error(TOO_MANY_AXES, "merge two axes")
        self._index_names.append(name)
        # A misspelt name among computed subscripts looks like an index.
        is_doubtful = node not in self._items and len(name) > 2
        return self._evaluator.bind_index(node, suggestion(name, self._scope.names) if is_doubtful else None)

    def _new_indices(self, node: syntax.Node, bound: frozenset[str]) -> Iterator[syntax.Name | syntax.Ranged]:
        """Yield the names in a subscript that mean nothing yet. Each is bound before the next is found."""
        pending = [(node, bound)]
        while pending:
            part, bound = pending.pop()
            if isinstance(part, syntax.Name):
                if part.text not in bound and self._is_new(part, is_alone=part is node):
                    yield part
            else:
                pending += reversed(syntax.scoped_children(part, bound))
        if isinstance(node, syntax.Ranged):
            yield node

    def _is_new(self, name: syntax.Name, is_alone: bool) -> bool:
        if name.text in self._scope.names:
            return False
        if is_alone:
            return not is_scalar_constant(self._scope.module.find(name.text, name.span))
        value = self._scope.find(name)
        return value is None or is_op(value)

    def _resolve(self, *roots: Expr) -> list[Expr]:
        for name in self._index_names:
            del self._scope.names[name]
        indices = self._evaluator.indices
        resolved = indices.resolve(*roots)
        indices.refuse_constant_misses(*(roots[2:] if self._statement.condition else roots))
        return resolved

    def _need_whole_axis(self, given: Expr, size: Expr, item: syntax.Node) -> None:
        def error() -> CompileError:
            message = f"this range ends at {shown(given)}, but {self._name.text}'s axis has {shown(size)}"
            return item.span.error(message, "a definition covers the whole tensor")

        self._builder.need_equal(given, size, error)


def _from_zero(stage: Stage) -> Stage:
    """Shift each axis to start at 0."""
    for position in range(len(stage.axes)):
        axis = stage.axes[position]
        if axis.lo is not ZERO:
            shifted = index(axis.name, 0, length_of(axis.lo, axis.hi))
            stage = dataclasses.replace(stage, axes=tuple(shifted if a is axis else a for a in stage.axes))
            stage = stage.map(partial(replace, replacements={axis: axis.lo + shifted}))
    return stage


def _known(value: Expr, axes: Sequence[Expr]) -> Expr | None:
    if axes or next(itertools.islice(walk(value), _LONGEST_KNOWN, None), None) is not None:
        return None
    return value if is_known_at_call(value) else None
