"""The types, constants and casts that programs are made from."""

from __future__ import annotations

from typing import Literal, get_args

from qcc.fuzz.generator.draft import File, Value
from qcc.ir.expr import Rounding
from qcc.ir.types import (
    BOOL,
    BUILTIN_TYPES,
    F32,
    I32,
    I64,
    FloatType,
    IntType,
    Special,
    TableType,
    Type,
    code_book,
    floating,
    widened,
)

Sort = Literal["float", "int", "bool"]

_COMMON = {"f32": 14, "f16": 4, "bf16": 4, "e4m3": 2, "i8": 6, "u8": 4, "i32": 5, "i4": 2, "u4": 2}
_FLOATS = {t: _COMMON.get(t.name, 0.7) for t in BUILTIN_TYPES.values() if not isinstance(t, IntType)}
_INTEGERS = {
    t: _COMMON.get(t.name, 1) for t in BUILTIN_TYPES.values() if isinstance(t, IntType) and t != BOOL
}
_FLOAT_LITERALS = (
    *("0.0", "-0.0", "1.0", "-1.0", "0.5", "2.0", "0.25", "1.5", "-2.5", "3.0", "0.1", "127.0", "448.0") * 3,
    *("1e-5", "1e-40", "1.1754944e-38", "3.4028235e38", "16777216.0", "2147483648.0", "65520.0"),
    *("inf", "-inf", "nan", "f16.max", "e4m3.min", "e8m0.min"),
)
_INTEGER_LITERALS = (
    *("0", "1", "-1", "2", "3", "4", "7", "8", "15", "16", "-8", "32", "127", "-128", "255", "256") * 2,
    *("0x7FFF", "65536", "0x55555555", "2147483647", "-2147483647", "4294967296", "0x7FFFFFFFFFFFFFFF"),
)
BLOCK_SIZES = (2, 3, 4, 5, 8, 8, 12, 16, 16, 16, 24, 32, 32, 32, 32, 48, 64, 128)


def named(name: str) -> Type:
    return BUILTIN_TYPES[name]


def sort_of(type_: Type) -> Sort:
    return "bool" if type_ == BOOL else "int" if isinstance(type_, IntType) else "float"


def mixed(*values: Value) -> Type:
    """Gives the type of arithmetic on `values`."""
    types = {widened(value.type) for value in values}
    return next(type_ for type_ in (F32, I64, I32) if type_ in types)


def any_sort(file: File) -> Sort:
    weights: dict[Sort, float] = {"float": 12, "int": 8, "bool": 1}
    return file.weighted(weights)


def any_type(file: File, sort: Sort) -> Type:
    if sort == "float" and file.chance(0.06):
        return own_float(file) if file.chance(0.5) else own_code_book(file)
    if sort == "float":
        return file.weighted(_FLOATS)
    return BOOL if sort == "bool" else file.weighted(_INTEGERS)


def own_float(file: File) -> Type:
    exp = file.pick((2, 2, 3, 3, 4, 5, 6))
    bits = file.pick([bits for bits in (4, 5, 6, 7, 8, 8, 8, 12, 16) if bits > exp])
    man, bias = bits - 1 - exp, (1 << exp - 1) - 1 + file.pick((0, 0, 0, 1, -1, 3))
    special: Special = file.pick([kind for kind in get_args(Special) if man or kind != "ieee"])
    name = file.name("custom")
    file.declarations.append(
        f"format {name} = float(exp = {exp}, man = {man}, bias = {bias}, special = {special})"
    )
    return floating(name, exp, man, bias, special)


def own_code_book(file: File, count: int = 0) -> Type:
    count = count or file.weighted({2: 2, 3: 2, 4: 2, 7: 1, 15: 1, 16: 6, 20: 0.5})
    if file.chance(0.5):
        values = [float(file.random.randint(-127, 127) // file.pick((1, 16))) for _ in range(count)]
    else:
        values = [round(file.random.gauss(0, 1), 3) for _ in range(count)]
    values = sorted(values) if file.chance(0.7) else values
    name = file.name("book")
    file.declarations.append(f"format {name} = table({', '.join(map(repr, values))})")
    return code_book(name, tuple(values))


def literal(file: File, sort: Sort) -> Value:
    if sort == "bool":
        return Value(file.pick(("bool(0)", "bool(1)")), BOOL)
    if sort == "float":
        text = file.pick(_FLOAT_LITERALS)
        owner = BUILTIN_TYPES.get(text.partition(".")[0])
        return Value(f"f32({text})" if owner else text, F32)
    text = file.pick(_INTEGER_LITERALS)
    return Value(text, I32 if I32.min <= int(text, 0) <= I32.max else I64)


def cast(file: File, type_: Type, value: Value) -> Value:
    options = ""
    is_code_book = isinstance(type_, TableType) and not type_.is_float
    if type_ != BOOL and not is_code_book and file.chance(0.25):
        options += f", round = {file.pick(get_args(Rounding))}"
    if isinstance(type_, FloatType) and file.chance(0.15):
        options += f", saturate = {file.pick(('true', 'false'))}"
    return Value(f"{type_.name}({value.text}{options})", type_)


def same_width(file: File, type_: Type) -> Type | None:
    """Picks another type that `type_` can be bitcast to."""

    def width(other: Type) -> int:
        return 8 if other.bits in (3, 5, 6, 7) else other.bits

    others = [other for other in BUILTIN_TYPES.values() if width(other) == width(type_) and other != type_]
    return file.pick(others) if others else None


def table(file: File, sort: Sort, size: int) -> tuple[str, Type]:
    """Declares a constant tensor, and gives its name and its type."""
    type_: Type
    if sort == "float":
        type_, values = F32, [repr(round(file.random.gauss(0, 2), 2)) for _ in range(size)]
    else:
        type_ = named(file.pick(("i8", "i8", "u8", "i32")))
        lowest = file.pick((0, 0 if type_.name == "u8" else -128))
        widest = 128 if type_.name == "i8" and not lowest else file.pick((128, 256))
        values = [str(lowest + file.random.randrange(file.pick((16, widest)))) for _ in range(size)]
    name = file.name("lookup")
    file.declarations.append(f"const {name}: {type_.name}[{size}] = [{', '.join(values)}]")
    return name, type_
