"""The intrinsics, each with its meaning in portable scalar C.

Intrinsic `name` becomes the helpers `qcc_name` for scalars and `vec_name` for vectors. A target may have a
faster C template for either. What a C operator says exactly has no intrinsic; see `expressions.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from qcc.ir.machine import ADD_HALVES, DotInstruction, Machine
from qcc.ir.types import BOOL, F32, I32, I64, Type

COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
ORDERING = "QCC_COMPARED(a);\nreturn a {} b;"  # of two floats


@dataclass(frozen=True)
class Intrinsic:
    name: str
    result: Type
    operands: tuple[tuple[str, Type], ...]
    meaning: str  # an expression, or statements that end in a `return`
    uniform: tuple[str, ...] = ()  # operands that are scalars even beside vectors
    is_lanewise: bool = True  # if not, it has no scalar form, and `meaning` is of whole vectors

    def vector_helper(self, scalar: str = "") -> str:
        """Name the vector helper, or its variant for when the operand `scalar` is a scalar."""
        return f"vec_{self.name}_with_scalar_{scalar}" if scalar else f"vec_{self.name}"


def _intrinsic(name: str, result: Type, meaning: str, **operands: Type) -> Intrinsic:
    return Intrinsic(name, result, tuple(operands.items()), meaning)


# Sums of 2, 4 and 8 bits, and then of the bytes. The compiler's builtin may call a library.
_POPCOUNT = """\
{unsigned} n = a, ones = ({unsigned})-1 / 255;
n -= n >> 1 & ones * 0x55, n = (n & ones * 0x33) + (n >> 2 & ones * 0x33);
return ((n + (n >> 4)) & ones * 15) * ones >> {top};"""


def _integer_intrinsics(t: Type) -> Iterator[Intrinsic]:
    signed, unsigned = f"int{t.bits}_t", f"uint{t.bits}_t"
    for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("shl", "<<")):
        yield _intrinsic(f"{name}_{t}", t, f"({signed})(({unsigned})a {sign} ({unsigned})b)", a=t, b=t)
    yield _intrinsic(f"shr_{t}", t, f"a >> (b & {t.bits - 1})", a=t, b=t)
    yield _intrinsic(f"neg_{t}", t, f"qcc_sub_{t}(0, a)", a=t)
    yield _intrinsic(f"abs_{t}", t, f"a < 0 ? qcc_neg_{t}(a) : a", a=t)
    yield _intrinsic(f"popcount_{t}", t, _POPCOUNT.format(unsigned=unsigned, top=t.bits - 8), a=t)
    yield _intrinsic(f"min_{t}", t, "a < b ? a : b", a=t, b=t)
    yield _intrinsic(f"max_{t}", t, "a > b ? a : b", a=t, b=t)
    # A lane past a row's end, or a loop that never runs, may hold any divisor, and must not trap.
    yield _intrinsic(f"floordiv_{t}", t, "b > 0 ? a / b : 0", a=t, b=t)
    yield _intrinsic(f"mod_{t}", t, "b > 0 ? a % b : 0", a=t, b=t)


def _choice_intrinsics() -> Iterator[Intrinsic]:
    for t in (I32, I64, F32):
        for name, sign in COMPARISONS.items():
            body = ORDERING.format(sign) if t == F32 and "<" in sign else f"a {sign} b"
            yield _intrinsic(f"{name}_{t}", BOOL, body, a=t, b=t)
    for t in (BOOL, I32, I64, F32):
        yield _intrinsic(f"where_{t}", t, "mask ? a : b", mask=BOOL, a=t, b=t)
    yield _intrinsic("not_less", BOOL, "!(a < b)", a=F32, b=F32)
    yield _intrinsic("share_bits", BOOL, "(a & b) != 0", a=I32, b=I32)
    yield _intrinsic("share_no_bits", BOOL, "(a & b) == 0", a=I32, b=I32)
    yield _intrinsic("xor_bool", BOOL, "a != b", a=BOOL, b=BOOL)


def _conversion_intrinsics() -> Iterator[Intrinsic]:
    yield _intrinsic("i32_from_bool", I32, "mask", mask=BOOL)
    yield _intrinsic("i64_from_i32", I64, "a", a=I32)
    yield _intrinsic("i32_from_i64", I32, "(int32_t)a", a=I64)
    yield _intrinsic("f32_from_i32", F32, "(float)a", a=I32)
    # On Arm clang would vectorise this by way of doubles, and so round twice.
    yield _intrinsic("f32_from_i64", F32, "float r = (float)a;\nQCC_OPAQUE(r);\nreturn r;", a=I64)
    yield _intrinsic("as_i32", I32, "int32_t r;\n__builtin_memcpy(&r, &a, 4);\nreturn r;", a=F32)
    yield _intrinsic("as_f32", F32, "float r;\n__builtin_memcpy(&r, &a, 4);\nreturn r;", a=I32)


# Compilers fold a later negation into the instruction, which loses the sign of a zero.
_FMA = """\
#if QCC_HAS_FMA
float r = __builtin_fmaf(a, b, c);
QCC_OPAQUE(r);
return r;
#else
/* The product is exact. The sum is rounded to odd, so that rounding it again does no harm. */
double product = (double)a * b, sum = product + c, part = sum - product;
double side = ((product - (sum - part)) + (c - part)) * sum;
uint64_t bits;
__builtin_memcpy(&bits, &sum, 8);
bits = (bits - (side < 0)) | (side < 0 || side > 0);
__builtin_memcpy(&sum, &bits, 8);
return (float)sum;
#endif"""

