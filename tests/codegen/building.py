"""Writing loop IR by hand."""

from typing import NamedTuple

import numpy as np

from qcc.ir import loops
from qcc.ir.expr import as_expr, const
from qcc.ir.tensor import Op, Role, Tensor
from qcc.ir.types import F16, F32, I8, I16, I32, I64, U8, U16

DTYPES = {
    **{I8: np.int8, U8: np.uint8, I16: np.int16, U16: np.uint16, I32: np.int32, I64: np.int64},
    **{F16: np.float16, F32: np.float32},
}
_ELEMENTS = {np.dtype(dtype): element for element, dtype in DTYPES.items()} | {np.dtype(np.float16): U16}


class Case(NamedTuple):
    """A kernel, its arguments, and what the last of them holds afterwards."""

    kernel: loops.Kernel
    arrays: list[np.ndarray]
    expected: np.ndarray
    keeps_nans: bool = True  # else all NaNs are one


def buffers_for(*arrays):
    return [loops.Buffer("abcdefgh"[slot], _ELEMENTS[array.dtype]) for slot, array in enumerate(arrays)]


def kernel(buffers, *body, prepare=None, kept_slots=0, tables=()):
    """A kernel whose arguments are `buffers`."""
    tensors = tuple(Tensor(buffer.name, buffer.element, (const(0),), Role.INOUT) for buffer in buffers)
    arguments = tuple(loops.Argument(buffer, slot) for slot, buffer in enumerate(buffers))
    prepare = prepare and (*arguments, *prepare)
    return loops.Kernel(Op("test", tensors, (), (), ()), (*arguments, *body), prepare, kept_slots, (), tables)


def length(slot):
    """An argument's first dimension, which the C compiler cannot know."""
    return loops.setting(loops.Setting("shape", slot, 0))


def loop(count, body, name="i"):
    """`body` makes the instructions from the counter."""
    counter = loops.Variable(name, I64)
    return loops.For(counter, const(0), as_expr(count), tuple(body(counter.expr)))


def get(buffer, offset, *span, vector=False, element=None):
    return loops.read(loops.MemoryAccess(buffer, element or buffer.element, vector), as_expr(offset), *span)


def put(buffer, offset, value, count=None, *, vector=False, element=None):
    return loops.Write(
        loops.MemoryAccess(buffer, element or buffer.element, vector), as_expr(offset), value, count
    )


def random_bits(dtype, *shape, seed=0):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def assert_same_bits(found, expected, label="", keeps_nans=True):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    bits = f"u{found.itemsize}"
    differs = found.view(bits) != expected.view(bits)
    if not keeps_nans:
        differs &= (found == found) | (expected == expected)
    places = [tuple(place) for place in np.argwhere(differs)[:5].tolist()]
    assert not places, f"{label}: {[f'{found[at]!r} at {at}, not {expected[at]!r}' for at in places]}"
