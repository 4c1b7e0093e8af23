"""Dimensions from the shapes of arguments, and the shapes of results from those."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from qcc.ir.dimensions import as_multiple, dims_given
from qcc.ir.errors import ArgumentError
from qcc.ir.expr import FALSE, Expr, Kind, convert
from qcc.ir.storage import Array, encode
from qcc.ir.tensor import Op, Role, Tensor
from qcc.ir.traverse import walk
from qcc.ir.types import I64, widened
from qcc.jit.arrays import Shape
from qcc.jit.layout import flat_shape, has_packed_star
from qcc.jit.locks import compiler_lock, default_float_mode

_RING: dict[Kind, Callable[[int, int], int]] = {
    Kind.ADD: operator.add,
    Kind.SUB: operator.sub,
    Kind.MUL: operator.mul,
}
_NARROWING: dict[Kind, Callable[[int, int], int]] = {
    Kind.FLOORDIV: lambda a, b: a // b if b else 0,
    Kind.MOD: lambda a, b: a % b if b else 0,
    Kind.MIN: min,
    Kind.MAX: max,
}


class Source(NamedTuple):
    """The axis that gave a dimension."""

    tensor: Tensor
    axis: int

    @property
    def per_item(self) -> int:
        """The elements in one item of the array."""
        is_packed = self.tensor.type.is_packed and self.axis == self.tensor.rank - 1
        return 8 // self.tensor.type.bits if is_packed else 1

    @property
    def multiple(self) -> tuple[str, int]:
        """The name of the dimension, or none, and its factor in the axis's size."""
        found = as_multiple(self.tensor.shape[self.axis])
        return (found[0].name, found[1]) if found else ("", 1)

    @property
    def is_exact(self) -> bool:
        """Whether the items tell the dimension. Else it is taken to fill a packed row's bytes."""
        return self.multiple[1] >= self.per_item


@functools.lru_cache(maxsize=1024)
def inputs_of(expr: Expr) -> tuple[Expr, ...]:
    """Lists the dimensions and the loads of scalar parameters in `expr`."""
    return tuple(
        node
        for node in walk(expr)
        if node.kind is Kind.DIM or (node.kind is Kind.LOAD and node.tensor.role is not Role.CONSTANT)
    )


def name_of(leaf: Expr) -> str:
    return leaf.name if leaf.kind is Kind.DIM else leaf.tensor.name


@functools.lru_cache(maxsize=1024)
def _evaluate(expr: Expr, values: tuple[Any, ...]) -> Any:
    """Gives the widened value of `expr`. `values` has a size, or a dtype and bytes, for each input."""
    dims, scalars = {}, {}
    for leaf, value in zip(inputs_of(expr), values, strict=True):
        if leaf.kind is Kind.DIM:
            dims[leaf.name] = value
        else:
            scalars[leaf.tensor.name] = np.ndarray((), *value)
    with compiler_lock():
        from qcc.ir.interpreter import evaluate

        return evaluate(convert(widened(expr.type), expr), dims, scalars)


def _is_exact(size: Expr) -> bool:
    return size.type == I64 and (size.kind in _RING or size.kind in _NARROWING)


def _spell(size: Expr) -> str:
    with compiler_lock():
        return repr(size)


