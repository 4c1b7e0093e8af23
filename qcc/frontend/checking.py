"""Finding a file's errors before any op is called."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from qcc.frontend import syntax
from qcc.frontend.budget import Budget
from qcc.frontend.declarations import OpDeclaration, Static, declare_export, declare_op, file_scope
from qcc.frontend.functions import check_reduction
from qcc.frontend.modules import Declared, Module
from qcc.frontend.values import is_op
from qcc.ir.errors import CompileError
from qcc.ir.recursion import recursive

Instantiate = Callable[[str, Mapping[str, Static]], object]

# What is tried for open types and integers, in turn.
_GUESSES = (("f32", 32), ("i32", 2), ("f16", 1), ("u8", 64), ("i64", 4096))


def check_module(module: Module, instantiate: Instantiate) -> None:
    checked: set[syntax.Fn] = set()
    for node in module.declarations.values():
        if isinstance(node, syntax.Fn):
            _check_fn(Declared(node, module), Budget(), checked)
        elif isinstance(node, syntax.Op | syntax.Alias):
            _check_instances(module, node.name.text, {}, instantiate)
        elif isinstance(node, syntax.Export):
            export = declare_export(node, module)
            _check_instances(module, export.op_name, dict(export.statics), instantiate)
        else:
            file_scope(module).value(node.name)


def _check_instances(
    module: Module, name: str, fixed: Mapping[str, Static], instantiate: Instantiate
) -> None:
    """Raise an op's error if it is the same for unlike compile-time parameters."""
    declared = module.find(name)
    assert is_op(declared)
    op = declare_op(declared, module)
    if not _can_guess(declared.node, op, fixed):
        return
    errors: list[CompileError] = []
    for statics in _likely_statics(op, fixed):
        try:
            instantiate(op.name, statics)
        except CompileError as error:
            errors.append(error)
            if str(error) != str(errors[0]):
                return
            if "past the limit" in str(error):
                break
        else:
            return
    if errors:
        raise errors[0]


def _can_guess(node: syntax.Op, op: OpDeclaration, fixed: Mapping[str, Static]) -> bool:
    """Return whether each open parameter is plainly a type or an integer, and not a fn or an op."""
    sizes = [size for p in (*node.params, *node.results) for size in p.annotation.shape]
    integers = {name for size in sizes for name in re.findall(r"\w+\b(?! ?[(.])", size.span.text)}
    return all(
        s.is_type or s.default is not None or s.name in fixed or s.name in integers for s in op.statics
    )


def _likely_statics(op: OpDeclaration, fixed: Mapping[str, Static]) -> Iterator[dict[str, Static]]:
    free = [static for static in op.statics if static.name not in fixed]
    required = [static for static in free if static.default is None]
    if not required:
        yield dict(fixed)
    varied = [s for s in free if s.is_type or s.is_integer or s.default is None]
    for attempt, (type_name, number) in enumerate(_GUESSES if varied else ()):
        guessed = required if required and not attempt else varied
        yield {**fixed, **{static.name: type_name if static.is_type else number for static in guessed}}


@recursive
def _check_fn(fn: Declared[syntax.Fn], budget: Budget, checked: set[syntax.Fn]) -> None:
    """Check that a fn's names mean something and that it does not recurse. It has no types yet."""
    if not budget.inlining:
        budget.enter(fn.node, fn.node.name.span)
    scope = file_scope(fn.module)
    pending = [(fn.node.body, frozenset(param.text for param in fn.node.params))]
    while pending and fn.node not in checked:
        node, bound = pending.pop()
        pending += reversed(syntax.scoped_children(node, bound))
        if isinstance(node, syntax.Reduction):
            check_reduction(node)
        elif isinstance(node, syntax.Name | syntax.Subscript | syntax.Attribute):
            name = node.owner if isinstance(node, syntax.Attribute) else syntax.name_of(node)
            if name.text not in bound and scope.find(name) is None:
                scope.names = dict.fromkeys(bound, fn)
                raise scope.unknown(name)
        elif isinstance(node, syntax.Call) and node.callee.text not in bound:
            callee = scope.callee(node.callee)
            if isinstance(callee, Declared) and isinstance(callee.node, syntax.Fn):
                budget.enter(callee.node, node.span)
                budget.descend(node.span)
                _check_fn(callee, budget, checked)
                budget.ascend()
                budget.leave()
    checked.add(fn.node)
