"""The C templates that AVX2 and AVX-512 share.

No factor of a product may come from memory, or gcc would read it again for each row of a tile.
"""

from __future__ import annotations

from qcc.codegen.target import Templates
from qcc.codegen.targets.assembly import Assembler
from qcc.codegen.targets.common import as_words, by_field, byte_table, constant, vector_templates
from qcc.ir.machine import ADD_HALVES, DotInstruction

AVX2_FEATURES = ("avx2", "bmi2", "f16c", "fma")
AVX2_INTRINSICS = frozenset({"max_halves", "min_bytes"})
U8, S8, S16 = (0, 255), (-128, 127), (-32768, 32767)

MULTIPLY_ADD_DOTS = (
    DotInstruction("vpmaddubsw", 8, U8, S8, cost=2, temporaries=1, widen="widen_pairs"),
    DotInstruction("vpmaddwd", 16, S16, S16, cost=2, temporaries=1),
)
VNNI_DOTS = (DotInstruction("vpdpbusd", 8, U8, S8, cost=1), DotInstruction("vpdpwssd", 16, S16, S16, cost=1))

# The instruction that widens each narrow element as it is read, and the element's size.
WIDENING_READS = {
    "i8": ("vpmovsxbd", 1),
    "u8": ("vpmovzxbd", 1),
    "i16": ("vpmovsxwd", 2),
    "u16": ("vpmovzxwd", 2),
    "f16": ("vcvtph2ps", 2),
}
ROUNDING_MODES = {"round": 8, "floor": 9, "ceil": 10}
FUSED = {"fma": "vfmadd", "fms": "vfmsub", "fnma": "vfnmadd"}
_POPCOUNT = '__asm__("popcnt %0, %0" : "+r"(a) : : "cc");\nreturn a;'


# A part of a vector of `i64`s moves as parts of two vectors of words, which have masked instructions.
_WIDE_PARTS = {
    "vec_read_part_i64": """\
first *= 2, end *= 2;
const void *upper = QCC_AT((const char *)p, sizeof(vec_i32));
union { vec_i32 halves[2]; vec_i64 whole; } r = {{
    vec_read_part_i32(p, qcc_min_i64(first, QCC_LANES), qcc_min_i64(end, QCC_LANES)),
    vec_read_part_i32(upper, qcc_max_i64(first - QCC_LANES, 0), qcc_max_i64(end - QCC_LANES, 0))}};
return r.whole;""",
    "vec_write_part_i64": """\
union { vec_i64 whole; vec_i32 halves[2]; } words = {a};
vec_write_part_i32(p, words.halves[0], qcc_min_i64(2 * count, QCC_LANES));
if (2 * count > QCC_LANES)
    vec_write_part_i32((char *)p + sizeof(vec_i32), words.halves[1], 2 * count - QCC_LANES);""",
}