class Sizes:
    """The dimensions that some arguments give. `shapes` are as the API has them, and `scalars` hold codes."""

    def __init__(
        self, op: Op, shapes: Mapping[str, Shape], scalars: Mapping[str, Array], dims: Mapping[str, int]
    ) -> None:
        self.op = op
        self.scalars = dict(scalars)
        self.dims = dict(dims)
        self.sources: dict[str, Source] = {}
        self.leading: dict[Expr, tuple[Tensor, Shape]] = {}  # for each `*T`, its first tensor and its axes
        self._shapes = shapes
        self.given = [tensor for tensor in op.params if tensor.name in shapes]
        for tensor in self.given:
            self._check_rank(tensor)
        axes = [Source(tensor, axis) for tensor in self.given for axis in range(tensor.rank)]
        for source in sorted(axes, key=lambda each: (not each.is_exact, each.multiple[1], each.per_item)):
            name, factor = source.multiple
            if name and name not in self.dims:
                self.dims[name] = self._items(source) * source.per_item // factor
                self.sources[name] = source

    def knows(self, expr: Expr) -> bool:
        return all(name_of(leaf) in self.dims or name_of(leaf) in self.scalars for leaf in inputs_of(expr))

    def value(self, expr: Expr) -> Any:
        if expr.kind is Kind.DIM:
            return self._dim(expr.name)
        values = [
            self._dim(leaf.name) if leaf.kind is Kind.DIM else self._scalar(leaf.tensor)
            for leaf in inputs_of(expr)
        ]
        return _evaluate(expr, tuple(values))

    def length(self, size: Expr) -> int:
        """Works out a size. It does not wrap, so one that overflows fits no array."""
        lengths: dict[Expr, int] = {}
        for node in walk(size, enter=_is_exact):
            if _is_exact(node):
                lengths[node] = self._combine(node, *[lengths[arg] for arg in node.args])
            else:
                lengths[node] = int(node.value if node.kind is Kind.CONST else self.value(node))
        return lengths[size]

    def _combine(self, size: Expr, left: int, right: int) -> int:
        if size.kind in _RING:
            return _RING[size.kind](left, right)
        if max(left, right) > I64.max or min(left, right) < I64.min:
            raise ArgumentError(f"the size {_spell(size)} overflows 64 bits{self._explain(size)}")
        return _NARROWING[size.kind](left, right)

    def default_code(self, tensor: Tensor) -> Array:
        assert tensor.default is not None
        with default_float_mode():
            return encode(tensor.type, self.value(tensor.default), saturate=False)

    def check(self, partly: bool = False) -> None:
        """Checks shapes and `require`s; `partly` passes over those that need other arguments."""
        for check in self.op.requires:  # a bad compile-time parameter would show as a wrong shape
            if check.condition is FALSE:
                raise ArgumentError(check.message)
        for tensor in self.given:
            for axis, size in enumerate(tensor.shape):
                if not partly or self.knows(size):
                    self._check_axis(Source(tensor, axis))
        for check in self.op.requires:
            if (not partly or self.knows(check.condition)) and not self.value(check.condition):
                raise ArgumentError(check.message + self._explain(check.condition))

    def lengths(self, tensor: Tensor) -> Shape:
        """Gives an argument's shape in elements, with `*T` as one axis."""
        shape = flat_shape(tensor, self._shapes[tensor.name])
        if not (tensor.type.is_packed and shape):
            return shape
        size = tensor.shape[-1]
        return (*shape[:-1], self.length(size) if self.knows(size) else shape[-1] * 8 // tensor.type.bits)

    def declared_lengths(self, tensor: Tensor) -> Shape:
        for size in tensor.shape:
            if self.length(size) < 0:
                raise ArgumentError(
                    f"{tensor.name} would have a negative size, since {_spell(size)} is {self.length(size)}"
                )
        return tuple(self.length(size) for size in tensor.shape)

    def declared_shape(self, tensor: Tensor) -> Shape:
        """Gives the shape that `tensor` has at the API."""
        shape = self.declared_lengths(tensor)
        if tensor.starred and tensor.shape[0] in self.leading:
            shape = self.leading[tensor.shape[0]][1] + shape[1:]
        if has_packed_star(tensor) and math.prod(shape[:-1]) > 1 and shape[-1] * tensor.type.bits % 8:
            raise ArgumentError(
                f"{tensor.name} is packed along *{_spell(tensor.shape[0])}, so each row of {shape} must "
                "fill its bytes; pass one row, or declare the last axis on its own"
            )
        if tensor.type.is_packed and shape:
            shape = (*shape[:-1], -(-shape[-1] * tensor.type.bits // 8))
        return shape

    def _dim(self, name: str) -> int:
        if name not in self.dims:
            givers = [t.name for t in self.op.params if any(d.name == name for d in dims_given([t]))]
            raise ArgumentError(f"nothing gives the dimension {name}; pass {' or '.join(givers)}")
        return self.dims[name]

    def _scalar(self, tensor: Tensor) -> tuple[np.dtype[Any], bytes]:
        code = self.scalars[tensor.name] if tensor.name in self.scalars else self.default_code(tensor)
        return code.dtype, code.tobytes()

    def _items(self, source: Source) -> int:
        return flat_shape(source.tensor, self._shapes[source.tensor.name])[source.axis]

    def _check_rank(self, tensor: Tensor) -> None:
        shape = self._shapes[tensor.name]
        if not tensor.starred:
            is_one_element = not tensor.rank and set(shape) <= {1}
            if len(shape) != tensor.rank and not is_one_element:
                raise ArgumentError(f"{self._quote(tensor)}, but it must have {_axes(tensor.rank)}")
            return
        least = 1 if has_packed_star(tensor) else tensor.rank - 1
        if len(shape) < least:
            raise ArgumentError(f"{self._quote(tensor)}, but it must have at least {_axes(least)}")
        own = shape[: len(shape) - tensor.rank + 1]
        if has_packed_star(tensor):
            if len(own) == 1:  # one row, which need not fill its bytes
                return
            own = (*own[:-1], own[-1] * 8 // tensor.type.bits)
        first, leading = self.leading.setdefault(tensor.shape[0], (tensor, own))
        if own != leading:
            raise ArgumentError(
                f"{self._quote(tensor)}, but its leading axes must be {first.name}'s, {leading}"
            )

    def _check_axis(self, source: Source) -> None:
        size = source.tensor.shape[source.axis]
        length = self.length(size)
        items = -(-length // source.per_item)
        if length >= 0 and items == self._items(source):
            return
        axis = source.axis + len(self._shapes[source.tensor.name]) - source.tensor.rank
        wanted = f"{items} bytes for {length} elements" if source.per_item > 1 and length >= 0 else length
        place = f"axis {axis} must have" if source.axis or not source.tensor.starred else "its rows must be"
        if self.sources.get(source.multiple[0]) == source:
            wanted = f"a multiple of {source.multiple[1]} elements"
            raise ArgumentError(f"{self._quote(source.tensor)}, but {place} {wanted}")
        raise ArgumentError(f"{self._quote(source.tensor)}, but {place} {wanted}{self._explain(size)}")

    def _quote(self, tensor: Tensor) -> str:
        declared = f"{tensor.type}[{'*' * tensor.starred}{', '.join(map(_spell, tensor.shape))}]"
        return f"{tensor.name}: {declared} has the shape {self._shapes[tensor.name]}"

    def _explain(self, expr: Expr) -> str:
        parts = []
        for leaf in inputs_of(expr):
            source = self.sources.get(name_of(leaf))
            parts.append(
                f"{name_of(leaf)} = {self.value(leaf)}" + (f" from {source.tensor}" if source else "")
            )
        return f" ({', '.join(parts)})" if parts else ""


def _axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"
