"""64-bit Arm with the dot product extension: 4 lanes."""

from __future__ import annotations

from dataclasses import replace

from qcc.codegen.target import Target, Templates
from qcc.codegen.targets.assembly import Assembler
from qcc.codegen.targets.common import (
    as_words,
    blend_templates,
    by_field,
    byte_table,
    vector_templates,
    word_mask_templates,
)
from qcc.ir.machine import DotInstruction, Machine, MatrixInstruction

LANES = 4
asm = Assembler(register="w", mask="w", escapes_braces=False)

_DOTS = (
    DotInstruction("sdot", 8, (-128, 127), (-128, 127), cost=1),
    DotInstruction("udot", 8, (0, 255), (0, 255), cost=1),
    DotInstruction("dot_pairs", 16, (-32768, 32767), (-32768, 32767), cost=4, temporaries=2),
)
_PAIRS = (
    "smull $t.4s, $a.4h, $b.4h; smull2 $u.4s, $a.8h, $b.8h; "
    "addp $t.4s, $t.4s, $u.4s; add $acc.4s, $acc.4s, $t.4s"
)
_UNARY = {
    "neg_f32": "fneg",
    "abs_f32": "fabs",
    "sqrt_f32": "fsqrt",
    "round_f32": "frintn",
    "floor_f32": "frintm",
    "ceil_f32": "frintp",
    "round_to_int": "fcvtns",
    "truncate_to_int": "fcvtzs",
}
_HORIZONTAL = {"sum": "addv", "min": "sminv", "max": "smaxv"}


def _read(widening: str, size: int) -> str:
    return asm(widening, narrow="qcc_read_f32(p)" if size == 1 else "qcc_read_i64(p)")


def _write(narrowing: str, size: int) -> str:
    store = "qcc_write_i32(p, t[0]);" if size == 1 else "qcc_write_i64(p, ((vec_pairs)t)[0]);"
    return f"{asm(narrowing)}\n{store}"


def _product(intrinsic: str, op: str, total: str, vector: str, lane: str) -> Templates:
    """Return a product's templates. A scalar factor comes from lane 0, so it needs no broadcast."""
    return {
        f"vec_{intrinsic}": asm(f"{op} ${total}.4s, $a.{vector}, $b.{vector}", updates=total),
        f"vec_{intrinsic}_with_scalar_a": asm(f"{op} ${total}.4s, $b.{vector}, $a.{lane}[0]", updates=total),
        f"vec_{intrinsic}_with_scalar_b": asm(f"{op} ${total}.4s, $a.{vector}, $b.{lane}[0]", updates=total),
    }


_MEMORY: Templates = {
    "vec_read_i8": _read("sxtl $r.8h, $narrow.8b; sxtl $r.4s, $r.4h", 1),
    "vec_read_u8": _read("uxtl $r.8h, $narrow.8b; uxtl $r.4s, $r.4h", 1),
    "vec_read_i16": _read("sxtl $r.4s, $narrow.4h", 2),
    "vec_read_u16": _read("uxtl $r.4s, $narrow.4h", 2),
    "vec_read_high_u16": _read("shll $r.4s, $narrow.4h, #16", 2),
    "vec_read_f16": _read("fcvtl $r.4s, $narrow.4h", 2),
    **dict.fromkeys(("vec_write_i8", "vec_write_u8"), _write("xtn $t.4h, $a.4s; xtn $t.8b, $t.8h", 1)),
    **dict.fromkeys(("vec_write_i16", "vec_write_u16"), _write("xtn $t.4h, $a.4s", 2)),
    "vec_write_f16": _write("fcvtn $t.4h, $a.4s", 2),
}

_SCALARS: Templates = {
    **{f"qcc_{name}": asm(f"{op} $s:r, $s:a") for name, op in _UNARY.items() if name.endswith("f32")},
    **{
        f"qcc_{name}": asm(f"{op} $w:r, $s:a", result="r")
        for name, op in _UNARY.items()
        if name.endswith("int")
    },
    "qcc_half_to_float": asm("fcvt $s:r, $h:a"),
    "qcc_float_to_half": asm("fcvt $h:r, $s:a"),
}