def extensions_for(features: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(feature.replace("_", "") for feature in features)


def dot_templates(asm: Assembler, dots: tuple[DotInstruction, ...], prefix: str = "") -> Templates:
    """Return the templates of dot instructions. One that needs no temporary accumulates by itself."""
    templates = {}
    for dot in dots:
        if not dot.temporaries:
            templates[f"vec_{dot.name}"] = asm(f"{prefix}{dot.name} $b, $a, $acc", updates="acc")
            continue
        multiply, add, sums = f"{dot.name} $b, $a, $t", "vpaddd", "vec_i32"
        if dot.widen:
            add, sums = "vpaddw", "vec_halves"
            templates[f"vec_{dot.widen}"] = "vec_vpmaddwd(acc, a, vec_splat_i32(0x10001))"
            templates[f"vec_{ADD_HALVES}"] = "(vec_i32)((vec_halves)a + (vec_halves)b)"
        # A product and its sum are one statement, or the compiler would gather products first and spill them.
        templates[f"vec_{dot.name}"] = asm(f"{multiply}; {add} $t, $acc, $acc", updates="acc")
        # A scalar is a first sum of zero, whose addition the compiler can then drop.
        templates[f"vec_{dot.name}_with_scalar_acc"] = (
            f"{asm(multiply)}\nreturn (vec_i32)(({sums})t + ({sums})vec_splat_i32(acc));"
        )
    return templates


def _scalar_templates() -> Templates:
    asm = Assembler(register="x", mask="x")
    return {
        **{f"qcc_{name}": asm(f"{op}231ss $?b, $a, $c", updates="c") for name, op in FUSED.items()},
        **{f"qcc_{name}_f32": asm(f"vroundss ${mode}, $a, $a, $r") for name, mode in ROUNDING_MODES.items()},
        **{f"qcc_popcount_{t}": _POPCOUNT for t in ("i32", "i64")},
        "qcc_sqrt_f32": asm("vsqrtss $a, $a, $r"),
        "qcc_round_to_int": asm("vcvtss2si $a, $r", result="r"),
        "qcc_truncate_to_int": asm("vcvttss2si $a, $r", result="r"),
        "qcc_half_to_float": asm("vcvtph2ps $code, $r", code="qcc_as_f32(a & 0xffff)"),
        "qcc_float_to_half": 'float r;\n__asm__("vcvtps2ph $0, %1, %0" : "=x"(r) : "x"(a));\n'
        "return qcc_as_i32(r) & 0xffff;",
    }


def _fused_templates(asm: Assembler) -> Templates:
    """Return the FMA templates. With a scalar addend, which is needed again, a factor is overwritten."""
    templates = {}
    for name, op in FUSED.items():
        templates[f"vec_{name}"] = asm(f"{op}231ps $b, $a, $c", updates="c")
        templates[f"vec_{name}_with_scalar_c"] = asm(
            f"{op}213ps $?c, $b, $a", updates="a", c="vec_splat_f32(c)"
        )
    return templates


def _by_field(asm: Assembler, lanes: int, size: int) -> str:
    """Group the fields by position: within each 128 bits, and then across them."""
    words = [
        block + size * field + word
        for field in range(4 // size)
        for block in range(0, lanes, 4)
        for word in range(size)
    ]
    picks = as_words(by_field(4, size) * (lanes // 4))
    return asm("vpshufb $?picks, $a, $r; vpermd $r, $order, $r", picks=picks, order=constant(words))


def _popcount(asm: Assembler, lanes: int) -> str:
    """Look up the count of each half of a byte, and add those of a word."""
    return asm(
        "vpshufb $low, $table, $t; vpshufb $high, $table, $r; vpaddb $t, $r, $r; "
        "vpmaddubsw $?bytes, $r, $r; vpmaddwd $?pairs, $r, $r",
        low="a & 0x0f0f0f0f",
        high="a >> 4 & 0x0f0f0f0f",
        table=as_words([nibble.bit_count() for nibble in range(16)] * (lanes // 4)),
        bytes="vec_splat_i32(0x01010101)",
        pairs="vec_splat_i32(0x10001)",
    )


def avx_templates(asm: Assembler, lanes: int) -> Templates:
    reads = WIDENING_READS.items()
    return {
        **vector_templates(lanes),
        **_WIDE_PARTS,
        **_scalar_templates(),
        **_fused_templates(asm),
        **{f"vec_read_{element}": asm(f"{op} $p, $r", size=size * lanes) for element, (op, size) in reads},
        "vec_write_f16": asm("vcvtps2ph $0, $a, $p", size=2 * lanes),
        **{f"vec_by_field_u{8 * size}": _by_field(asm, lanes, size) for size in (1, 2)},
        "vec_abs_i32": asm("vpabsd $?a, $r"),
        "vec_popcount_i32": _popcount(asm, lanes),
        "vec_min_i32": asm("vpminsd $?b, $a, $r"),
        "vec_max_i32": asm("vpmaxsd $?b, $a, $r"),
        "vec_max_halves": asm("vpmaxsw $?b, $a, $r"),
        "vec_min_bytes": asm("vpminub $?b, $a, $r"),
        "vec_read_spread_u16": asm("vpmovzxbw $p, $r", size=2 * lanes),
        "vec_lesser": asm("vminps $?b, $a, $r"),
        "vec_greater": asm("vmaxps $?b, $a, $r"),
        "vec_sqrt_f32": asm("vsqrtps $?a, $r"),
        "vec_round_to_int": asm("vcvtps2dq $?a, $r"),
        "vec_truncate_to_int": asm("vcvttps2dq $?a, $r"),
        "vec_permute_i32": asm("vpermd $?a, $from, $r"),
        "vec_lookup_bytes": asm("vpshufb $?a, $table, $r", table=byte_table(lanes)),
    }
