"""Checking that an op is well formed. A failure is a fault in qcc, not in the user's program."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.ir.expr import COMPARISONS, TRUE, ZERO, Expr, Kind, is_ranked
from qcc.ir.tensor import Check, Loop, Op, Role, Stage, Statement, Tensor, statements_in
from qcc.ir.traverse import BINDERS, tensors_read, walk
from qcc.ir.types import BOOL, F32, I32, I64, Type, register_type

_INTEGERS, _NUMBERS = (I32, I64), (I32, I64, F32)

# The number of operands, and the types that they and the result may share.
_UNIFORM: dict[Kind, tuple[int, tuple[Type, ...]]] = {
    **dict.fromkeys((Kind.ADD, Kind.SUB, Kind.MUL, Kind.MIN, Kind.MAX), (2, _NUMBERS)),
    **dict.fromkeys((Kind.FLOORDIV, Kind.MOD, Kind.SHL, Kind.SHR), (2, _INTEGERS)),
    **dict.fromkeys((Kind.AND, Kind.OR, Kind.XOR), (2, (BOOL, *_INTEGERS))),
    **dict.fromkeys((Kind.NEG, Kind.ABS), (1, _NUMBERS)),
    **dict.fromkeys((Kind.SQRT, Kind.FLOOR, Kind.CEIL, Kind.ROUND, Kind.ELEMENTARY), (1, (F32,))),
    Kind.CONST: (0, (BOOL, *_NUMBERS)),
    Kind.DIM: (0, (I64,)),
    Kind.INDEX: (2, (I64,)),
    Kind.DIV: (2, (F32,)),
    Kind.FMA: (3, (F32,)),
    Kind.NOT: (1, (BOOL,)),
}


class InvalidOpError(AssertionError):
    """An op breaks a rule of the tensor IR."""


def verify(op: Op) -> None:
    """Raise `InvalidOpError` unless types agree, indices are bound, and tensors are written before use."""
    _verify_signature(op)
    ready = set(op.params)
    for check in op.requires:
        _verify_statement(check, ready)
    indices = [loop.index for loop in statements_in(op.body) if isinstance(loop, Loop)]
    _verify_body(op.body, ready, op, set(indices))
    for result in op.results:
        _need(result in ready, "the result {} is never written", result)


def _verify_body(body: Sequence[Statement], ready: set[Tensor], op: Op, unbound: set[Expr]) -> None:
    """Verify statements outside the loops whose indices are `unbound`."""
    for statement in body:
        own = (statement.lo, statement.hi) if isinstance(statement, Loop) else statement.expressions
        _need(not unbound or unbound.isdisjoint(walk(*own)), "a loop's index is used outside it")
        if isinstance(statement, Loop):
            _verify_statement(Check(statement.lo < statement.hi, ""), ready)
            _need(statement.index.kind is Kind.DIM, "the loop's index {} is no dimension", statement.index)
            _need(statement.index in unbound, "a loop reuses the index {}", statement.index)
            _need(set(statement.targets).isdisjoint(tensors_read(*own)), "a loop changes its own bounds")
            _verify_body(statement.body, set(ready), op, unbound - {statement.index})
            continue
        _verify_statement(statement, ready)
        if isinstance(statement, Stage):
            _verify_target(statement, ready, op)
            ready.add(statement.target)


def _need(holds: bool, complaint: str, *subjects: object) -> None:
    if not holds:
        raise InvalidOpError(complaint.format(*subjects))


def _verify_signature(op: Op) -> None:
    for param in op.params:
        _need(param.role in (Role.INPUT, Role.INOUT), "the parameter {} has the wrong role", param)
    for result in op.results:
        _need(result.role is Role.RESULT, "the result {} has the wrong role", result)
    tensors = [*op.arguments, *(stage.target for stage in op.stages)]
    tensors += [tensor for statement in op.body for tensor in statement.reads]
    by_name: dict[str, Tensor] = {}
    for tensor in dict.fromkeys(tensors):
        _need(by_name.setdefault(tensor.name, tensor) is tensor, "two tensors are called {}", tensor)
        for axis, size in enumerate(tensor.shape):
            is_valid = size.type == I64 and size.free <= set(tensor.rows[:axis])
            _need(is_valid, "axis {} of {} has a bad size, {}", axis, tensor, size)


def _verify_statement(statement: Stage | Check, ready: set[Tensor]) -> None:
    for node in walk(*statement.expressions):
        _need(is_well_typed(node), "the types do not agree in {}", node)
    for tensor in statement.reads:
        _need(tensor in ready or tensor.role is Role.CONSTANT, "{} is read before it is written", tensor)
    _need(statement.condition.type == BOOL, "the condition {} is not a bool", statement.condition)
    axes = () if isinstance(statement, Check) else statement.axes
    for position, axis in enumerate(axes):
        _need(axis.kind is Kind.INDEX and axis.lo is ZERO, "the axis {} is not an index from 0", axis)
        _need(axis not in axes[:position], "the axis {} is repeated", axis)
        _need(axis.hi.free <= set(axes[:position]), "the bound of {} uses a later index", axis)
    for e in statement.expressions:
        _need(e.free <= set(axes), "nothing binds an index in {}", e)


def _verify_target(stage: Stage, ready: set[Tensor], op: Op) -> None:
    target = stage.target
    _need(target.role is Role.INTERMEDIATE or target.is_output, "{} cannot be written", target)
    _need(not target.is_output or target in op.arguments, "{} is not an argument", target)
    _need(stage.value.type == target.type, "{} is {}, but is given {}", target, target.type, stage.value.type)
    _need([e.type for e in stage.subscripts] == [I64] * target.rank, "bad subscripts for {}", target)
    _need(not stage.accumulates or (stage.is_scatter and target.type in _NUMBERS), "{} cannot add up", target)
    if stage.is_scatter:
        _need(target in ready, "{} is updated before it is defined", target)
    else:
        _need(target not in ready, "{} is defined twice", target)
        _need(stage.condition is TRUE, "the definition of {} has a condition", target)
    for tensor in tensors_read(*target.shape):
        _need(not tensor.is_output, "the shape of {} depends on the output {}", target, tensor)


def is_well_typed(node: Expr) -> bool:
    kind, result, types = node.kind, node.type, [arg.type for arg in node.args]
    if kind in _UNIFORM:
        count, allowed = _UNIFORM[kind]
        return result in allowed and types == [result] * count
    if kind in COMPARISONS:
        return result == BOOL and len(types) == 2 and types[0] == types[1] and types[0] in _NUMBERS
    if kind in BINDERS and node.args[0].kind is not Kind.INDEX:
        return False
    match kind:
        case Kind.LOAD:
            return result == node.tensor.type and types == [I64] * node.tensor.rank
        case Kind.WHERE:
            return types == [BOOL, result, result]
        case Kind.CAST:
            return len(types) == 1
        case Kind.BITCAST:
            return [type_.storage_bits for type_ in types] == [result.storage_bits]
        case Kind.CODE:
            return len(types) == 1 and result == register_type(types[0])
        case Kind.FROM_CODE:
            return types == [register_type(result)]
        case Kind.REDUCE:
            is_position = node.attr in ("argmax", "argmin")
            if is_ranked(node):
                is_fixed = node.args[0] not in node.args[2].free
                return is_fixed and types[1] in _NUMBERS and result == types[2] == I64
            operands = [types[-1]] * (2 if node.attr == "dot" else 1)
            return (
                types[1:] == operands
                and types[-1] in _NUMBERS
                and result == (I64 if is_position else types[-1])
            )
    return True
