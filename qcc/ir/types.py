"""Storage types. A format is data: nothing downstream tests a type's name."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any, Literal
from weakref import WeakValueDictionary

Special = Literal["ieee", "fn", "fnuz", "none"]


_made: WeakValueDictionary[tuple[type, str], Any] = WeakValueDictionary()


class _Interned(type):
    """Equal types are one object, which is far quicker to compare and to hash than its fields."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__call__(*args, **kwargs)
        # As text, since NaN is not equal to itself and -0 is equal to +0.
        return _made.setdefault((cls, repr(vars(made))), made)


@dataclass(frozen=True, eq=False)
class Type(metaclass=_Interned):
    """`dtype` is the name that NumPy or ml_dtypes has for a type that does not cross the API as its code."""

    name: str
    bits: int
    dtype: str | None = field(default=None, kw_only=True)

    @property
    def storage_bits(self) -> int:
        """The room that one element takes in an argument."""
        return self.bits if self.bits in (1, 2, 4) else -(-self.bits // 8) * 8

    @property
    def is_packed(self) -> bool:
        return self.storage_bits < 8

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **{part.name: getattr(self, part.name) for part in fields(self)}), ()


@dataclass(frozen=True, eq=False, repr=False)
class IntType(Type):
    min: int
    max: int

    @property
    def signed(self) -> bool:
        return self.min < 0


@dataclass(frozen=True, eq=False, repr=False)
class FloatType(Type):
    """Sign, exponent and mantissa. One with no sign bit has no zero and no subnormals either."""

    exp: int
    man: int
    bias: int
    special: Special

    @property
    def signed(self) -> bool:
        return self.bits > self.exp + self.man

    @property
    def max_code(self) -> int:
        """The code of the largest finite value."""
        reserved = {"ieee": 1 << self.man, "fn": 1}.get(self.special, 0)
        return (1 << self.exp + self.man) - 1 - reserved

    @property
    def max(self) -> float:
        return self.decode(self.max_code)

    @property
    def min(self) -> float:
        return -self.max if self.signed else self.decode(0)

    def decode(self, code: int) -> float:
        negative, magnitude = divmod(code, 1 << self.exp + self.man)
        exponent, mantissa = divmod(magnitude, 1 << self.man)
        if magnitude > self.max_code:
            value = math.inf if self.special == "ieee" and not mantissa else math.nan
        elif self.special == "fnuz" and negative and not magnitude:
            value = math.nan
        elif exponent or not self.signed:
            value = math.ldexp((1 << self.man) + mantissa, exponent - self.bias - self.man)
        else:
            value = math.ldexp(mantissa, 1 - self.bias - self.man)
        return -value if negative else value


@dataclass(frozen=True, eq=False, repr=False)
class TableType(Type):
    """A type given by the value of each of its `2 ** bits` codes; unused codes are NaN.

    A code book clamps and takes the nearest entry. A table that `is_float` rounds like a float format.
    """

    values: tuple[float, ...]
    is_float: bool = False

    @cached_property
    def max(self) -> float:
        return max(filter(math.isfinite, self.values))

    @cached_property
    def min(self) -> float:
        return min(filter(math.isfinite, self.values))

    def decode(self, code: int) -> float:
        return self.values[code]


def integer(bits: int, signed: bool) -> IntType:
    if signed:
        return IntType(f"i{bits}", bits, -(1 << bits - 1), (1 << bits - 1) - 1)
    return IntType(f"u{bits}", bits, 0, (1 << bits) - 1)


def floating(
    name: str, exp: int, man: int, bias: int, special: Special, dtype: str | None = None
) -> FloatType:
    return FloatType(name, 1 + exp + man, exp, man, bias, special, dtype=dtype)


def code_book(name: str, values: tuple[float, ...]) -> TableType:
    bits = next(bits for bits in (1, 2, 4, 8) if len(values) <= 1 << bits)
    return TableType(name, bits, values + (math.nan,) * ((1 << bits) - len(values)))


def _hifloat8(code: int) -> float:
    """Decode a code, whose prefix says how many of its seven low bits are exponent and not mantissa."""
    sign, low = (-1 if code & 0x80 else 1), code & 0x7F
    if low < 8:
        return sign * 2.0 ** (low - 23) if low else (math.nan if code else 0.0)
    if low == 0x6F:
        return sign * math.inf
    if low < 16:
        return sign * low / 8
    width, man = {0: (0, 3), 1: (1, 3), 2: (2, 2), 3: (3, 1)}[low >> 5]
    exponent = (1 << width) + (low >> man) % (1 << width)
    if low >> man + width & 1:
        exponent = -exponent
    return sign * math.ldexp(1 + low % (1 << man) / (1 << man), exponent)


BOOL = IntType("bool", 8, 0, 1, dtype="bool")
I8, I16, I32, I64 = (integer(bits, True) for bits in (8, 16, 32, 64))
U8, U16, U32 = (integer(bits, False) for bits in (8, 16, 32))
F32 = floating("f32", 8, 23, 127, "ieee")
F16 = floating("f16", 5, 10, 15, "ieee", "float16")

BUILTIN_TYPES: dict[str, Type] = {
    type_.name: type_
    for type_ in (
        *(BOOL, I8, U8, I16, U16, I32, U32, I64, F32, F16),
        integer(1, False),
        *(integer(bits, signed) for bits in (2, 4) for signed in (True, False)),
        floating("bf16", 8, 7, 127, "ieee", "bfloat16"),
        floating("e4m3", 4, 3, 7, "fn", "float8_e4m3fn"),
        floating("e5m2", 5, 2, 15, "ieee", "float8_e5m2"),
        floating("e4m3fnuz", 4, 3, 8, "fnuz", "float8_e4m3fnuz"),
        floating("e5m2fnuz", 5, 2, 16, "fnuz", "float8_e5m2fnuz"),
        floating("e3m2", 3, 2, 3, "none", "float6_e3m2fn"),
        floating("e2m3", 2, 3, 1, "none", "float6_e2m3fn"),
        floating("e2m1", 2, 1, 1, "none"),
        FloatType("e8m0", 8, 8, 0, 127, "fn", dtype="float8_e8m0fnu"),
        TableType("hif8", 8, tuple(map(_hifloat8, range(256))), is_float=True),
    )
}


def widened(type_: Type) -> Type:
    """Return the type in which arithmetic on `type_` is done."""
    if not isinstance(type_, IntType):
        return F32
    return I64 if type_.max > I32.max else I32


def register_type(type_: Type) -> Type:
    """Return the type of the variable that holds a value. A narrow type is held as its code in an `i32`."""
    return type_ if type_ in (BOOL, F32, I64) else I32
