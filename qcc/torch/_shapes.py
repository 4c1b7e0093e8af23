"""The results of a call, from the op's signature alone. Sizes may be symbolic, as under `torch.compile`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from qcc.ir.errors import ArgumentError
from qcc.ir.expr import Expr, Kind
from qcc.ir.types import I64, IntType
from qcc.jit.arrays import Given, Torch
from qcc.jit.call import NOTHING_KNOWN, Known, is_array, resolve_statics
from qcc.jit.operator import BoundOperator, Operator
from qcc.jit.scalars import scalar_code
from qcc.jit.sizes import Sizes, inputs_of, name_of

AnyOperator = Operator | BoundOperator

_FAMILY = Torch(torch)
_NO_MEMORY = np.empty(0)
_SYMBOLIC: dict[Kind, Callable[[Any, Any], Any]] = {
    Kind.ADD: operator.add,
    Kind.SUB: operator.sub,
    Kind.MUL: operator.mul,
    Kind.FLOORDIV: lambda a, b: a // b if b != 0 else 0,
    Kind.MOD: lambda a, b: a % b if b != 0 else 0,
    Kind.MIN: torch.sym_min,
    Kind.MAX: torch.sym_max,
}


def known_of(op: AnyOperator) -> Known:
    """Gives what a bound op remembers of its arguments."""
    known = op._binding.known if op._binding else NOTHING_KNOWN
    held = {name: value for name, value in op._held.items() if np.ndim(value)}
    shapes = {**known.shapes, **{name: value.shape for name, value in held.items()}}
    scalars = {**known.scalars, **{name: op._held[name] for name in op._held.keys() - held.keys()}}
    return Known(shapes, scalars, known.dims)


def empty_results(op: AnyOperator, arguments: Mapping[str, Any], checked: bool = False) -> list[torch.Tensor]:
    """Makes tensors like the call's results. Unless `checked`, only the real call refuses a misfit."""
    signature, known = op._signature, known_of(op)
    values, statics = signature.match_names({k: v for k, v in arguments.items() if v is not None})
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    dtypes = {
        name: Given(tensor, _NO_MEMORY, str(tensor.dtype).removeprefix("torch."), _FAMILY)
        for name, tensor in tensors.items()
    }
    instance = op._kernels.instance(signature.declaration.name, resolve_statics(signature, statics, dtypes))
    program = op._kernels.op(instance)

    arrays = {tensor.name for tensor in program.params if is_array(tensor)} & tensors.keys()
    shapes = {**known.shapes, **{name: tuple(tensors[name].shape) for name in arrays}}
    sizes = _SymbolicSizes(program, shapes, {}, known.dims)
    sizes.numbers = {**known.scalars, **values}
    if checked:
        sizes.check(partly=True)
    device = next((tensor.device for tensor in tensors.values()), "cpu")
    return [
        torch.empty(
            sizes.declared_shape(result), dtype=getattr(torch, _FAMILY.dtype_name(result.type)), device=device
        )
        for result in program.results
    ]


class _SymbolicSizes(Sizes):
    numbers: Mapping[str, Any]

    def length(self, size: Expr) -> Any:
        if size.kind is Kind.DIM:
            return self._dim(size.name)
        if size.kind in _SYMBOLIC and size.type == I64:
            return _SYMBOLIC[size.kind](*map(self.length, size.args))
        if size.kind is Kind.CAST and size.type == I64 and isinstance(size.args[0].type, IntType):
            return self.length(size.args[0])
        if size.kind is Kind.LOAD and not size.args and size.tensor.name in self.numbers:
            return self._number(size.tensor.name)
        if size.kind is Kind.LOAD and not size.args and size.type == I64 and size.tensor.default is not None:
            return self.length(size.tensor.default)
        return int(self.value(size))

    def value(self, expr: Expr) -> Any:
        """The general way takes plain numbers, so torch specialises on those that `expr` reads."""
        for leaf in inputs_of(expr):
            name = name_of(leaf)
            if leaf.kind is Kind.DIM:
                self.dims[name] = int(self._dim(name))
            elif name in self.numbers:
                plain = int if isinstance(leaf.type, IntType) else float
                self.scalars[name] = scalar_code(name, plain(self._number(name)), leaf.type)
        return super().value(expr)

    def _number(self, name: str) -> Any:
        number = self.numbers[name]
        if isinstance(number, torch.Tensor):
            raise ArgumentError(f"{name} gives the size of a result, so torch needs it as a number")
        return number.item() if isinstance(number, np.ndarray | np.generic) else number
