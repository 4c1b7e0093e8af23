"""What each pointwise node computes, on arrays that broadcast.

Values are codes, except that a `bool` is NumPy's. An `f32` NaN that arithmetic makes has whatever bits the
machine gave it, until `settled` replaces it, just before anything that could tell.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from qcc.ir.expr import CastMode, Expr, Kind
from qcc.ir.storage import code_dtype, decode, encode, from_bits
from qcc.ir.tensor import Tensor
from qcc.ir.types import BOOL, F32, IntType, Type

Value = Any  # an array, or one of NumPy's scalars
Function = Callable[..., Value]

_QUIET_NAN = np.uint32(0x7FC00000).view(np.float32)
_KEEP_BITS = (Kind.CONST, Kind.LOAD, Kind.WHERE, Kind.BITCAST)
_BELOW_F32_TIE = np.int64((1 << 28) - 1)

_UFUNCS: dict[Kind, Function] = {
    Kind.ADD: np.add,
    Kind.SUB: np.subtract,
    Kind.MUL: np.multiply,
    Kind.DIV: np.divide,
    Kind.FLOORDIV: np.floor_divide,
    Kind.MOD: np.mod,
    Kind.NEG: np.negative,
    Kind.ABS: np.abs,
    Kind.MIN: np.minimum,
    Kind.MAX: np.maximum,
    Kind.AND: np.bitwise_and,
    Kind.OR: np.bitwise_or,
    Kind.XOR: np.bitwise_xor,
    Kind.NOT: np.logical_not,
    Kind.LT: np.less,
    Kind.LE: np.less_equal,
    Kind.EQ: np.equal,
    Kind.NE: np.not_equal,
    Kind.SQRT: np.sqrt,
    Kind.FLOOR: np.floor,
    Kind.CEIL: np.ceil,
    Kind.ROUND: np.rint,
}


def value_dtype(type_: Type) -> np.dtype[Any]:
    return np.dtype(np.bool_) if type_ == BOOL else code_dtype(type_)


def constant(node: Expr) -> Value:
    if node.type == F32:
        return np.uint32(node.attr).view(np.float32)
    return value_dtype(node.type).type(node.attr)


def constant_elements(tensor: Tensor) -> Value:
    """Return the codes of a constant tensor, flat."""
    values = np.array([constant(element) for element in tensor.data])
    return values.astype(np.float32) if tensor.type == F32 else encode(tensor.type, values, saturate=False)


def settled(node: Expr) -> Function:
    """Return the function that gives a value of `node` its exact bits."""
    return _quieten if node.type == F32 and node.kind not in _KEEP_BITS else _unchanged


def reader(type_: Type) -> Function:
    """Return the function from stored bits to values."""
    if type_ == BOOL:
        return lambda bits: bits.view(np.uint8) != 0
    return lambda bits: from_bits(type_, bits)


def pointwise(node: Expr) -> Function:
    """Return the function from the values of a node's arguments to its own."""
    kind, type_ = node.kind, node.type
    if kind in (Kind.MIN, Kind.MAX) and type_ == F32:
        return _float_minimum if kind is Kind.MIN else _float_maximum
    if kind in _UFUNCS:
        return _UFUNCS[kind]
    match kind:
        case Kind.FMA:
            return lambda a, b, addend: add_product(exact_product(a, b), addend)
        case Kind.SHL | Kind.SHR:
            shift = np.left_shift if kind is Kind.SHL else np.right_shift
            mask = code_dtype(type_).type(type_.bits - 1)
            return lambda value, count: shift(value, count & mask)
        case Kind.POPCOUNT:
            return _popcount
        case Kind.WHERE:
            first, second = map(settled, node.args[1:])
            return lambda condition, chosen, otherwise: np.where(condition, first(chosen), second(otherwise))
        case Kind.CAST:
            return _cast(node.args[0].type, type_, node.attr)
        case Kind.BITCAST:
            return _bitcast(node.args[0], type_)
        case Kind.CODE | Kind.FROM_CODE:
            return _conversion(type_)
    raise TypeError(f"{kind.name} is not part of the tensor IR")


def exact_product(a: Value, b: Value) -> Value:
    return a.astype(np.float64) * b.astype(np.float64)


def add_product(product: Value, addend: Value) -> Value:
    """Return an exact product plus an `f32`, rounded once."""
    addend = addend.astype(np.float64)
    total = product + addend
    bits = total.view(np.int64)
    # Rounding twice only goes wrong if the first lands on a tie of the second. Such a sum is moved
    # one step toward the true one, whose side Knuth's two-sum gives.
    may_tie = bits & _BELOW_F32_TIE == 0
    if np.count_nonzero(may_tie):
        added = total - product
        outward = ((product - (total - added)) + (addend - added)) * total
        total = (bits + (may_tie & (outward > 0)) - (may_tie & (outward < 0))).view(np.float64)
    return total.astype(np.float32)


def _unchanged(value: Value) -> Value:
    return value


def _quieten(value: Value) -> Value:
    return np.where(np.isnan(value), _QUIET_NAN, value)


def _float_minimum(a: Value, b: Value) -> Value:
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def _float_maximum(a: Value, b: Value) -> Value:
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def _popcount(value: Value) -> Value:
    octets = np.ascontiguousarray(value)[..., None].view(np.uint8)
    return np.unpackbits(octets, axis=-1).sum(axis=-1, dtype=value.dtype).reshape(value.shape)


def _conversion(type_: Type) -> Function:
    dtype = value_dtype(type_)
    return lambda value: value.astype(dtype)


@cache
def _cast(source: Type, target: Type, mode: CastMode) -> Function:
    if isinstance(source, IntType):
        fits = isinstance(target, IntType) and target.min <= source.min and source.max <= target.max
        if fits or (target == F32 and mode.rounding == "even"):
            return _conversion(target)
    elif target == F32 and not mode.saturate:
        return lambda codes: decode(source, codes)
    dtype = value_dtype(target)
    return lambda codes: encode(target, decode(source, codes), *mode).view(dtype)


def _bitcast(operand: Expr, target: Type) -> Function:
    settle, read = settled(operand), reader(target)
    if not operand.type.is_packed:
        return lambda value: read(settle(value))
    mask = np.uint8((1 << operand.type.bits) - 1)
    return lambda value: read(value.view(np.uint8) & mask)
