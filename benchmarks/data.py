"""Inputs that are the same in every run, and that give no library an edge."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
PROGRAMS = Path(__file__).resolve().parent / "programs"
SAMPLE_TEXT = EXAMPLES.parent / "qcc" / "models" / "alice.txt"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH = 4096
ROW_COUNTS = (1, 16, 512)
SWEPT_ROW_COUNTS = (1, 2, 4, 7, 16, 64, 512)
LAYER_SHAPES = ((576, 1536), (2048, 8192), (4096, 14336), (14336, 4096), (576, 49152), (4095, 1001))  # K, N
_CACHE_LINE = 64
_NOT_IN_NUMPY = ("bfloat16", "float8_e4m3fn", "float8_e5m2")  # torch and ml_dtypes name them alike


def aligned(values: Any, dtype: npt.DTypeLike | None = None) -> Array:
    """Makes a contiguous copy that starts on a cache line, as torch's own tensors do."""
    source = np.asarray(values, dtype)
    room = np.empty(source.nbytes + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    copy = room[start : start + source.nbytes].view(source.dtype).reshape(source.shape)
    copy[...] = source
    return copy


def packed(codes: Array, bits: int) -> Array:
    """Packs codes of 1, 2 or 4 bits into bytes, lowest bits first."""
    fields = codes.reshape(*codes.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)
    return aligned(fields.sum(-1), np.uint8)


@dataclass(frozen=True)
class Convolution:
    """The operands as torch and ONNX index them: x[N, C, H, W], stored channels last, and w[O, C, R, S]."""

    x: Array
    w: Array
    w_scale: Array
    bias: Array  # i32, in steps of `w_scale`
    stride: int
    pad: int
    zero: int  # of x and of the result, which are u8 with a scale of 1

    @property
    def groups(self) -> int:
        return int(self.x.shape[1] // self.w.shape[1])

    @property
    def float_bias(self) -> Array:
        return aligned(self.bias * self.w_scale, np.float32)


class Random:
    def __init__(self, seed: int = 0) -> None:
        self._generator = np.random.default_rng(seed)

    def normal(self, *shape: int, dtype: npt.DTypeLike = np.float32, deviation: float = 1.0) -> Array:
        return aligned(self._generator.standard_normal(shape, np.float32) * np.float32(deviation), dtype)

    def normals(self, *shapes: tuple[int, ...]) -> list[Array]:
        return [self.normal(*shape) for shape in shapes]

    def uniform(self, low: float, high: float, *shape: int, dtype: npt.DTypeLike = np.float32) -> Array:
        return aligned(self._generator.uniform(low, high, shape), dtype)

    def integers(self, low: int, high: int, *shape: int, dtype: Any = np.int32) -> Array:
        return aligned(self._generator.integers(low, high, shape, dtype))

    def bytes(self, *shape: int) -> Array:
        words = self._generator.bit_generator.random_raw(math.prod(shape) // 8 + 1)
        return aligned(np.asarray(words).view(np.uint8)[: math.prod(shape)].reshape(shape))

    def int8(self, *shape: int) -> Array:
        """Draws from the full range, which shows up the libraries that clip."""
        return self.bytes(*shape).view(np.int8)

    def group_ends(self, rows: int, groups: int) -> Array:
        """Puts each row in a random group, and gives where the groups end."""
        return aligned(np.cumsum(self._generator.multinomial(rows, [1 / groups] * groups)))


def to_torch(array: Array) -> Any:
    """Shares the array's memory."""
    import torch

    if array.dtype.name in _NOT_IN_NUMPY:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def to_numpy(value: Any) -> Array:
    name = str(getattr(value, "dtype", ""))
    if name.startswith("torch.") and (name := name.removeprefix("torch.")) in _NOT_IN_NUMPY:
        import torch

        codes: Array = value.view(torch.int8 if value.itemsize == 1 else torch.int16).numpy()
        return np.asarray(codes.view(getattr(ml_dtypes, name)))
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)
