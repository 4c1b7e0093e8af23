"""AVX-512: 16 lanes, with bools in mask registers and tails as masked instructions."""

from __future__ import annotations

from qcc.codegen.memory import GATHER_SCALES, gather_name
from qcc.codegen.target import Target, Templates
from qcc.codegen.targets import x86
from qcc.codegen.targets.assembly import Assembler
from qcc.codegen.targets.common import constant
from qcc.codegen.targets.x86_narrowing import AVX512_NARROWING, BF16_AND_VBMI_NARROWING
from qcc.ir.machine import DotInstruction, Machine, Tuning
from qcc.ir.types import F32, I32

LANES = 16
asm = Assembler(register="v", mask="Yk")

_FLOAT_PREDICATES = {"lt": "lt_oq", "le": "le_oq", "eq": "eq", "ne": "neq"}
_INTEGER_PREDICATES = {"lt": "lt", "le": "le", "eq": "eq", "ne": "neq"}
_READS = {**x86.WIDENING_READS, "i32": ("vmovdqu32", 4), "f32": ("vmovups", 4)}
_NARROWING_WRITES = {"i8": ("vpmovdb", 1), "u8": ("vpmovdb", 1), "i16": ("vpmovdw", 2), "u16": ("vpmovdw", 2)}
_WRITES = {**_NARROWING_WRITES, "f16": ("vcvtps2ph $0,", 2), "i32": ("vmovdqu32", 4), "f32": ("vmovups", 4)}

_GATHER = """\
RESULT r = {{0}};
__asm__ volatile("vpgatherdd (%[base],%[at],{scale}), %[r]%{{%[mask]%}}"
                 : [r] "+&v"(r), [mask] "+Yk"(mask) : [base] "r"(base), [at] "v"(at) : "memory");
return r;"""

# One test, since no address is zero.
_UNLESS_WANTED_AND_ALIGNED = """\
if ((uintptr_t)p & (({size} - 1) | ((uintptr_t)is_wanted - 1))) {{
    vec_write_{element}(p, a);
    return;
}}
"""


def _memory_templates() -> Templates:
    templates = {}
    for element, (op, size) in _READS.items():
        text = f"{op} $p, $r{{$mask}}{{z}}"
        templates[f"vec_read_part_{element}"] = asm(text, size=size * LANES, mask="vec_span(first, end)")
    for element, (op, size) in _WRITES.items():
        text = f"{op} $a, $p{{$mask}}"
        templates[f"vec_write_part_{element}"] = asm(text, size=size * LANES, mask="vec_span(0, count)")
    for element, (op, size) in _NARROWING_WRITES.items():
        templates[f"vec_write_{element}"] = asm(f"{op} $a, $p", size=size * LANES)
    for element, (op, size) in _WRITES.items():
        part = f"${'x' if size == 1 else 't'}:t"
        text = "vmovntdq $a, $p" if size == 4 else f"{op} $a, {part}; vmovntdq {part}, $p"
        unless = _UNLESS_WANTED_AND_ALIGNED.format(element=element, size=size * LANES)
        templates[f"vec_write_nontemporal_{element}"] = unless + asm(text, size=size * LANES)
    for scale in GATHER_SCALES:
        templates |= {gather_name(type_, I32, scale): _GATHER.format(scale=scale) for type_ in (I32, F32)}
    return templates


_TEMPLATES: Templates = {
    **x86.avx_templates(asm, LANES),
    **_memory_templates(),
    **{f"vec_{name}_f32": asm(f"vcmp{p}ps $?b, $a, $r", result="k") for name, p in _FLOAT_PREDICATES.items()},
    **{
        f"vec_{name}_i32": asm(f"vpcmp{p}d $?b, $a, $r", result="k")
        for name, p in _INTEGER_PREDICATES.items()
    },
    **{f"vec_{name}_f32": asm(f"vrndscaleps ${mode}, $?a, $r") for name, mode in x86.ROUNDING_MODES.items()},
    "vec_share_bits": asm("vptestmd $?b, $a, $r", result="k"),
    "vec_share_no_bits": asm("vptestnmd $?b, $a, $r", result="k"),
    "vec_where_i32": asm("vpblendmd $?a, $b, $r{$mask}"),
    "vec_where_f32": asm("vblendmps $?a, $b, $r{$mask}"),
    "vec_i32_from_bool": asm("vmovdqa32 $ones, $r{$mask}{z}", ones="vec_splat_i32(1)"),
    "vec_f32_from_i64": "__builtin_convertvector((vec_signed64)a, vec_f32)",
    # Underflowing to zero is very slow, so the mask does that.
    "vec_scale": asm("vscalefps $?b, $a, $r{$mask}{z}", mask="vec_not_less(b, vec_splat_f32(-150))"),
    "vec_lesser_magnitude": asm("vrangeps $10, $?b, $a, $r"),
    # The table gives +0 for the two classes of NaN, and keeps the other six.
    "vec_zero_if_nan": asm("vfixupimmps $0, $?table, $a, $a", updates="a", table="vec_splat_i32(0x11111188)"),
    "vec_not_less": asm("vcmpnlt_uqps $?b, $a, $r", result="k"),
    "vec_read_bytes": asm(
        "vmovdqu8 $p, $r{$mask}{z}",
        size=64,
        mask="(uint64_t)(count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX)",
    ),
    "qcc_store_fence": '__asm__ volatile("sfence" : : : "memory");',
    "vec_any": "mask != 0",
    "vec_span": "(vec_bool)(((1u << end) - 1) & (~0u << first))",
    "vec_half_to_float": asm("vpmovdw $a, $t:r; vcvtph2ps $t:r, $r"),
    "vec_float_to_half": asm("vcvtps2ph $0, $a, $t:r; vpmovzxwd $t:r, $r"),
    "vec_pack_u1": "vec_ne_i32(a & 1, vec_splat_i32(0))",
    "vec_pack_u4": asm(
        "vpsrlq $28, $codes, $t; vpord $codes, $t, $t; vpmovqb $t, $x:t; vmovq $x:t, $r",
        result="r",
        codes="a & 15",
    ),
}


