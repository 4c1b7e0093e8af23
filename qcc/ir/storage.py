"""How values of each type are held in NumPy arrays.

A *code* is one element, unpacked: a `float32` for `f32`, the number itself for an integer, and the bit
pattern for any other type.
"""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any, cast

import numpy as np

from qcc.ir.casts import Array, code_dtype, decode, encode
from qcc.ir.types import IntType, Type

__all__ = [
    "Array",
    "code_dtype",
    "decode",
    "dtype_name",
    "encode",
    "from_bits",
    "numpy_dtype",
    "pack",
    "unpack",
]


def dtype_name(type_: Type) -> str:
    """Return the name of the dtype in which `type_` crosses the API."""
    return "uint8" if type_.is_packed else type_.dtype or code_dtype(type_).name


@cache
def numpy_dtype(type_: Type) -> np.dtype[Any]:
    if dtype_name(type_) not in np.sctypeDict:
        importlib.import_module("ml_dtypes")  # slow to import, and most programs never need it
    return np.dtype(dtype_name(type_))


def from_bits(type_: Type, bits: Array) -> Array:
    """Return the codes whose patterns are the low bits of `bits`, an array of the same item size."""
    dtype = code_dtype(type_)
    spare = dtype.itemsize * 8 - type_.bits
    codes = bits.view(dtype)
    if not spare:
        return codes
    if isinstance(type_, IntType) and type_.signed:
        return cast(Array, codes << dtype.type(spare) >> dtype.type(spare))
    return cast(Array, codes & dtype.type((1 << type_.bits) - 1))


def pack(type_: Type, codes: Array, spare_from: Array | None = None) -> Array:
    """Return codes as they cross the API. The bits after a packed row are zero, or `spare_from`'s."""
    codes = np.asarray(codes, code_dtype(type_))
    if not type_.is_packed:
        return codes.view(numpy_dtype(type_))
    if codes.ndim == 0:
        return pack(type_, codes[None], None if spare_from is None else spare_from[None]).reshape(())
    per_byte = 8 // type_.bits
    length = codes.shape[-1]
    fields = codes.view(np.uint8) & np.uint8((1 << type_.bits) - 1)
    packed = np.zeros((*codes.shape[:-1], -(-length // per_byte)), np.uint8)
    for position in range(per_byte):
        column = fields[..., position::per_byte]
        packed[..., : column.shape[-1]] |= column << position * type_.bits
    used = length * type_.bits % 8
    if used and spare_from is not None:
        packed[..., -1:] |= spare_from[..., -1:] >> used << used
    return packed


def unpack(type_: Type, data: Array, length: int | None = None) -> Array:
    """Return the codes in an array from the API. A packed row has `length` elements, or fills its bytes."""
    if not type_.is_packed:
        return data.view(code_dtype(type_))
    if data.ndim == 0:
        return np.asarray(from_bits(type_, data))
    fields = data[..., None] >> np.arange(0, 8, type_.bits, dtype=np.uint8)
    rows = fields.reshape(*data.shape[:-1], data.shape[-1] * 8 // type_.bits)
    return from_bits(type_, rows[..., :length])