_ROUND = """\
float size = qcc_abs_f32(a);
return size < 0x1p23f ? __builtin_copysignf(size + 0x1p23f - 0x1p23f, a) : a;"""

_HALF_TO_FLOAT = """\
int32_t size = a & 0x7fff, bits = (size << 13) + 0x38000000;
if (size < 0x400) bits = qcc_as_i32((float)size * 0x1p-24f);
if (size >= 0x7c00) bits |= size > 0x7c00 ? 0x7fc00000 : 0x7f800000;
return qcc_as_f32(a & 0x8000 ? bits | INT32_MIN : bits);"""

_FLOAT_TO_HALF = """\
int32_t size = qcc_as_i32(a) & INT32_MAX, sign = qcc_as_i32(a) >> 16 & 0x8000;
if (size > 0x7f800000) return sign | 0x7e00 | (size >> 13 & 0x3ff);
if (size >= 0x47800000) return sign | 0x7c00;
if (size < 0x38800000) return sign | (qcc_as_i32(qcc_as_f32(size) + 0.5f) - 0x3f000000);
return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;"""

_LOOKUP_BYTES = """\
const uint32_t table[] = {t0, t1, t2, t3};
uint32_t r = 0;
for (int shift = 0; shift < 32; shift += 8) {
    int entry = a >> shift & 15;
    r |= (table[entry / 4] >> entry % 4 * 8 & 255) << shift;
}
return (int32_t)r;"""


def _float_intrinsics() -> Iterator[Intrinsic]:
    yield _intrinsic("neg_f32", F32, "qcc_as_f32(qcc_as_i32(a) ^ INT32_MIN)", a=F32)
    yield _intrinsic("abs_f32", F32, "qcc_as_f32(qcc_as_i32(a) & INT32_MAX)", a=F32)
    yield _intrinsic("sqrt_f32", F32, "__builtin_sqrtf(a)", a=F32)
    yield _intrinsic("round_f32", F32, _ROUND, a=F32)
    yield _intrinsic("floor_f32", F32, "float r = qcc_round_f32(a);\nreturn r > a ? r - 1 : r;", a=F32)
    yield _intrinsic("ceil_f32", F32, "qcc_neg_f32(qcc_floor_f32(qcc_neg_f32(a)))", a=F32)
    for name, meaning in (
        ("fma", _FMA),
        ("fms", "qcc_fma(a, b, qcc_neg_f32(c))"),
        ("fnma", "qcc_fma(qcc_neg_f32(a), b, c)"),
    ):
        yield _intrinsic(name, F32, meaning, a=F32, b=F32, c=F32)


def _legalization_intrinsics() -> Iterator[Intrinsic]:
    yield _intrinsic("shift_right_unsigned", I32, "(int32_t)((uint32_t)a >> (b & 31))", a=I32, b=I32)
    yield _intrinsic("lesser", F32, "qcc_lt_f32(a, b) ? a : b", a=F32, b=F32)
    yield _intrinsic("greater", F32, "qcc_lt_f32(b, a) ? a : b", a=F32, b=F32)
    # A template may take NaN to 0 instead: narrow stores need only its low 16 bits to be zero.
    yield _intrinsic("truncate_to_int", I32, "qcc_abs_f32(a) < 0x1p31f ? (int32_t)a : INT32_MIN", a=F32)
    yield _intrinsic("round_to_int", I32, "qcc_truncate_to_int(qcc_round_f32(a))", a=F32)
    yield _intrinsic("half_to_float", F32, _HALF_TO_FLOAT, a=I32)
    yield _intrinsic("float_to_half", I32, _FLOAT_TO_HALF, a=F32)
    yield _intrinsic("spread_bytes", I32, "(a & 0xff) | (a & 0xff00) << 8", a=I32)
    table = ("t0", "t1", "t2", "t3")
    yield Intrinsic("lookup_bytes", I32, tuple((name, I32) for name in ("a", *table)), _LOOKUP_BYTES, table)


