"""Inputs, and comparison by bits."""

import ml_dtypes
import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_map_only

from tests.npu.reference import cast, decode

F16, F32, BF16 = np.float16, np.float32, ml_dtypes.bfloat16
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
CODES = {
    "uint8": 0,
    "int8": 1,
    "int32": 3,
    "int4": 16,
    "e5m2": 23,
    "e4m3": 24,
    "hif8": 290,
    "e2m1": 296,
    "e1m2": 297,
}


def normal(rng, shape, dtype=F32, size=1.0):
    return (rng.standard_normal(shape) * size).astype(dtype)


def positive(rng, shape, dtype=F32, size=1.0):
    return (rng.uniform(0.1, 1, shape) * size).astype(dtype)


def integers(rng, shape, dtype=np.int8, bound=128):
    return rng.integers(-bound, bound, shape).astype(dtype)


def awkward(rng, shape, dtype):
    """Random rows of many sizes. The first six hold zeros, ties, an infinity, a NaN, tiny and huge values."""
    x = rng.standard_normal(shape).reshape(-1, shape[-1])
    x *= 2.0 ** rng.integers(-6, 7, (len(x), 1))
    info, length = ml_dtypes.finfo(dtype), shape[-1]
    x[0] = np.resize([0.0, -0.0], length)
    x[1] = np.resize([127, 0.5, 1.5, 2.5, -0.5, -2.5, 17, 19, -126.5, 1.0625, 5, 0.25], length)
    x[2, length // 2] = -np.inf
    x[3, -1] = np.nan
    x[4] = rng.integers(-9, 9, length) * float(info.smallest_subnormal)
    x[5] = rng.uniform(-1, 1, length) * float(info.max)
    return x.reshape(shape).astype(dtype)


def fp8(rng, shape, kind):
    """Codes with their values."""
    codes = cast(normal(rng, shape) * 2.0 ** rng.integers(-9, 7, shape), kind)
    return codes, decode(codes, kind)


def column_major(array):
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


def to_torch(array):
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array.copy(order="K"))
    codes = torch.from_numpy(array.copy(order="K").view(f"i{array.itemsize}"))
    return codes.view(getattr(torch, array.dtype.name))


def from_torch(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    if not hasattr(ml_dtypes, name):
        return tensor.numpy()
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy().view(getattr(ml_dtypes, name))


def in_torch(arguments):
    return tree_map_only(np.ndarray, to_torch, arguments)


def assert_same_tensors(actual, expected):
    """Of nested lists, tuples and dicts, whose other contents must be equal."""
    (leaves, structure), (wanted, wanted_structure) = tree_flatten(actual), tree_flatten(expected)
    assert structure == wanted_structure
    for leaf, other in zip(leaves, wanted, strict=True):
        if torch.is_tensor(leaf):
            assert_same(from_torch(leaf), other if isinstance(other, np.ndarray) else from_torch(other))
        else:
            assert leaf == other


def assert_same(actual, expected):
    """The same dtypes, shapes and bits, with all NaNs as one."""
    if isinstance(expected, tuple | list):
        assert type(actual) is type(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    differs = (actual.view(bits) != expected.view(bits)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not differs.any(), (np.argwhere(differs)[:4], actual[differs][:4], expected[differs][:4])
