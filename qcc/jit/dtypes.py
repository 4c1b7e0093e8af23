"""Dtypes by their names. `ml_dtypes` takes longer to import than all else, so it waits until it is needed."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from qcc.ir.casts import code_dtype
from qcc.ir.types import BUILTIN_TYPES, U8, Type
from qcc.jit.locks import compiler_lock

_NAMES = {
    BUILTIN_TYPES[type_name]: name
    for type_name, name in {
        "bool": "bool",
        "f16": "float16",
        "bf16": "bfloat16",
        "e4m3": "float8_e4m3fn",
        "e5m2": "float8_e5m2",
        "e4m3fnuz": "float8_e4m3fnuz",
        "e5m2fnuz": "float8_e5m2fnuz",
        "e3m2": "float6_e3m2fn",
        "e2m3": "float6_e2m3fn",
        "e8m0": "float8_e8m0fnu",
    }.items()
}


@functools.lru_cache(maxsize=256)
def name_of_dtype(dtype: np.dtype[Any]) -> str:
    return dtype.name


def dtype_name(type_: Type) -> str:
    """The name of the dtype in which `type_` crosses the API."""
    return "uint8" if type_.is_packed else _NAMES.get(type_) or name_of_dtype(code_dtype(type_))


def item_bytes(type_: Type) -> int:
    return code_dtype(type_).itemsize


@functools.cache
def named_dtype(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        with compiler_lock():
            importlib.import_module("ml_dtypes")
    return np.dtype(name)


_TYPES: dict[str, Type] = {
    **{dtype_name(type_): type_ for type_ in BUILTIN_TYPES.values()},
    "uint8": U8,
    "float4_e2m1fn_x2": BUILTIN_TYPES["e2m1"],
}


def type_of_dtype(name: str) -> Type | None:
    return _TYPES.get(name)
