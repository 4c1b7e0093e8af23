"""Any 64-bit CPU: 4 lanes in the compiler's vector extensions, helped by SSE2 where that is present."""

from __future__ import annotations

from qcc.codegen.target import CTemplate, Target, Templates
from qcc.codegen.targets.assembly import Assembler
from qcc.codegen.targets.common import byte_table, vector_templates, word_mask_templates
from qcc.ir.machine import DotInstruction, Machine

LANES = 4
asm = Assembler(register="x", mask="x")

_DOT_PAIRS = DotInstruction("dot_pairs", 16, (-32768, 32767), (-32768, 32767), cost=2, temporaries=1)

_ROUND = """\
vec_f32 size = vec_abs_f32(a);
vec_i32 rounded = (vec_i32)(size + 0x1p23f - 0x1p23f) | ((vec_i32)a & 0x80000000);
return vec_where_f32(size < 0x1p23f, (vec_f32)rounded, a);"""

_HALF_TO_FLOAT = """\
vec_signed32 size = (vec_signed32)(a & 0x7fff);
vec_i32 normal = ((vec_i32)size << 13) + 0x38000000, tiny = (vec_i32)(vec_f32_from_i32(a & 0x3ff) * 0x1p-24f);
vec_i32 special = (vec_i32)(((size >= 0x7c00) & 0x7f800000) | ((size > 0x7c00) & 0x400000));
return (vec_f32)(vec_where_i32(size < 0x400, tiny, normal) | special | (a & 0x8000) << 16);"""

_FLOAT_TO_HALF = """\
vec_i32 size = (vec_i32)a & 0x7fffffff, tiny = (vec_i32)((vec_f32)size + 0.5f) - 0x3f000000;
vec_i32 r = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
vec_i32 special = 0x7c00 | ((vec_i32)(a != a) & (0x200 | (size >> 13 & 0x3ff)));
r = vec_where_i32((vec_signed32)size < 0x38800000, tiny, r);
return vec_where_i32((vec_signed32)size < 0x47800000, r, special) | ((vec_i32)a >> 16 & 0x8000);"""

_FMA = """\
/* Each product is exact. Each sum is rounded to odd, so that rounding it again does no harm. */
typedef double pair __attribute__((vector_size(16)));
vec_f32 halves[2];
#pragma GCC unroll 2
for (int half = 0; half < 2; half++) {
    pair x, y, z;
    __asm__("cvtps2pd %1, %0" : "=x"(x) : "x"(half ? QCC_SHUFFLE(a, a, 2, 3, 2, 3) : a));
    __asm__("cvtps2pd %1, %0" : "=x"(y) : "x"(half ? QCC_SHUFFLE(b, b, 2, 3, 2, 3) : b));
    __asm__("cvtps2pd %1, %0" : "=x"(z) : "x"(half ? QCC_SHUFFLE(c, c, 2, 3, 2, 3) : c));
    pair product = x * y, sum = product + z, part = sum - product;
    pair side = ((product - (sum - part)) + (z - part)) * sum;
    vec_pairs below = (vec_pairs)(side < 0), above = (vec_pairs)(side > 0);
    vec_pairs odd = ((vec_pairs)sum + below) | below >> 63 | above >> 63;
    __asm__("cvtpd2ps %1, %0" : "=x"(halves[half]) : "x"(odd));
}
return QCC_SHUFFLE(halves[0], halves[1], 0, 1, 4, 5);"""

_PAIRS = """\
vec_signed32 a_low = (vec_signed32)(a << 16) >> 16, b_low = (vec_signed32)(b << 16) >> 16;
return acc + (vec_i32)(a_low * b_low) + (vec_i32)(((vec_signed32)a >> 16) * ((vec_signed32)b >> 16));"""

_LOOKUP_BYTES = f"""\
typedef uint8_t bytes __attribute__((vector_size(16)));
return (vec_i32)__builtin_shuffle((bytes){byte_table(LANES)}, (bytes)a);"""

_BYTES_ON_TOP = "vec_splat_i32(qcc_read_i32(p)) << (vec_i32){24, 16, 8, 0}"
_TO_HIGH_16_BITS = """\
vec_i32 words = (vec_i32)(vec_pairs){(uint64_t)qcc_read_i64(p)};
vec_i32 top = QCC_SHUFFLE(words, words, 0, 0, 1, 1) << (vec_i32){16, 0, 16, 0};
"""
_NARROW_BYTES = "qcc_write_i32(p, vec_sum_across_i32((a & 255) << (vec_i32){0, 8, 16, 24}));"
_NARROW_TO_16_BITS = """\
a = (QCC_SHUFFLE(a, a, 0, 2, 0, 2) & 0xffff) | QCC_SHUFFLE(a, a, 1, 3, 1, 3) << 16;
qcc_write_i64(p, ((vec_pairs)a)[0]);"""


def _in_each_lane(value: str) -> str:
    """Write out each lane, for what vector extensions cannot say. Compilers vectorize it where they can."""
    return "(RESULT){" + ",\n    ".join(value.replace("#", str(lane)) for lane in range(LANES)) + "}"


