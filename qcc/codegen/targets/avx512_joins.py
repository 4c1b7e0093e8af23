"""How AVX-512 makes one vector of narrow fields from the lanes of several."""

from __future__ import annotations

from qcc.codegen.target import Table
from qcc.codegen.targets.assembly import Assembler
from qcc.codegen.targets.common import as_words, constant

asm = Assembler(register="v", mask="Yk")

_EVEN_HALVES = constant(0x00020000 + 0x00040004 * lane for lane in range(16))
# A pack works within each 128 bits. These put the words of one pack, and of two in a row, in order.
_AFTER_ONE_PACK = constant(
    4 * block + 2 * part + word for part in (0, 1) for block in range(4) for word in (0, 1)
)
_AFTER_TWO_PACKS = constant(4 * block + part for part in range(4) for block in range(4))

# The packs saturate, but a NaN or a huge value has been converted to the lowest integer by then.
_AS_I8 = r"""vec_i32 low = vec_round_to_int(a), high = vec_round_to_int(c), least;
__asm__("vpackssdw %1, %0, %0" : "+v"(low) : "v"(vec_round_to_int(b)));
__asm__("vpackssdw %1, %0, %0" : "+v"(high) : "v"(vec_round_to_int(d)));
_Bool has_lowest;
uint32_t is_lowest;
__asm__("vpminsw %3, %4, %2\n\tvpcmpeqw %5, %2, %1\n\tkortestd %1, %1"
        : "=@ccnz"(has_lowest), "=k"(is_lowest), "=&v"(least)
        : "v"(low), "v"(high), "v"(vec_splat_i32(0x80008000)));
if (__builtin_expect(has_lowest, 0)) {
    vec_f32 top = vec_splat_f32(127), bottom = vec_splat_f32(-128);
    return vec_join_bytes(vec_round_to_int(vec_lesser(top, vec_greater(bottom, a))),
                          vec_round_to_int(vec_lesser(top, vec_greater(bottom, b))),
                          vec_round_to_int(vec_lesser(top, vec_greater(bottom, c))),
                          vec_round_to_int(vec_lesser(top, vec_greater(bottom, d))));
}
""" + asm("vpacksswb $high, $low, $r; vpermd $r, $order, $r", order=_AFTER_TWO_PACKS)

# The instruction flushes subnormals, so beside one of those the rounding is done by hand.
_AS_BF16 = r"""_Bool has_subnormal;
vec_bool in_a, in_b;
__asm__("vfpclassps $32, %3, %1\n\tvfpclassps $32, %4, %2\n\tkortestw %1, %2"
        : "=@ccnz"(has_subnormal), "=k"(in_a), "=k"(in_b) : "v"(a), "v"(b));
if (__builtin_expect(has_subnormal, 0)) {
    vec_i32 low = (vec_i32)a, high = (vec_i32)b;
    low = vec_where_i32(vec_eq_f32(a, a), low + 0x7fff + (low >> 16 & 1), low | 0x400000);
    high = vec_where_i32(vec_eq_f32(b, b), high + 0x7fff + (high >> 16 & 1), high | 0x400000);
    return vec_join_halves(low >> 16, high >> 16);
}
""" + asm("vcvtne2ps2bf16 $a, $b, $r")

JOINS: Table = {
    "join_halves": asm("vpermt2w $b, $picks, $a", updates="a", picks=_EVEN_HALVES),
    "join_bytes": asm(
        "vpackuswb $high, $low, $r; vpermd $r, $order, $r",
        low="vec_join_halves(a, b) & 0x00ff00ff",
        high="vec_join_halves(c, d) & 0x00ff00ff",
        order=_AFTER_ONE_PACK,
    ),
    "join_as_i8": _AS_I8,
    "join_as_f16": asm("vcvtps2ph $0, $a, $t:r; vcvtps2ph $0, $b, $t:t; vinserti64x4 $1, $t:t, $r, $r"),
}
BF16_AND_VBMI_JOINS: Table = {
    "join_bytes": asm(
        "vpermt2b $high, $picks, $low",
        updates="low",
        low="vec_join_halves(a, b)",
        high="vec_join_halves(c, d)",
        picks=as_words(list(range(0, 128, 2))),
    ),
    "join_top_bytes": asm(
        "vmovdqa32 $c, $t; vpermt2b $d, $picks, $t; vpermt2b $b, $picks, $a; vinserti64x4 $1, $t:t, $a, $a",
        updates="a",
        picks=as_words(list(range(3, 128, 4)) * 2),
    ),
    "join_as_bf16": _AS_BF16,
}
