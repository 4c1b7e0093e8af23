"""DLPack in both directions, for every dtype that qcc has. NumPy's own stops at the small floats."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcc.ir.storage import Array
from qcc.jit.dtypes import named_dtype

_CPU = 1
_READ_ONLY, _IS_COPIED = 1, 2

# DLPack's code and width for each dtype.
CODES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}
_NAMES = {code: name for name, code in CODES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32),
        ("device_number", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _ExchangeTable(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("unused", ctypes.c_void_p * 4),
        ("read_tensor", ctypes.c_size_t),
    )


_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """Gives the capsule's tensor, and its flags."""
    if not _capsule_is(capsule, b"dltensor_versioned"):
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    managed = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.version[0] != 1:
        raise BufferError(f"it speaks version {managed.version[0]} of DLPack")
    return managed.tensor, managed.flags


class _Borrowed:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def view_of(
    owner: object,
    address: int,
    item_bytes: int,
    shape: Sequence[int],
    strides: Sequence[int],
    read_only: bool,
) -> Array:
    """Views memory as unsigned integers, and keeps its owner alive. `strides` count items."""
    if 0 in shape:
        return np.empty(shape, f"u{item_bytes}")
    interface = {
        "version": 3,
        "data": (address, read_only),
        "typestr": f"=u{item_bytes}",
        "shape": tuple(shape),
        "strides": tuple(stride * item_bytes for stride in strides) or None,
    }
    return np.asarray(_Borrowed(owner, interface))


def borrow(producer: Any) -> Array:
    """Views the producer's memory."""
    try:
        capsule = producer.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = producer.__dlpack__()
    tensor, flags = _open(capsule)
    if tensor.device != _CPU:
        raise BufferError("it is not in the CPU's memory")
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _NAMES:
        raise BufferError(f"qcc has no type for DLPack's code {tensor.code} with {tensor.bits} bits")
    dtype, shape = named_dtype(_NAMES[tensor.code, tensor.bits]), tuple(tensor.shape[: tensor.rank])
    strides = tensor.strides[: tensor.rank] if tensor.strides else []
    # The capsule stays unconsumed, so that its producer frees the memory when the last view has gone.
    address, read_only = tensor.data + tensor.byte_offset, bool(flags & (_READ_ONLY | _IS_COPIED))
    return view_of(capsule, address, dtype.itemsize, shape, strides, read_only).view(dtype)


class Lent:
    """An array as a producer. A dtype that DLPack cannot name goes as unsigned codes."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._array.view(f"u{self._array.itemsize}").__dlpack__(**options)
        if self._array.dtype.name in CODES:
            _open(capsule)[0].code = CODES[self._array.dtype.name][0]
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


def tensor_reader(array_class: type) -> int:
    """Gives the address of the C function that describes an array of this class, or 0 if it has none."""
    capsule = getattr(array_class, "__dlpack_c_exchange_api__", None)
    if not _capsule_is(capsule, b"dlpack_exchange_api"):
        return 0
    table = _ExchangeTable.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    return int(table.read_tensor) if table.version[0] == 1 else 0
