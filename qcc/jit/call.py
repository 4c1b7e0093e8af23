"""The general way of calling: check every argument, then run the kernel or the interpreter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qcc.ir.errors import ArgumentError, CompileError
from qcc.ir.machine import Specialization
from qcc.ir.storage import Array, pack, unpack
from qcc.ir.tensor import Role, Tensor
from qcc.jit import layout, native
from qcc.jit.arrays import NUMPY, Family, Given, Shape, allocate, check_dtype, family_of, read_array
from qcc.jit.entry import Descriptor, Entry, Kept
from qcc.jit.kernels import Kernels, Request
from qcc.jit.locks import compiler_lock
from qcc.jit.scalars import scalar_code
from qcc.jit.signature import Matched, Signature, Static
from qcc.jit.sizes import Sizes


@dataclass(frozen=True)
class Known:
    """What is remembered of the arguments that only `prepare` sees."""

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    scalars: Mapping[str, Any] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)

    @property
    def names(self) -> frozenset[str]:
        return frozenset({*self.shapes, *self.scalars})


NOTHING_KNOWN = Known()


def is_array(tensor: Tensor) -> bool:
    """Tells whether an argument is passed as memory, and not as a number."""
    return tensor.rank > 0 or tensor.is_output


def read_arrays(signature: Signature, values: Mapping[str, Any]) -> dict[str, Given]:
    """Reads the arguments that are arrays, or have to be."""
    params = signature.declaration.params
    numbers = {param.name for param in params if param.is_scalar and not param.inout}
    return {
        name: read_array(name, value)
        for name, value in values.items()
        if name not in numbers or family_of(value)
    }


def resolve_statics(
    signature: Signature, named: Mapping[str, Static], arrays: Mapping[str, Given]
) -> dict[str, Static]:
    givers, statics = signature.infer_types(named, arrays), dict(named)
    for static in filter(givers.__contains__, signature.statics):
        statics[static] = signature.type_from(static, givers[static], arrays[givers[static]], statics)
    return statics


class Arguments:
    """Some or all of an instance's arguments, with their types checked."""

    def __init__(self, kernels: Kernels, signature: Signature, matched: Matched, known: Known) -> None:
        self.values = matched.values
        self.known = known
        self.arrays = read_arrays(signature, self.values)
        self.givers = signature.infer_types(matched.statics, self.arrays)
        statics = resolve_statics(signature, matched.statics, self.arrays)
        self.instance = kernels.instance(signature.declaration.name, statics)
        for name in sorted(set(signature.statics) - dict(self.instance.statics).keys()):
            raise ArgumentError(
                f"nothing gives the compile-time parameter {name}; pass it by name, as {name}=..."
            )
        try:
            self.op = kernels.op(self.instance)
        except CompileError as error:
            raise CompileError(f"{error}\nnote: {self._describe_choices(signature, statics)}") from None
        self.tensors = [t for t in self.op.arguments if t.name in self.values and is_array(t)]
        self._check_dtypes(signature)
        numbers = {**known.scalars, **self.values}
        scalars = {
            t.name: scalar_code(t.name, numbers[t.name], t.type)
            for t in self.op.params
            if t.name in numbers and not is_array(t)
        }
        shapes = {tensor.name: self.arrays[tensor.name].array.shape for tensor in self.tensors}
        for tensor in self.tensors:
            if tensor.role is Role.INOUT and not tensor.rank and self.arrays[tensor.name].array.size == 1:
                scalars[tensor.name] = scalar_code(tensor.name, self.values[tensor.name], tensor.type)
        self.sizes = Sizes(self.op, {**known.shapes, **shapes}, scalars, known.dims)

    def _describe_choices(self, signature: Signature, statics: Mapping[str, Static]) -> str:
        """Says what the call chose. An error that loading did not find comes from that."""
        choices = [
            f"{name} = {value}" + (f" from {self.givers[name]}" if name in self.givers else "")
            for name, value in statics.items()
        ]
        return f"{signature.name} was called with {', '.join(choices) or 'its defaults'}"

    def _check_dtypes(self, signature: Signature) -> None:
        declared = (*signature.declaration.params, *signature.declaration.results)
        type_names = {param.name: param.type_name for param in declared}
        for tensor in self.tensors:
            giver = self.givers.get(type_names[tensor.name])
            reason = f", as {giver} is" if giver not in (None, tensor.name) else ""
            check_dtype(tensor.name, self.arrays[tensor.name], tensor.type, tensor.is_output, reason)