_SCALE = """\
if (!(b >= -150)) return b < -150 ? 0 : b;
uint64_t bits = (uint64_t)(1023 + (b < 128 ? (int32_t)b : 128)) << 52;
double power;
__builtin_memcpy(&power, &bits, 8);
return (float)(a * power);"""

_BF16_PAIRS = """\
#define QCC_FLUSHED(bits) qcc_as_f32((bits) & 0x7f800000 ? (bits) : (bits) & INT32_MIN)
int32_t sum = qcc_as_i32(acc);
for (int shift = 0; shift <= 16; shift += 16) {
    int32_t x = qcc_shl_i32(a, shift) & ~0xffff, y = qcc_shl_i32(b, shift) & ~0xffff;
    sum = qcc_as_i32(qcc_fma(QCC_FLUSHED(x), QCC_FLUSHED(y), QCC_FLUSHED(sum)));
}
return QCC_FLUSHED(sum);"""

_ADD_HALVES = "qcc_add_i32(a & -0x10000, b & -0x10000) | (uint16_t)qcc_add_i32(a, b)"
_MAX_HALVES = "(qcc_max_i32(a, b) & -0x10000) | (uint16_t)qcc_max_i32((int16_t)a, (int16_t)b)"

_MIN_BYTES = """\
uint32_t r = 0;
for (int shift = 0; shift < 32; shift += 8)
    r |= (uint32_t)qcc_min_i32(a >> shift & 255, b >> shift & 255) << shift;
return (int32_t)r;"""

_CHOOSE_BYTES = """\
uint32_t mask = 0;
for (int shift = 0; shift < 32; shift += 8) mask |= (a & bits) >> shift & 255 ? 255u << shift : 0;
return (int32_t)((clear & ~mask) | (other & mask));"""

_PERMUTE_BYTES = """\
const vec_i32 tables[] = {{{}}};
uint8_t picks[sizeof a], entries[sizeof tables];
__builtin_memcpy(picks, &a, sizeof a);
__builtin_memcpy(entries, tables, sizeof tables);
for (size_t i = 0; i < sizeof a; i++) picks[i] = entries[picks[i] % sizeof entries];
__builtin_memcpy(&a, picks, sizeof a);
return a;"""

_MATRIX_PRODUCT = """\
for (int i = 0; i < 4; i++)
    for (int word = 0; word < 2; word++) acc[i] = qcc_{}(acc[i], a[i / 2 * 2 + word], b[i % 2 * 2 + word]);
return acc;"""


_ZIP = """\
uint{bits}_t from[2][sizeof a * 8 / {bits}], to[sizeof a * 8 / {bits}];
const size_t group = 128 / {bits};
__builtin_memcpy(from[0], &a, sizeof a);
__builtin_memcpy(from[1], &b, sizeof a);
for (size_t i = 0; i < sizeof a * 8 / {bits}; i++)
    to[i] = from[i % 2][i / group * group + (i % group + {half} * group) / 2];
__builtin_memcpy(&a, to, sizeof a);
return a;"""


_NARROWING = """\
uint{bits}_t fields[sizeof a * 8 / {bits}];
const __typeof__(a) parts[] = {{{parts}}};
for (size_t i = 0; i < sizeof a * 8 / {bits}; i++) {{
    __typeof__(a[0] + 0) x = parts[i / QCC_LANES][i % QCC_LANES];
    fields[i] = (uint{bits}_t)({field});
}}
vec_i32 r;
__builtin_memcpy(&r, fields, sizeof r);
return r;"""

_AS_BF16 = (
    "x == x ? (qcc_as_i32(x) + 0x7fffu + (qcc_as_i32(x) >> 16 & 1)) >> 16 : qcc_as_i32(x) >> 16 | 0x40u"
)