_VECTORS: Templates = {
    **{f"vec_{name}": asm(f"{op} $r.4s, $a.4s") for name, op in _UNARY.items()},
    **{f"vec_{name}_across_i32": asm(f"{op} $s:r, $a.4s") for name, op in _HORIZONTAL.items()},
    **_product("sdot", "sdot", "acc", "16b", "4b"),
    **_product("udot", "udot", "acc", "16b", "4b"),
    **_product("fma", "fmla", "c", "4s", "s"),
    **_product("fnma", "fmls", "c", "4s", "s"),
    **blend_templates(asm("bsl $bits.16b, $a.16b, $b.16b", updates="bits", bits="(RESULT)mask")),
    **{
        f"vec_by_field_u{8 * size}": asm(
            "tbl $r.16b, {$a.16b}, $picks.16b", picks=as_words(by_field(LANES, size))
        )
        for size in (1, 2)
    },
    "vec_dot_pairs": asm(_PAIRS, updates="acc"),
    "vec_fms": "vec_fma(a, b, vec_neg_f32(c))",
    "vec_abs_i32": asm("abs $r.4s, $a.4s"),
    "vec_popcount_i32": asm("cnt $r.16b, $a.16b; uaddlp $r.8h, $r.16b; uaddlp $r.4s, $r.8h"),
    "vec_min_i32": asm("smin $r.4s, $a.4s, $b.4s"),
    "vec_max_i32": asm("smax $r.4s, $a.4s, $b.4s"),
    # `fmin` and `fmax` treat NaNs and zeros in another way.
    "vec_lesser": "vec_where_f32(vec_lt_f32(a, b), a, b)",
    "vec_greater": "vec_where_f32(vec_lt_f32(b, a), a, b)",
    "vec_half_to_float": asm("xtn $r.4h, $a.4s; fcvtl $r.4s, $r.4h"),
    "vec_float_to_half": asm("fcvtn $r.4h, $a.4s; uxtl $r.4s, $r.4h"),
    "vec_any": "vec_sum_across_i32((vec_i32)mask) != 0",
    "vec_permute_i32": asm("tbl $r.16b, {$a.16b}, $bytes.16b", bytes="(from & 3) * 0x04040404 + 0x03020100"),
    "vec_lookup_bytes": asm("tbl $r.16b, {$table.16b}, $a.16b", table=byte_table(LANES)),
}

NEON = Target(
    "neon",
    Machine("neon", LANES, registers=32, dots=_DOTS),
    {**vector_templates(LANES), **word_mask_templates(LANES), **_MEMORY, **_SCALARS, **_VECTORS},
    architecture="aarch64",
    features=("asimd", "asimddp"),
    extensions=("dotprod",),
    march="armv8.2-a+dotprod",
)

_ROW_MAJOR = ((0, 0), (0, 1), (1, 0), (1, 1))
_MATRICES = tuple(
    MatrixInstruction(name, dot, (2, 2, 2), a=_ROW_MAJOR, b=_ROW_MAJOR, c=_ROW_MAJOR)
    for name, dot in (("smmla", "sdot"), ("ummla", "udot"), ("usmmla", "usdot"))
)
# The matrix forms take four more registers, for their shuffled operands.
_I8MM_DOTS = tuple(
    replace(dot, temporaries=4) if dot.bits == 8 else dot
    for dot in (*_DOTS, DotInstruction("usdot", 8, (0, 255), (-128, 127), cost=1))
)
_I8MM: Templates = {
    **_product("usdot", "usdot", "acc", "16b", "4b"),
    "vec_usdot_with_scalar_a": asm("sudot $acc.4s, $b.16b, $a.4b[0]", updates="acc"),
    **{f"vec_{m.name}": asm(f"{m.name} $acc.4s, $a.16b, $b.16b", updates="acc") for m in _MATRICES},
}

NEON_I8MM = Target(
    "neoni8mm",
    Machine(
        "neoni8mm",
        LANES,
        32,
        dots=_I8MM_DOTS,
        intrinsics=frozenset(m.name for m in _MATRICES),
        matrices=_MATRICES,
    ),
    {**NEON.templates, **_I8MM},
    architecture="aarch64",
    features=(*NEON.features, "i8mm"),
    extensions=(*NEON.extensions, "i8mm"),
    march=f"{NEON.march}+i8mm",
)
