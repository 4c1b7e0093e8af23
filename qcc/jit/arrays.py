"""Other libraries' arrays as NumPy views, and results of their kind. Torch is used but never imported."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from qcc.ir.errors import ArgumentError
from qcc.ir.storage import Array, dtype_name
from qcc.ir.types import IntType, Type
from qcc.jit import dlpack, native
from qcc.jit.dtypes import item_bytes, name_of_dtype, named_dtype, type_of_dtype

Shape = tuple[int, ...]


class Allocators(NamedTuple):
    """The makers of results. Large ones reuse the memory of dead ones, which saves their page faults."""

    small: Callable[[Shape], Any]
    large: Callable[[Shape], Any]
    large_bytes: int


@functools.cache
def _numpy_allocators(name: str) -> Allocators:
    dtype = named_dtype(name)

    def large(shape: Shape) -> Array:
        return np.ndarray(shape, dtype, native.result_buffer(math.prod(shape) * dtype.itemsize))

    return Allocators(functools.partial(np.empty, dtype=dtype), large, 128 << 10)


@functools.cache
def _torch_allocators(torch: Any, name: str) -> Allocators:
    dtype = getattr(torch, name)

    def large(shape: Shape) -> Any:
        buffer = native.result_buffer(math.prod(shape) * dtype.itemsize)
        return torch.frombuffer(buffer, dtype=dtype).resize_(shape)

    # The threshold is higher, since torch cannot grow a tensor whose memory is not its own.
    return Allocators(torch.empty(0, dtype=dtype, device="cpu").new_empty, large, 1 << 20)


def lost_meaning(array: object) -> str | None:
    """Describes a NumPy array whose values are more than its bytes, and says what to pass."""
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        return "a masked array, whose mask would be dropped; call .filled(value)"
    if isinstance(array, np.ndarray) and type(array).__array_ufunc__ is not np.ndarray.__array_ufunc__:
        return f"a {type(array).__name__}, which has its own arithmetic; np.asarray gives its bare numbers"
    return None


class Family:
    """One library's arrays. This class is NumPy's."""

    def view(self, value: Any) -> tuple[Array, str]:
        """Gives the memory of `value`, and the library's name for its dtype."""
        if problem := lost_meaning(value):
            raise BufferError(f"it is {problem}")
        return np.asarray(value), name_of_dtype(value.dtype)

    def lends_a_copy(self, value: Any, view: Array) -> bool:
        """Tells whether a write to `view`, which was taken of `value`, would miss `value`."""
        return False

    def dtype_name(self, type_: Type) -> str:
        return dtype_name(type_)

    def allocators(self, type_: Type) -> Allocators:
        return _numpy_allocators(dtype_name(type_))

    def finish(self, result: Any) -> Any:
        """Turns a result that has been filled into what the caller gets."""
        return result

    def cast_advice(self, name: str, type_: Type, method: str = "astype") -> str:
        dtype = named_dtype(dtype_name(type_))
        module = "np" if dtype.type.__module__ == "numpy" else "ml_dtypes"
        return f"{name}.{method}({module}.{dtype.type.__name__})"


class Torch(Family):
    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def view(self, value: Any) -> tuple[Array, str]:
        torch = self._torch
        if value.device.type != "cpu":
            raise BufferError(f"it is on the device {value.device}; move it with .cpu()")
        if value.layout is not torch.strided or value.is_nested or value.is_quantized or value.is_complex():
            raise BufferError("it is sparse, nested, quantized or complex, and not a plain tensor")
        if value.is_neg():
            raise BufferError("it is negated lazily; call .resolve_neg()")
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise BufferError(f"a {type(value).__name__} is more than its memory; pass a plain tensor")
        if torch._C._functorch.is_functorch_wrapped_tensor(value) or torch._is_functional_tensor(value):
            raise BufferError("a torch.func transform has wrapped it; wrap the op in qcc.torch.custom_op")
        if value.numel() and (value._is_zerotensor() or not value.untyped_storage().nbytes()):
            raise BufferError("it has no memory")
        # After `value.numpy()`, torch would never let the caller resize the tensor.
        bits = dlpack.view_of(value, value.data_ptr(), value.itemsize, value.shape, value.stride(), False)
        return bits, str(value.dtype).removeprefix("torch.")

    def dtype_name(self, type_: Type) -> str:
        name = super().dtype_name(type_)
        return name if hasattr(self._torch, name) else f"uint{item_bytes(type_) * 8}"

    def allocators(self, type_: Type) -> Allocators:
        return _torch_allocators(self._torch, self.dtype_name(type_))

    def cast_advice(self, name: str, type_: Type, method: str = "to") -> str:
        return f"{name}.{method}(torch.{self.dtype_name(type_)})"


