"""The Python side of runtime/python/dispatch.c, which repeats a call without running Python."""

from __future__ import annotations

import ctypes
import enum
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qcc.jit import native

MAX_VALUES, MAX_SLOTS, MAX_REGISTERS = 96, 64, 512
NO_AXIS = -1
_STEP_WORDS = 12
_WRITEABLE = 0x400
_HEAD_BYTES = object.__basicsize__  # twice as many without the GIL

Plan = tuple[Any, ...]
Dispatch = Callable[[tuple[Plan, ...], tuple[Any, ...], dict[str, Any]], Any]

Step = enum.IntEnum(
    "Step",
    "KEYWORD HOLD UNPACK SAME GATHER ASK TELL TENSOR REAL INTEGER ELEMENT CELL RESIZE "
    "CONSTANT SHAPE SCALAR ADD SUB MUL FLOORDIV MOD MIN MAX EXPECT APART GIVEN ALLOCATE",
    start=0,
)


class Steps:
    """A plan being written. It keeps alive the objects whose addresses it holds."""

    def __init__(self) -> None:
        self.registers = 0
        self._steps: list[bytes] = []
        self._objects: list[object] = []

    def address(self, value: object) -> int:
        self._objects.append(value)
        return id(value)

    def add(self, step: Step, *operands: int) -> None:
        self._steps.append(_words(step, *operands).ljust(8 * _STEP_WORDS, b"\0"))

    def compute(self, step: Step, *operands: int) -> int:
        """Adds a step that sets a register, and gives that register's number."""
        self.add(step, *operands)
        self.registers += 1
        return self.registers - 1

    def finish(self, *header: int) -> Plan:
        return _words(*header, len(self._steps)) + b"".join(self._steps), *self._objects


def _words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}Q", *(value % (1 << 64) for value in values))


class _Array(ctypes.Structure):
    """A NumPy array, from the last word of its head."""

    _fields_ = (
        ("type", ctypes.c_size_t),
        ("data", ctypes.c_size_t),
        ("rank", ctypes.c_int),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("base", ctypes.c_size_t),
        ("dtype", ctypes.c_size_t),
        ("flags", ctypes.c_int),
    )


def _layouts_are_as_declared() -> bool:
    """Tells whether runtime/python/objects.h is right about this Python and this NumPy."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little" or sys.maxsize < 1 << 62:
        return False
    array = np.zeros((3, 10), np.int16)[:, 1::2]
    seen = _Array.from_address(id(array) + _HEAD_BYTES - 8)
    fields = seen.type, seen.data, seen.rank, seen.base, seen.dtype
    if fields != (id(np.ndarray), array.ctypes.data, 2, id(array.base), id(array.dtype)):
        return False
    writable = seen.flags
    array.flags.writeable = False
    return (*seen.shape[:2], *seen.strides[:2], writable - seen.flags) == (3, 5, 20, 4, _WRITEABLE)


@functools.cache
def dispatcher() -> Dispatch | None:
    """Gives the C function that follows plans, or None where every call must go the general way."""
    if not (native.is_current() and _layouts_are_as_declared()):
        return None
    runtime = native.runtime()
    names = ctypes.PYFUNCTYPE(ctypes.c_char_p)(runtime.address("qcc_python_names"))().decode().split()
    addresses = _words(*(ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)) for name in names))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_size_t)
    made: Dispatch = make(runtime.address("qcc_make_dispatch"))(addresses, _HEAD_BYTES)
    return made