_PORTABLE: Templates = {
    "vec_min_i32": "vec_where_i32(vec_lt_i32(a, b), a, b)",
    "vec_max_i32": "vec_where_i32(vec_lt_i32(b, a), a, b)",
    "vec_lesser": "vec_where_f32(vec_lt_f32(a, b), a, b)",
    "vec_greater": "vec_where_f32(vec_lt_f32(b, a), a, b)",
    # Other CPUs may take NaN to `INT32_MAX`, whose low bits are not zero.
    "vec_truncate_to_int": CTemplate(
        "(vec_i32)__builtin_convertvector(a, vec_signed32)", "defined(__x86_64__) || defined(__aarch64__)"
    ),
    "vec_round_to_int": "vec_truncate_to_int(vec_round_f32(a))",
    "vec_sqrt_f32": _in_each_lane("__builtin_sqrtf(a[#])"),
    "vec_fma": CTemplate(
        f"vec_f32 r = {_in_each_lane('__builtin_fmaf(a[#], b[#], c[#])')};\nQCC_OPAQUE(r);\nreturn r;",
        "QCC_HAS_FMA",
    ),
    "vec_permute_i32": _in_each_lane("a[from[#] % QCC_LANES]"),
    "vec_lookup_bytes": CTemplate(_LOOKUP_BYTES, "!defined(__clang__)"),
    "vec_dot_pairs": _PAIRS,
    "vec_any": "(mask[0] | mask[1] | mask[2] | mask[3]) != 0",
    "vec_read_i8": f"(vec_i32)((vec_signed32)({_BYTES_ON_TOP}) >> 24)",
    "vec_read_u8": f"{_BYTES_ON_TOP} >> 24",
    "vec_read_i16": f"{_TO_HIGH_16_BITS}return (vec_i32)((vec_signed32)top >> 16);",
    "vec_read_u16": f"{_TO_HIGH_16_BITS}return top >> 16;",
    **dict.fromkeys(("vec_write_i8", "vec_write_u8"), _NARROW_BYTES),
    **dict.fromkeys(("vec_write_i16", "vec_write_u16"), _NARROW_TO_16_BITS),
    "vec_abs_i32": "vec_i32 sign = (vec_i32)((vec_signed32)a >> 31);\nreturn (a ^ sign) - sign;",
    "vec_round_f32": _ROUND,
    "vec_floor_f32": "vec_f32 r = vec_round_f32(a);\nreturn vec_where_f32(r > a, r - 1, r);",
    "vec_ceil_f32": "vec_neg_f32(vec_floor_f32(vec_neg_f32(a)))",
    "vec_fms": "vec_fma(a, b, vec_neg_f32(c))",
    "vec_fnma": "vec_fma(vec_neg_f32(a), b, c)",
    "vec_half_to_float": CTemplate(_HALF_TO_FLOAT, is_small=False),
    "vec_float_to_half": CTemplate(_FLOAT_TO_HALF, is_small=False),
    "vec_read_f16": "vec_half_to_float(vec_read_u16(p))",
    "vec_write_f16": "vec_write_u16(p, vec_float_to_half(a));",
}


def _read(size: int, shift: str) -> str:
    """Repeat each element until it fills a lane, and shift it down."""
    if size == 1:
        text = f"punpcklbw $a, $a; punpcklwd $a, $a; {shift} $24, $a"
        return asm(text, updates="a", a="{(uint32_t)qcc_read_i32(p)}")
    return asm(f"movq $p, $r; punpcklwd $r, $r; {shift} $16, $r", size=8)


_WRITE_BYTES = """\
a &= 255;
__asm__("packssdw %0, %0\\n\\tpackuswb %0, %0" : "+x"(a));
qcc_write_i32(p, a[0]);"""
_WRITE_16_BITS = asm("pshuflw $8, $a, $t; pshufhw $8, $t, $t; pshufd $8, $t, $t; movq $t, $p", size=8)

# Among AVX instructions, these would be slow.
_ONLY_SSE = "defined(__SSE2__) && !defined(__AVX__)"
_SSE2 = {
    "qcc_sqrt_f32": asm("sqrtss $a, $a", updates="a"),
    "qcc_round_to_int": asm("cvtss2si $a, $r", result="r"),
    "vec_sqrt_f32": asm("sqrtps $a, $r"),
    "vec_lesser": asm("minps $b, $a", updates="a"),
    "vec_greater": asm("maxps $b, $a", updates="a"),
    "vec_round_to_int": asm("cvtps2dq $a, $r"),
    "vec_truncate_to_int": asm("cvttps2dq $a, $r"),
    "vec_dot_pairs": asm("movdqa $a, $t; pmaddwd $b, $t; paddd $t, $acc", updates="acc"),
    "vec_any": 'int signs;\n__asm__("movmskps %1, %0" : "=r"(signs) : "x"(mask));\nreturn signs != 0;',
    "vec_read_i8": _read(1, "psrad"),
    "vec_read_u8": _read(1, "psrld"),
    "vec_read_i16": _read(2, "psrad"),
    "vec_read_u16": _read(2, "psrld"),
    "vec_read_high_u16": asm("movq $p, $t; punpcklwd $t, $a", updates="a", size=8, a="{0}"),
    "vec_by_field_u8": asm(
        "pshufd $78, $a, $t; punpcklbw $t, $a; pshufd $78, $a, $t; punpcklbw $t, $a", updates="a"
    ),
    "vec_by_field_u16": asm(
        "pshufd $78, $a, $t; punpcklwd $t, $a; pshufd $78, $a, $t; punpcklwd $t, $a", updates="a"
    ),
    "vec_write_i8": _WRITE_BYTES,
    "vec_write_u8": _WRITE_BYTES,
    "vec_write_i16": _WRITE_16_BITS,
    "vec_write_u16": _WRITE_16_BITS,
}

GENERIC = Target(
    "generic",
    Machine("generic", LANES, registers=16, dots=(_DOT_PAIRS,)),
    {
        **vector_templates(LANES),
        **word_mask_templates(LANES),
        **_PORTABLE,
        **{name: CTemplate(body, _ONLY_SSE, otherwise=_PORTABLE.get(name)) for name, body in _SSE2.items()},
        "vec_fma": CTemplate(_FMA, _ONLY_SSE, is_small=False, otherwise=_PORTABLE["vec_fma"]),
    },
)