_ZIPS: Templates = {
    f"zip_{half}_{bits}": asm(f"vpunpck{half[0]}{fields} $b, $a, $r")
    for half in ("low", "high")
    for bits, fields in ((8, "bw"), (16, "wd"))
}
# The masks are statements of their own, so that the parts of a long table share them.
_TEST_BYTES = 'uint64_t mask;\n__asm__("vptestmb %2, %1, %0" : "=k"(mask) : "v"(a), "v"(bits));\n'
_PERMUTE_OF_FOUR = """\
uint64_t low, high;
__asm__("vpmovb2m %1, %0" : "=k"(high) : "v"(a));
__asm__("knotq %1, %0" : "=k"(low) : "k"(high));
__asm__("vpermi2b %2, %1, %0%{%3%}" : "+v"(a) : "v"(t0), "v" QCC_OR_MEMORY(t1), "Yk"(low));
__asm__("vpermi2b %2, %1, %0%{%3%}" : "+v"(a) : "v"(t2), "v" QCC_OR_MEMORY(t3), "Yk"(high));
return a;"""
_BF16_AND_VBMI: Templates = {
    **BF16_AND_VBMI_NARROWING,
    "vdpbf16ps": asm("vdpbf16ps $b, $a, $acc", updates="acc"),
    "permute_bytes_of_two": asm("vpermi2b $?high, $low, $a", updates="a"),
    "permute_bytes_of_four": _PERMUTE_OF_FOUR,
    "choose_bytes": _TEST_BYTES + asm("vpblendmb $other, $clear, $r{$mask}"),
}
# The load clears the upper half of the register, which gives the zeros.
_TO_HIGH_16_BITS = constant(0x01002020 + 0x02020000 * lane for lane in range(LANES))
_VBMI_TEMPLATES: Templates = {
    "vec_read_high_u16": asm("vmovdqu32 $p, $t:r; vpermb $r, $picks, $r", size=32, picks=_TO_HIGH_16_BITS),
    "vec_popcount_i32": asm("vpopcntd $?a, $r"),  # every CPU with VBMI and BF16 has it
}


def _target(
    name: str, dots: tuple[DotInstruction, ...], features: tuple[str, ...], intrinsics: Templates
) -> Target:
    features = (*x86.AVX2_FEATURES, "avx512f", "avx512bw", "avx512dq", "avx512vl", *features)
    intrinsics, has_vbmi = {**_ZIPS, **AVX512_NARROWING, **intrinsics}, "avx512vbmi" in features
    templates = {**_TEMPLATES, **(_VBMI_TEMPLATES if has_vbmi else {}), **x86.dot_templates(asm, dots)}
    return Target(
        name,
        Machine(
            name,
            LANES,
            32,
            dots,
            x86.AVX2_INTRINSICS | {"scale", "lesser_magnitude", "zero_if_nan", *intrinsics},
            bf16_dot="vdpbf16ps" if "avx512_bf16" in features else None,
            tuning=Tuning(divides_slowly=not has_vbmi, pipeline_distance=3 * has_vbmi, nontemporal_l2s=16),
        ),
        {**templates, **{f"vec_{intrinsic}": body for intrinsic, body in intrinsics.items()}},
        architecture="x86_64",
        features=features,
        extensions=x86.extensions_for(features),
        has_mask_registers=True,
    )


AVX512 = _target("avx512", x86.MULTIPLY_ADD_DOTS, (), {})
AVX512_VNNI = _target("avx512vnni", x86.VNNI_DOTS, ("avx512_vnni",), {})
_BF16_FEATURES = ("avx512_vnni", "avx512_bf16", "avx512vbmi", "avx512_vpopcntdq")
AVX512_BF16 = _target("avx512bf16", x86.VNNI_DOTS, _BF16_FEATURES, _BF16_AND_VBMI)
