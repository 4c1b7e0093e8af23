"""C templates for narrowing stores on AVX2 and AVX-512: several vectors become one of narrow fields."""

from __future__ import annotations

from qcc.codegen.target import Templates
from qcc.codegen.targets.assembly import Assembler
from qcc.codegen.targets.common import as_words, by_field, constant

_AVX2, _AVX512 = Assembler(register="x", mask="x"), Assembler(register="v", mask="Yk")

# The packs saturate, but a NaN or a huge value has been converted to the lowest integer by then.
_AS_I8 = r"""vec_i32 low = vec_round_to_int(a), high = vec_round_to_int(c), least;
__asm__("vpackssdw %1, %0, %0" : "+{register}"(low) : "{register}"(vec_round_to_int(b)));
__asm__("vpackssdw %1, %0, %0" : "+{register}"(high) : "{register}"(vec_round_to_int(d)));
{find_lowest}
if (__builtin_expect(has_lowest, 0)) {{
    vec_f32 top = vec_splat_f32(127), bottom = vec_splat_f32(-128);
    return vec_join_bytes(vec_round_to_int(vec_lesser(top, vec_greater(bottom, a))),
                          vec_round_to_int(vec_lesser(top, vec_greater(bottom, b))),
                          vec_round_to_int(vec_lesser(top, vec_greater(bottom, c))),
                          vec_round_to_int(vec_lesser(top, vec_greater(bottom, d))));
}}
"""
_LOWEST_IN_VECTOR = r"""uint32_t has_lowest;
__asm__("vpminsw %2, %3, %1\n\tvpcmpeqw %4, %1, %1\n\tvpmovmskb %1, %0"
        : "=r"(has_lowest), "=&x"(least) : "x"(low), "x"(high), "x"(vec_splat_i32(0x80008000)));"""
_LOWEST_IN_MASK = r"""_Bool has_lowest;
uint32_t is_lowest;
__asm__("vpminsw %3, %4, %2\n\tvpcmpeqw %5, %2, %1\n\tkortestd %1, %1"
        : "=@ccnz"(has_lowest), "=k"(is_lowest), "=&v"(least)
        : "v"(low), "v"(high), "v"(vec_splat_i32(0x80008000)));"""

_BF16_LANE_BY_LANE = """if (__builtin_expect({is_needed}, 0)) {{
    vec_i32 low = (vec_i32)a, high = (vec_i32)b;
    low = vec_where_i32(vec_eq_f32(a, a), low + 0x7fff + (low >> 16 & 1), low | 0x400000);
    high = vec_where_i32(vec_eq_f32(b, b), high + 0x7fff + (high >> 16 & 1), high | 0x400000);
    return vec_join_halves(low >> 16, high >> 16);
}}
"""
# Both vectors are rounded at once, in 16-bit lanes. The average's top bit is the carry from the low 16 bits.
_BF16_IN_16_BIT_LANES = r"""vec_bool has_nan;
__asm__("vcmpunordps %2, %1, %0" : "={mask}"(has_nan) : "{register}"(a), "{register}"(b));
{unless_nan}vec_i32 lower, upper, other;
__asm__("vpshufb %5, %3, %1\n\tvpshufb %5, %4, %2\n\tvpunpcklqdq %2, %1, %0\n\tvpunpckhqdq %2, %1, %1"
        : "=&{register}"(lower), "=&{register}"(upper), "=&{register}"(other)
        : "{register}"(a), "{register}"(b), "{register}"({picks}));
"""
# The instruction flushes subnormals.
_BF16_BY_INSTRUCTION = r"""_Bool has_subnormal;
vec_bool in_a, in_b;
__asm__("vfpclassps $32, %3, %1\n\tvfpclassps $32, %4, %2\n\tkortestw %1, %2"
        : "=@ccnz"(has_subnormal), "=k"(in_a), "=k"(in_b) : "v"(a), "v"(b));
"""