def _narrowing(name: str, bits: int, type_: Type, field: str) -> Intrinsic:
    parts = "abcd"[: 32 // bits]
    meaning = _NARROWING.format(bits=bits, parts=", ".join(parts), field=field)
    return Intrinsic(name, I32, tuple((part, type_) for part in parts), meaning, is_lanewise=False)


def _whole(name: str, meaning: str, *operands: str) -> Intrinsic:
    return Intrinsic(name, I32, tuple((operand, I32) for operand in operands), meaning, is_lanewise=False)


# Passes use these only where `Machine.intrinsics` names them.
_OPTIONAL = (
    # `a * 2 ** b`, rounded once, for a whole `b` up to 128; but +0 for any `a` if `b` is below -150.
    _intrinsic("scale", F32, _SCALE, a=F32, b=F32),
    # Two FMAs on words of two `bf16`s, the upper pair first. Subnormal operands and results become zero.
    _intrinsic("vdpbf16ps", F32, _BF16_PAIRS, acc=F32, a=I32, b=I32),
    # The lesser of two magnitudes, of which neither is NaN.
    _intrinsic("lesser_magnitude", F32, "qcc_lesser(qcc_abs_f32(a), qcc_abs_f32(b))", a=F32, b=F32),
    _intrinsic("zero_if_nan", F32, "a == a ? a : 0", a=F32),
    # The greater of each two `i16` fields.
    _intrinsic("max_halves", I32, _MAX_HALVES, a=I32, b=I32),
    # The lesser of each two unsigned bytes.
    _intrinsic("min_bytes", I32, _MIN_BYTES, a=I32, b=I32),
    # Each byte of `a` picks a byte of the tables, which repeat.
    _whole("permute_bytes_of_two", _PERMUTE_BYTES.format("low, high"), "a", "low", "high"),
    _whole("permute_bytes_of_four", _PERMUTE_BYTES.format("t0, t1, t2, t3"), "a", "t0", "t1", "t2", "t3"),
    # Each byte of `clear` where that byte of `a` has none of `bits`, and otherwise of `other`.
    _intrinsic("choose_bytes", I32, _CHOOSE_BYTES, a=I32, bits=I32, clear=I32, other=I32),
    # In each group of 16 bytes, the fields of one half of `a` and of `b`, in turns.
    *(
        _whole(f"zip_{name}_{bits}", _ZIP.format(bits=bits, half=half), "a", "b")
        for half, name in enumerate(("low", "high"))
        for bits in (8, 16)
    ),
    # For narrowing stores: all the operands' lanes in order, each cut or rounded to a field of the result.
    _narrowing("join_bytes", 8, I32, "x"),
    _narrowing("join_top_bytes", 8, I32, "x >> 24"),
    _narrowing("join_as_i8", 8, F32, "x == x ? qcc_round_to_int(qcc_lesser(qcc_greater(x, -128), 127)) : 0"),
    _narrowing("join_halves", 16, I32, "x"),
    _narrowing("join_as_f16", 16, F32, "qcc_float_to_half(x)"),
    _narrowing("join_as_bf16", 16, F32, _AS_BF16),
    # `a` and `b` are two rows of 8 bytes each. Lane `2 * i + j` gains the dot of `a`'s `i` and `b`'s `j`.
    _whole("smmla", _MATRIX_PRODUCT.format("sdot"), "acc", "a", "b"),
    _whole("ummla", _MATRIX_PRODUCT.format("udot"), "acc", "a", "b"),
    _whole("usmmla", _MATRIX_PRODUCT.format("usdot"), "acc", "a", "b"),
)


def _dot_intrinsics(dot: DotInstruction) -> Iterator[Intrinsic]:
    """Derive a dot instruction's meaning from what the machine says of it."""

    def field(word: str, lowest: int, position: int) -> str:
        return f"({'' if lowest < 0 else 'u'}int{dot.bits}_t)({word} >> {position * dot.bits})"

    products = [f"(uint32_t){field('a', dot.a[0], i)} * {field('b', dot.b[0], i)}" for i in range(dot.group)]
    if dot.widen is None:
        body = "uint32_t sum = acc;\n" + "".join(f"sum += {product};\n" for product in products)
        yield _intrinsic(dot.name, I32, body + "return (int32_t)sum;", acc=I32, a=I32, b=I32)
        return
    body = "uint32_t low = acc, high = acc >> 16;\n"
    for i, product in enumerate(products):
        body += f"{'low' if 2 * i < dot.group else 'high'} += {product};\n"
    body += "return (int32_t)(high << 16 | (low & 0xffff));"
    yield _intrinsic(dot.name, I32, body, acc=I32, a=I32, b=I32)
    yield _intrinsic(dot.widen, I32, "qcc_add_i32(acc, (int16_t)a + (a >> 16))", acc=I32, a=I32)
    yield _intrinsic(ADD_HALVES, I32, _ADD_HALVES, a=I32, b=I32)


@cache
def intrinsics_of(machine: Machine) -> dict[str, Intrinsic]:
    intrinsics = [
        *_integer_intrinsics(I32),
        *_integer_intrinsics(I64),
        *_choice_intrinsics(),
        *_conversion_intrinsics(),
        *_float_intrinsics(),
        *_legalization_intrinsics(),
        *(intrinsic for intrinsic in _OPTIONAL if intrinsic.name in machine.intrinsics),
        *(intrinsic for dot in machine.dots for intrinsic in _dot_intrinsics(dot)),
    ]
    return {intrinsic.name: intrinsic for intrinsic in intrinsics}