class Call(Arguments):
    """All the arguments, fully checked."""

    def __init__(self, kernels: Kernels, signature: Signature, matched: Matched, known: Known) -> None:
        super().__init__(kernels, signature, matched, known)
        left_out = [t for t in self.op.params if t.name not in self.values and t.name not in known.names]
        self.omitted = frozenset(tensor.name for tensor in left_out if tensor.rank)
        self.sizes.check()
        for tensor in left_out:
            self.sizes.declared_lengths(tensor)
            if not tensor.rank:
                self.sizes.scalars[tensor.name] = self.sizes.default_code(tensor)
        self._outputs = {t.name: self.arrays[t.name].array for t in self.tensors if t.is_output}
        self._result_shapes = {result.name: self.sizes.declared_shape(result) for result in self.op.results}
        self._check_outputs()
        passed = [tensor.name for tensor in self.tensors if tensor.name not in signature.taken]
        self.family: Family = self.arrays[passed[0]].family if passed else NUMPY

    def place(self, plain: bool = False) -> dict[str, layout.Placed]:
        return {
            tensor.name: layout.place(
                tensor, self.arrays[tensor.name].array, self._is_overwritten(tensor), plain
            )
            for tensor in self.tensors
        }

    def place_plainly(self) -> dict[str, layout.Placed]:
        """Gives last axes of stride 1 and writes defaults out, for the kernel with no specialization."""
        placed = self.place(plain=True)
        for tensor in self.op.params:
            if tensor.name in self.omitted:
                codes = np.full(self.sizes.declared_lengths(tensor), self.sizes.default_code(tensor))
                placed[tensor.name] = layout.Placed(pack(tensor.type, codes), tensor.rank - 1, is_copy=True)
        return placed

    def request(self, placed: Mapping[str, layout.Placed]) -> Request:
        unit_axes = tuple(
            (tensor.name, placed[tensor.name].unit_axis)
            for tensor in self.tensors
            if tensor.rank and placed[tensor.name].unit_axis != tensor.rank - 1
        )
        return Request(
            self.instance, Specialization(unit_axes, self.omitted.difference(placed), self.known.names)
        )

    def run(
        self, kernels: Kernels, placed: Mapping[str, layout.Placed], entry: Entry, kept: Kept | None
    ) -> Any:
        fresh = self._allocate(recycled=native.is_current())
        everywhere = {
            t.name: layout.place(t, fresh[t.name].array) for t in self.op.results if t.name in fresh
        }
        everywhere.update(placed)
        entry.run(kernels.context(), [self._describe(t, everywhere) for t in self.op.arguments], kept)
        for name, array in self._outputs.items():
            if placed[name].is_copy:
                array[...] = placed[name].array.reshape(array.shape)
        return self._results(fresh)

    def interpret(self) -> Any:
        fresh = self._allocate(recycled=False)
        codes = dict(self.sizes.scalars)
        for tensor in self.tensors:
            if tensor.role is not Role.RESULT:
                codes[tensor.name] = self._codes(tensor)
        with compiler_lock():
            from qcc.ir.interpreter import interpret

            outputs = interpret(self.op, codes, self.sizes.dims)
        for tensor in self.op.arguments:
            if tensor.is_output:
                _store(
                    tensor, outputs[tensor.name], (fresh.get(tensor.name) or self.arrays[tensor.name]).array
                )
        return self._results(fresh)

    def _codes(self, tensor: Tensor) -> Array:
        array = self.arrays[tensor.name].array
        if not (array.dtype.isnative and array.flags.aligned):
            array = layout.place(tensor, array).array
        array = array.reshape(layout.flat_shape(tensor, self.arrays[tensor.name].array.shape))
        return unpack(tensor.type, array, self.sizes.lengths(tensor)[-1] if tensor.rank else None)

    def _check_outputs(self) -> None:
        for name, array in self._outputs.items():
            if isinstance(self.values[name], np.generic):
                raise ArgumentError(
                    f"{name} is written in place, so it must be an array; use np.array({name})"
                )
            if self.arrays[name].family.lends_a_copy(self.values[name], array):
                raise ArgumentError(f"{name} is written in place, but its library lends only a copy of it")
            if self._result_shapes.get(name, array.shape) != array.shape:
                wanted = self._result_shapes[name]
                raise ArgumentError(f"out has the shape {array.shape}, but the result {name} has {wanted}")
        layout.check_outputs(self._outputs)

    def _is_overwritten(self, tensor: Tensor) -> bool:
        array = self.arrays[tensor.name].array
        return not tensor.is_output and any(
            layout.overlap(array, output) for output in self._outputs.values()
        )

    def _allocate(self, recycled: bool) -> dict[str, Given]:
        shapes = self._result_shapes
        return {
            result.name: allocate(result.name, self.family, result.type, shapes[result.name], recycled)
            for result in self.op.results
            if result.name not in self.values
        }

    def _describe(self, tensor: Tensor, placed: Mapping[str, layout.Placed]) -> Descriptor | None:
        if tensor.name in self.omitted - placed.keys() or tensor.name in self.known.names:
            return None
        if not is_array(tensor):
            return Descriptor.of(self.sizes.scalars[tensor.name])
        array, unit_axis, _ = placed[tensor.name]
        return Descriptor(array, self.sizes.declared_lengths(tensor), unit_axis)

    def _results(self, fresh: Mapping[str, Given]) -> Any:
        results = tuple(
            self.family.finish(fresh[result.name].value) if result.name in fresh else self.values[result.name]
            for result in self.op.results
        )
        return results if len(results) > 1 else results[0] if results else None


def _store(tensor: Tensor, codes: Array, array: Array) -> None:
    old = array.reshape(layout.flat_shape(tensor, array.shape)) if tensor.role is Role.INOUT else None
    array[...] = pack(tensor.type, codes, old).reshape(array.shape).view(layout.native_dtype(array))