class Producer(Family):
    """Any other library that speaks DLPack. Results are NumPy's unless it has a `from_dlpack`."""

    def __init__(self, value: Any) -> None:
        if hasattr(value, "__array_namespace__"):
            namespace = value.__array_namespace__()
        else:
            namespace = sys.modules.get(type(value).__module__.partition(".")[0])
        self._from_dlpack = getattr(namespace, "from_dlpack", None)

    def view(self, value: Any) -> tuple[Array, str]:
        return super().view(dlpack.borrow(value))

    def lends_a_copy(self, value: Any, view: Array) -> bool:
        # Not every producer sets DLPack's flag for a copy. But two copies cannot have one address.
        return bool(view.size) and dlpack.borrow(value).ctypes.data != view.ctypes.data

    def dtype_name(self, type_: Type) -> str:
        name = super().dtype_name(type_)
        return name if name in dlpack.CODES else "uint8"

    def finish(self, result: Any) -> Any:
        return self._from_dlpack(dlpack.Lent(result)) if self._from_dlpack else result

    def cast_advice(self, name: str, type_: Type, method: str = "cast") -> str:
        return f"a {method} of {name} to {self.dtype_name(type_)}"


NUMPY = Family()
_torch_family = functools.cache(Torch)


def family_of(value: object) -> Family | None:
    if isinstance(value, np.ndarray | np.generic):
        return NUMPY
    torch = sys.modules.get("torch")
    if isinstance(value, getattr(torch, "Tensor", ())):
        return _torch_family(torch)
    return Producer(value) if hasattr(value, "__dlpack__") else None


def has_torch_tensor(values: Iterable[object]) -> bool:
    """Looks for a torch tensor among the values, and in the lists and tuples among them."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    return any(
        isinstance(each, tensor)
        for value in values
        for each in (value if isinstance(value, list | tuple) else (value,))
    )


class Given(NamedTuple):
    """An array argument."""

    value: Any
    array: Array  # its items may be integers of the same width
    dtype_name: str
    family: Family

    @property
    def type(self) -> Type | None:
        """The type that its dtype suggests."""
        return type_of_dtype(self.dtype_name)

    @property
    def typed(self) -> Array:
        """The array in its own dtype, if NumPy can have that."""
        if self.family is NUMPY or not (self.dtype_name in dlpack.CODES or self.dtype_name in np.sctypeDict):
            return self.array
        return self.array.view(named_dtype(self.dtype_name))

    def holds(self, type_: Type) -> bool:
        return self.dtype_name == self.family.dtype_name(type_) or self.type == type_


def read_array(name: str, value: object) -> Given:
    family = family_of(value)
    if family is None:
        advice = "; wrap it in np.asarray" if isinstance(value, list | tuple | int | float) else ""
        raise ArgumentError(f"{name} must be an array, not {type(value).__name__}{advice}")
    try:
        return Given(value, *family.view(value), family)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} cannot be used: {error}") from None


def check_dtype(name: str, given: Given, type_: Type, is_output: bool = False, reason: str = "") -> None:
    if given.holds(type_):
        return
    wanted = given.family.dtype_name(type_)
    are_codes = wanted.startswith("uint") and type_of_dtype(wanted) != type_
    if type_.is_packed:
        advice = f"pack {8 // type_.bits} codes into each uint8 along the last axis, lowest bits first"
    elif are_codes:
        advice = f"pass its codes as {wanted}"
    elif is_output:
        advice = f"pass an array of {wanted}"
    else:
        advice = _conversion_advice(name, given, type_)
    raise ArgumentError(f"{name} must be {type_}{reason}, but its dtype is {given.dtype_name}; {advice}")


def _conversion_advice(name: str, given: Given, type_: Type) -> str:
    """Checkpoints keep floats as integer codes, so a cast of integers to floats is never suggested."""
    if "int" not in given.dtype_name or isinstance(type_, IntType):
        return f"use {given.family.cast_advice(name, type_)}"
    if given.array.itemsize == item_bytes(type_) < 4:
        return f"if it holds the codes of {type_}, use {given.family.cast_advice(name, type_, 'view')}"
    return (
        f"pass the values that it stands for as {given.family.dtype_name(type_)}, decoded if it holds codes"
    )


def allocate(name: str, family: Family, type_: Type, shape: Shape, recycled: bool = False) -> Given:
    small, large, large_bytes = family.allocators(type_)
    is_large = recycled and math.prod(shape) * item_bytes(type_) >= large_bytes
    try:
        return read_array(name, (large if is_large else small)(shape))
    except (MemoryError, OverflowError, RuntimeError, TypeError, ValueError):
        raise MemoryError(f"there is not enough memory for {name}, of shape {shape}") from None
