"""Short ways to write a small op in the tensor IR, and to run it."""

import numpy as np

from qcc.ir.expr import as_expr, const, index, load
from qcc.ir.interpreter import interpret
from qcc.ir.storage import code_dtype
from qcc.ir.tensor import Check, Op, Role, Stage, Tensor
from qcc.ir.verify import verify


def tensor(name, type_, *shape, role=Role.INPUT):
    return Tensor(name, type_, tuple(map(as_expr, shape)), role)


def define(name, axes, value, role=Role.RESULT):
    axes = tuple(axes)
    rows = axes if any(axis.hi.free for axis in axes) else ()
    return Stage(Tensor(name, value.type, tuple(axis.hi for axis in axes), role, rows), axes, axes, value)


def scatter(target, axes, subscripts, value, **options):
    return Stage(target, tuple(axes), tuple(map(as_expr, subscripts)), value, is_scatter=True, **options)


def op_of(*body, requires=()):
    """The op whose parameters and results are those that `body` mentions."""
    checks = tuple(Check(condition, "required") for condition in requires)
    targets = [statement.target for statement in body if isinstance(statement, Stage)]
    tensors = dict.fromkeys([*(read for statement in (*checks, *body) for read in statement.reads), *targets])
    params = tuple(t for t in tensors if t.role in (Role.INPUT, Role.INOUT))
    return Op("op", params, tuple(t for t in tensors if t.role is Role.RESULT), checks, body)


def run(op, **arguments):
    """Interpret `op` on lists or arrays of codes, and on the dimensions among `arguments`."""
    verify(op)
    arrays = {t.name: np.asarray(arguments.pop(t.name), code_dtype(t.type)) for t in op.params}
    return interpret(op, arrays, arguments)


def elementwise(function, type_, *columns):
    """`function` of loads from each of `columns`, which hold codes of `type_`."""
    i = index("i", 0, const(len(columns[0])))
    arrays = {f"x{number}": column for number, column in enumerate(columns)}
    value = function(*[load(tensor(name, type_, i.hi), i) for name in arrays])
    return run(op_of(define("y", [i], value)), **arrays)["y"]


def floats(*bits):
    return np.array(bits, np.uint32).view(np.float32)


def bits(values):
    return np.asarray(values, np.float32).view(np.uint32).tolist()
