"""Element types, and the integer codes that name them in arguments."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from qcc.npu._errors import choose, either, flag, invalid

TypeCode = object  # an integer code, or a dtype of torch or NumPy
Size = int  # one that torch.compile may leave open


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    q: str  # its name in the language
    storage: np.dtype[Any]
    codes: tuple[int, ...]  # torch's ScalarTypes, and 256 + CANN's id; errors show the first

    def __repr__(self) -> str:
        return self.name


BOOL = DType("bool", "bool", np.dtype(np.bool_), (11, 268))
UINT8 = DType("uint8", "u8", np.dtype(np.uint8), (0, 13, 260))
INT8 = DType("int8", "i8", np.dtype(np.int8), (1, 12, 258))
INT16 = DType("int16", "i16", np.dtype(np.int16), (2, 262))
INT32 = DType("int32", "i32", np.dtype(np.int32), (3, 14, 259))
INT64 = DType("int64", "i64", np.dtype(np.int64), (4, 265, 266, 29))
FLOAT16 = DType("float16", "f16", np.dtype(np.float16), (5, 257))
FLOAT32 = DType("float32", "f32", np.dtype(np.float32), (6, 256))
BFLOAT16 = DType("bfloat16", "bf16", np.dtype(ml_dtypes.bfloat16), (15, 283))
E5M2 = DType("float8_e5m2", "e5m2", np.dtype(ml_dtypes.float8_e5m2), (23, 291))
E4M3 = DType("float8_e4m3fn", "e4m3", np.dtype(ml_dtypes.float8_e4m3fn), (24, 292))
E8M0 = DType("float8_e8m0fnu", "e8m0", np.dtype(ml_dtypes.float8_e8m0fnu), (293, 44))
HIFLOAT8 = DType("hifloat8", "hif8", np.dtype(np.uint8), (290,))
INT4 = DType("int4", "i4", np.dtype(np.uint8), (16, 285, 40))
E2M1 = DType("float4_e2m1fn_x2", "e2m1", np.dtype(np.uint8), (296, 45))
E1M2 = DType("float4_e1m2fn_x2", "e1m2", np.dtype(np.uint8), (297,))

HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32)
FP8 = (E4M3, E5M2)
FP4 = (E2M1, E1M2)
NIBBLES = (INT4, *FP4)
BYTE_TARGETS = (INT8, *FP8, HIFLOAT8)
INDICES = (INT32, INT64)

_ALL = (BOOL, UINT8, INT16, INT32, INT64, *FLOATS, E8M0, *BYTE_TARGETS, *NIBBLES)
_BY_CODE = {code: dtype for dtype in _ALL for code in dtype.codes}
BYTE_WIDE = tuple(dtype for dtype in _ALL if dtype.storage.itemsize == 1 and dtype is not BOOL)
_BY_NAME = {dtype.name: dtype for dtype in _ALL} | {"uint64": INT64}
_CODE_BY_NAME = {name: dtype.codes[0] for name, dtype in _BY_NAME.items()}
_CODE_BY_NAME |= {"qint8": 12, "quint8": 13, "qint32": 14, "quint4x2": 16}


@functools.lru_cache(maxsize=256, typed=True)
def name_of(dtype: Hashable) -> str:
    """Gives the name that torch and NumPy share."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


@functools.lru_cache(maxsize=256, typed=True)
def stored_type(dtype: Hashable) -> DType | None:
    """Gives the type of a tensor with this dtype. A dtype called int4 is not packed, so it has none."""
    name = str(dtype).removeprefix("torch.")
    return None if name == INT4.name else _BY_NAME.get(name)


def code_of(value: object) -> int | None:
    """Gives the code of a dtype argument: a code already, or a dtype of torch or NumPy."""
    if isinstance(value, int | np.integer):
        return int(value)
    return (
        None
        if isinstance(value, str) or not isinstance(value, Hashable)
        else _CODE_BY_NAME.get(name_of(value))
    )


def dtype_argument(
    name: str, value: object, allowed: Sequence[DType], default: DType | None = None, context: str = ""
) -> DType:
    code = code_of(value) if value is not None else None
    dtype = default if value is None else None if code is None else _BY_CODE.get(code)
    if dtype is None or dtype not in allowed:
        options = either(f"{option} ({option.codes[0]})" for option in allowed)
        given = repr(value) if dtype is None else f"{dtype} ({value!r})"
        if code is not None and code < 0:  # scripts match upstream's words
            given += " (Input dst_type must be valid, but got UNKNOWN_SCALAR)"
        raise invalid(name, options + context, given)
    return dtype


def packing_target(name: str, value: object, allowed: Sequence[DType] = BYTE_TARGETS) -> DType:
    """Gives a quantizer's target, int8 by default; int32 stands for the int4 values in it."""
    target = dtype_argument(name, value, (*allowed, INT4, INT32), INT8)
    return INT4 if target is INT32 else target


_ROUNDING = {"rint": "round_even", "round": "round_away", "floor": "round_floor", "hybrid": "round_hybrid"}


def rounding(round_mode: object, target: DType) -> str:
    """Gives the library's rule for a `round_mode`, which must suit the type."""
    if target is HIFLOAT8:
        modes: tuple[str, ...] = ("round", "hybrid")
    else:
        modes = ("rint", "floor", "round") if target in FP4 else ("rint",)
    return _ROUNDING[choose("round_mode", round_mode, modes, f" for {target.name}")]


def scaling(div_mode: object) -> str:
    """Gives the library's rule for a `div_mode`."""
    return "divide_by" if flag("div_mode", div_mode) else "multiply_by"


def quantization_limit(dst_type_max: object, target: DType, free: bool = False) -> float | None:
    """Gives what replaces the type's largest value as the image of a block's peak, if anything does."""
    if target is not HIFLOAT8:
        return choose("dst_type_max", dst_type_max, (0.0,), f" for {target.name}") or None
    if not free:
        return choose("dst_type_max", dst_type_max, (0.0, 15.0, 56.0, 224.0, 32768.0)) or None
    if not isinstance(dst_type_max, int | float | np.floating) or not 0 <= dst_type_max <= 32768:
        raise invalid("dst_type_max", "in 0..32768", repr(dst_type_max))
    return float(dst_type_max) or None