def _after_packs(count: int, lanes: int) -> str:
    """Put the words in order after `count` successive packs, which each work within 128 bits."""
    size, blocks = 2 // count, range(0, lanes, 4)
    return constant(
        block + start + word for start in range(0, 4, size) for block in blocks for word in range(size)
    )


def _rounding_templates(asm: Assembler, lanes: int, find_lowest: str) -> Templates:
    to_bytes = _AS_I8.format(register=asm.register, find_lowest=find_lowest)
    to_bf16 = _BF16_IN_16_BIT_LANES.format(
        register=asm.register,
        mask=asm.mask,
        unless_nan=_BF16_LANE_BY_LANE.format(is_needed="vec_any(has_nan)"),
        picks=as_words(by_field(4, 2) * (lanes // 4)),
    )
    to_bytes += asm("vpacksswb $high, $low, $r; vpermd $r, $order, $r", order=_after_packs(2, lanes))
    to_bf16 += asm(
        "vpavgw $bias, $lower, $r; vpsrlw $15, $r, $r; vpaddw $upper, $r, $r; vpermd $r, $order, $r",
        bias="(upper & 0x00010001) | 0x7ffe7ffe",
        order=_after_packs(1, lanes),
    )
    return {"join_as_i8": to_bytes, "join_as_bf16": to_bf16}


AVX2_NARROWING: Templates = {
    **_rounding_templates(_AVX2, 8, _LOWEST_IN_VECTOR),
    "join_halves": _AVX2(
        "vpackusdw $high, $low, $r; vpermq $216, $r, $r", low="a & 0xffff", high="b & 0xffff"
    ),
    "join_bytes": _AVX2(
        "vpackusdw $b, $a, $t; vpackusdw $d, $c, $r; vpackuswb $r, $t, $r; vpermd $r, $order, $r",
        a="a & 0xff",
        b="b & 0xff",
        c="c & 0xff",
        d="d & 0xff",
        order=_after_packs(2, 8),
    ),
    "join_as_f16": _AVX2("vcvtps2ph $0, $a, $x:r; vcvtps2ph $0, $b, $x:t; vinserti128 $1, $x:t, $r, $r"),
}
AVX512_NARROWING: Templates = {
    **_rounding_templates(_AVX512, 16, _LOWEST_IN_MASK),
    "join_halves": _AVX512(
        "vpermt2w $b, $picks, $a",
        updates="a",
        picks=constant(0x00020000 + 0x00040004 * lane for lane in range(16)),
    ),
    "join_bytes": _AVX512(
        "vpackuswb $high, $low, $r; vpermd $r, $order, $r",
        low="vec_join_halves(a, b) & 0x00ff00ff",
        high="vec_join_halves(c, d) & 0x00ff00ff",
        order=_after_packs(1, 16),
    ),
    "join_as_f16": _AVX512("vcvtps2ph $0, $a, $t:r; vcvtps2ph $0, $b, $t:t; vinserti64x4 $1, $t:t, $r, $r"),
}
BF16_AND_VBMI_NARROWING: Templates = {
    "join_bytes": _AVX512(
        "vpermt2b $high, $picks, $low",
        updates="low",
        low="vec_join_halves(a, b)",
        high="vec_join_halves(c, d)",
        picks=as_words(list(range(0, 128, 2))),
    ),
    "join_top_bytes": _AVX512(
        "vmovdqa32 $c, $t; vpermt2b $d, $picks, $t; vpermt2b $b, $picks, $a; vinserti64x4 $1, $t:t, $a, $a",
        updates="a",
        picks=as_words(list(range(3, 128, 4)) * 2),
    ),
    "join_as_bf16": _BF16_BY_INSTRUCTION
    + _BF16_LANE_BY_LANE.format(is_needed="has_subnormal")
    + _AVX512("vcvtne2ps2bf16 $a, $b, $r"),
}
