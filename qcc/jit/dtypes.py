"""Dtypes by their names. `ml_dtypes` takes longer to import than all else, so it waits until it is needed."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from qcc.ir.casts import code_dtype
from qcc.ir.storage import dtype_name
from qcc.ir.types import BUILTIN_TYPES, U8, Type
from qcc.jit.locks import compiler_lock


@functools.lru_cache(maxsize=256)
def name_of_dtype(dtype: np.dtype[Any]) -> str:
    return dtype.name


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
