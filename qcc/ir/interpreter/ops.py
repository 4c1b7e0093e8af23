"""Running a whole op: its arguments, conditions, storage and statements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from qcc.ir.errors import ArgumentError, BoundsError, Error
from qcc.ir.expr import Expr
from qcc.ir.interpreter.arithmetic import constant_elements, settled
from qcc.ir.interpreter.memory import Memory, merged
from qcc.ir.interpreter.program import Program
from qcc.ir.interpreter.stages import StageRunner
from qcc.ir.storage import Array, code_dtype
from qcc.ir.tensor import Check, Loop, Op, Origin, Role, Stage, Statement, Tensor, statements_in
from qcc.ir.traverse import tensors_read


def interpret(op: Op, arrays: Mapping[str, Array], dims: Mapping[str, int]) -> dict[str, Array]:
    """Run `op`, and return its results and `inout`s as new arrays. Arrays hold codes, with `*T` flattened."""
    with np.errstate(all="ignore"):
        runner = _runners.get(op)
        if runner is None:
            runner = _runners[op] = _OpRunner(op)
        return runner.run(arrays, Memory(dims, sums_wrap=op.sums_wrap))


def evaluate(expr: Expr, dims: Mapping[str, int], scalars: Mapping[str, ArrayLike] | None = None) -> Any:
    """Evaluate a shape or a condition to a Python number. `scalars` holds codes; defaults fill in."""
    memory = Memory(dims)
    with np.errstate(all="ignore"):
        for tensor in tensors_read(expr):
            if tensor.role is Role.CONSTANT:
                memory.arrays[tensor.name] = _constant_tensor(tensor)
            elif scalars is not None and tensor.name in scalars:
                memory.arrays[tensor.name] = np.asarray(scalars[tensor.name], code_dtype(tensor.type))
            else:
                memory.arrays[tensor.name] = _default(tensor, memory)
        return _closed_values(Program([expr]), memory)[0].item()


class _OpRunner:
    """All that can be worked out before the arguments are known. It does not keep its op alive."""

    def __init__(self, op: Op) -> None:
        # Scalars come first, since shapes may use them.
        self._params = sorted(op.params, key=lambda tensor: tensor.rank > 0)
        self._results = op.results
        self._outputs = [tensor.name for tensor in op.arguments if tensor.is_output]
        self._requires = [(check, Program([check.condition])) for check in op.requires]
        self._body = op.body
        self._stages = {stage: StageRunner(stage) for stage in op.stages}
        self._closed = {
            s: Program([s.lo, s.hi] if isinstance(s, Loop) else [s.condition])
            for s in statements_in(op.body)
            if not isinstance(s, Stage)
        }
        read = dict.fromkeys(tensor for statement in (*op.requires, *op.body) for tensor in statement.reads)
        read.update(dict.fromkeys(tensors_read(*(size for tensor in op.arguments for size in tensor.shape))))
        self._constants = {t.name: _constant_tensor(t) for t in read if t.role is Role.CONSTANT}
        self._shapes = {tensor: Program(tensor.shape) for tensor in op.arguments}
        for tensor in {stage.target for stage in op.stages} - set(op.arguments):
            sizes = [tensor.capacity(axis) if size.free else size for axis, size in enumerate(tensor.shape)]
            self._shapes[tensor] = Program(sizes)

    def run(self, arrays: Mapping[str, Array], memory: Memory) -> dict[str, Array]:
        memory.arrays.update(self._constants)
        for tensor in self._params:
            memory.arrays[tensor.name] = self._argument(tensor, arrays.get(tensor.name), memory)
        for check, program in self._requires:
            _run_check(check, program, memory, ArgumentError)
        for tensor in self._results:
            memory.arrays[tensor.name] = _zeros(tensor, self._shape(tensor, memory))
        self._run_body(self._body, memory)
        return {name: memory.arrays[name] for name in self._outputs}

    def _run_body(self, body: Sequence[Statement], memory: Memory) -> None:
        for statement in body:
            if isinstance(statement, Check):
                _run_check(statement, self._closed[statement], memory, BoundsError)
            elif isinstance(statement, Loop):
                bounds = _closed_values(self._closed[statement], memory, statement.origin)
                for value in range(*map(int, bounds)):
                    memory.dims = {**memory.dims, statement.index.name: value}
                    self._run_body(statement.body, memory)
            else:
                target = statement.target
                if target.role is Role.INTERMEDIATE and not statement.is_scatter:
                    memory.arrays[target.name] = _zeros(target, self._shape(target, memory, statement.origin))
                self._stages[statement].run(memory)

    def _shape(self, tensor: Tensor, memory: Memory, origin: Origin | None = None) -> tuple[int, ...]:
        shape = tuple(map(int, _closed_values(self._shapes[tensor], memory, origin)))
        if tensor.role is Role.INTERMEDIATE:
            return tuple(max(size, 0) for size in shape)
        if min(shape, default=0) < 0:
            raise ArgumentError(f"{tensor.name} would have the shape {shape}, with a negative size")
        return shape

    def _argument(self, tensor: Tensor, given: Array | None, memory: Memory) -> Array:
        shape = self._shape(tensor, memory)
        array = np.broadcast_to(_default(tensor, memory), shape) if given is None else np.asarray(given)
        if array.dtype != code_dtype(tensor.type):
            raise ArgumentError(f"{tensor.name} must hold {code_dtype(tensor.type)} codes, not {array.dtype}")
        if array.shape != shape:
            raise ArgumentError(f"{tensor.name} must have the shape {shape}, not {array.shape}")
        return array.copy() if tensor.role is Role.INOUT else array


_runners: WeakKeyDictionary[Op, _OpRunner] = WeakKeyDictionary()


def _closed_values(program: Program, memory: Memory, origin: Origin | None = None) -> list[Any]:
    values, faults = program.run(memory)
    memory.raise_on(merged(faults), origin or Origin())
    return values


def _run_check(check: Check, program: Program, memory: Memory, error: type[Error]) -> None:
    if not _closed_values(program, memory, check.origin)[0]:
        raise error(check.message)


def _default(tensor: Tensor, memory: Memory) -> Array:
    if tensor.default is None:
        raise ArgumentError(f"the argument {tensor.name} is missing")
    (value,) = _closed_values(Program([tensor.default]), memory)
    return np.asarray(settled(tensor.default)(value), code_dtype(tensor.type))


def _constant_tensor(tensor: Tensor) -> Array:
    return np.asarray(constant_elements(tensor)).reshape([evaluate(size, {}) for size in tensor.shape])


def _zeros(tensor: Tensor, shape: tuple[int, ...]) -> Array:
    try:
        return np.zeros(shape, code_dtype(tensor.type))
    except ValueError:
        raise MemoryError(f"{tensor.name} would have the shape {shape}, which is too large") from None
