"""AVX2 with FMA and F16C: 8 lanes."""

from __future__ import annotations

from qcc.codegen.memory import GATHER_SCALES, gather_name
from qcc.codegen.target import Target, Templates
from qcc.codegen.targets import x86
from qcc.codegen.targets.assembly import Assembler
from qcc.codegen.targets.common import blend_templates, constant, word_mask_templates
from qcc.codegen.targets.x86_narrowing import AVX2_NARROWING
from qcc.ir.machine import DotInstruction, Machine, Tuning
from qcc.ir.types import F32, I32

LANES = 8
# "x" keeps to the 16 registers that VEX can name, even if the file is built with AVX-512 enabled.
asm = Assembler(register="x", mask="x")

_LOW_BYTES = constant([0x0C080400] * LANES)
_LOW_16_BITS = constant([0x05040100, 0x0D0C0908] * (LANES // 2))
_TO_HIGH_16_BITS = constant(0x01008080 + 0x02020000 * lane for lane in range(LANES))
_NARROW_TO_16_BITS = "vpshufb $?picks, $a, $t; vpermq $8, $t, $t"
_WRITE_BYTES = asm(
    "vpshufb $?picks, $a, $t; vpermd $t, $order, $t; vmovq $x:t, $p",
    size=8,
    picks=_LOW_BYTES,
    order=constant([0, 4] * (LANES // 2)),
)
_WRITE_16_BITS = asm(f"{_NARROW_TO_16_BITS}; vmovdqu $x:t, $p", size=16, picks=_LOW_16_BITS)

_GATHER = """\
RESULT r = {{0}};
__asm__ volatile("vpgatherdd %[mask], (%[base],%[at],{scale}), %[r]"
                 : [r] "+&x"(r), [mask] "+&x"(mask) : [base] "r"(base), [at] "x"(at) : "memory");
return r;"""


def _word_templates(element: str) -> Templates:
    """Masked moves are slow on some CPUs, so a whole span takes a plain one."""
    read = asm("vmaskmovps $p, $mask, $r", size=32, mask="vec_span(first, end)")
    write = asm("vmaskmovps $a, $mask, $p", size=32, mask="vec_span(0, count)")
    return {
        f"vec_read_part_{element}": "if (__builtin_expect(first == 0 && end == QCC_LANES, 1)) "
        f"return vec_read_{element}(p);\n{read}",
        f"vec_write_part_{element}": "if (__builtin_expect(count == QCC_LANES, 1)) "
        f"vec_write_{element}(p, a);\nelse {write}",
    }


_TEMPLATES: Templates = {
    **x86.avx_templates(asm, LANES),
    **word_mask_templates(LANES),
    **blend_templates(asm("vblendvps $mask, $?a, $b, $r")),
    **_word_templates("i32"),
    **_word_templates("f32"),
    **{f"vec_{intrinsic}": body for intrinsic, body in AVX2_NARROWING.items()},
    **{
        gather_name(t, I32, scale): _GATHER.format(scale=scale) for t in (I32, F32) for scale in GATHER_SCALES
    },
    **{f"vec_{name}_f32": asm(f"vroundps ${mode}, $?a, $r") for name, mode in x86.ROUNDING_MODES.items()},
    "vec_read_high_u16": asm(
        "vbroadcasti128 $p, $r; vpshufb $?picks, $r, $r", size=16, picks=_TO_HIGH_16_BITS
    ),
    "vec_write_i8": _WRITE_BYTES,
    "vec_write_u8": _WRITE_BYTES,
    "vec_write_i16": _WRITE_16_BITS,
    "vec_write_u16": _WRITE_16_BITS,
    "vec_any": 'int signs;\n__asm__("vmovmskps %1, %0" : "=r"(signs) : "x"(mask));\nreturn signs != 0;',
    "vec_pack_u1": asm("vmovmskps $signs, $k:r", result="r", signs="a << 31"),
    "vec_half_to_float": asm(f"{_NARROW_TO_16_BITS}; vcvtph2ps $x:t, $r", picks=_LOW_16_BITS),
    "vec_float_to_half": asm("vcvtps2ph $0, $a, $x:r; vpmovzxwd $x:r, $r"),
}


# `b` takes the signs of `a`, whose magnitudes are too small for a pair to clip. AVX-512 has no `vpsignb`.
_SIGNED_BYTES = DotInstruction("vpsignb", 8, x86.S8, (-127, 127), cost=4, temporaries=2)
# The magnitudes are a statement of their own, so that a tile's vectors share them.
_SIGNED_BYTES_TEMPLATE = 'vec_i32 magnitudes;\n__asm__("vpabsb %1, %0" : "=x"(magnitudes) : "x"(a));\n' + asm(
    "vpsignb $a, $b, $t; vpmaddubsw $t, $magnitudes, $t; vpmaddwd $?ones, $t, $t; vpaddd $t, $acc, $acc",
    updates="acc",
    ones="vec_splat_i32(0x10001)",
)


def _target(
    name: str, dots: tuple[DotInstruction, ...], templates: Templates, features: tuple[str, ...] = ()
) -> Target:
    features = (*x86.AVX2_FEATURES, *features)
    return Target(
        name,
        Machine(
            name,
            LANES,
            registers=16,
            dots=dots,
            intrinsics=x86.AVX2_INTRINSICS.union(AVX2_NARROWING),
            tuning=Tuning(pipeline_distance=2),
        ),
        {**_TEMPLATES, **templates},
        architecture="x86_64",
        features=features,
        extensions=x86.extensions_for(features),
    )


AVX2 = _target(
    "avx2",
    (*x86.MULTIPLY_ADD_DOTS, _SIGNED_BYTES),
    {**x86.dot_templates(asm, x86.MULTIPLY_ADD_DOTS), "vec_vpsignb": _SIGNED_BYTES_TEMPLATE},
)
# Without the prefix the assembler picks the AVX-512 encoding, which these CPUs lack.
AVX_VNNI = _target("avxvnni", x86.VNNI_DOTS, x86.dot_templates(asm, x86.VNNI_DOTS, "{vex} "), ("avx_vnni",))
