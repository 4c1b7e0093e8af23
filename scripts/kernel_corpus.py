"""The benchmark's kernels, with their usual bindings. Writes their C with whichever qcc is on the path.

python scripts/kernel_corpus.py FOLDER TARGET/NAME...
"""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from qcc.frontend import Program

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
_STD, _NPU = "std", "ascend"


class Case(NamedTuple):
    source: str  # a library, or a file in examples/
    op: str
    statics: str  # NAME=VALUE, with spaces between
    bound: str = ""
    omitted: str = ""
    unit_axes: tuple[tuple[str, int], ...] = ()


def _layer(op: str, bound: str, statics: str = "", omitted: str = "") -> Case:
    return Case(_STD, op, f"X=f32 Y=f32 {statics}", bound, f"bias {omitted}")


_INT8 = "X=i8 W=i8 S=f32 B=f32 Y=bf16"
_UNBOUND = Case(_NPU, "scaled_matmul", f"{_INT8} SCALE=_in_turn UNPACK=_whole", omitted="inner_bias")
_GGUF = ("Q4_0", "Q8_0", "Q5_0", "Q2_K", "Q4_K", "Q6_K", "IQ4_NL", "MXFP4")
CORPUS = {
    **{name: _layer(f"{name.lower()}_linear_int8", "w") for name in _GGUF},
    "GPTQ": _layer("gptq_linear_int8", "qweight qzeros scales", "S=f16"),
    "nbits_int8": _layer("nbits_linear_int8", "w scale", "BITS=4 G=32 S=f32", "zero"),
    "nbits_float": _layer("nbits_linear", "w scale", "BITS=4 G=32 S=f32", "zero"),
    "FP8": _layer("fp8_block_linear", "code scale", "Q=e4m3"),
    "MXFP8": _layer("mx_linear", "code scale", "Q=e4m3"),
    "w8a8": Case("matmuls.q", "w8a8", "Y=f32", "w w_scale bias"),
    "w8a8_KN": _UNBOUND,
    "w8a8_NK": _UNBOUND._replace(unit_axes=(("w", 0),)),
    "f32": Case("f32", "f32s", "", "w"),
    "mxfp8_unbound": Case(_NPU, "paired_mx_matmul_add", "X=e4m3 W=e4m3"),
    "grouped": Case(_NPU, "expert_matmul", f"{_INT8} I=i64 SCALE=_in_turn", omitted="bias inner_bias"),
    "attention_int8": Case(_STD, "paged_attention_int8", "I=i32 Q=i8 X=f32 Y=f32", omitted="q_scale"),
    "attention_float": Case(_STD, "paged_attention", "I=i32 Q=i8 X=f32 Y=f32", omitted="q_scale"),
    "quant_rms_norm": Case("rows.q", "quant_rms_norm", "X=f16"),
    "rms_norm": Case(_STD, "rms_norm", "X=bf16 W=bf16 Y=bf16", omitted="beta"),
    "add_rms_norm": Case(_STD, "add_rms_norm_dynamic_quantize", "X=bf16 W=bf16"),
    "dynamic_quantize": Case(_STD, "dynamic_quantize", "X=bf16", omitted="smooth"),
    "mx_quantize": Case(_STD, "mx_quantize", "X=bf16 Q=e4m3"),
    "swiglu": Case(_STD, "swiglu", "X=bf16"),
    "block_quant": Case(_NPU, "block_quantize", "X=bf16 Q=e4m3 C=128"),
    "scatter": Case(_NPU, "cache_write_quantized", "I=i64 Q=i8 W=bf16 X=bf16 Z=bf16"),
}
_TEXTS = {
    _STD: "use std",
    "f32": "op f32s(x: f32[*M, K], w: f32[N, K]) -> (y: f32[*M, N]) { y[m, n] = dot[k](x[m, k], w[n, k]) }",
}


@functools.cache
def _program(source: str) -> Program:
    import qcc
    from qcc.frontend import parse

    if source in _TEXTS:
        return parse(_TEXTS[source])
    path = Path(qcc.__file__).parent / "std/ascend/all.q" if source == _NPU else EXAMPLES / source
    return parse(path.read_text("utf-8"), str(path))


def source_of(case: Case, target_name: str) -> str:
    from qcc.codegen.source import print_source
    from qcc.codegen.targets import TARGETS
    from qcc.ir.machine import Specialization
    from qcc.passes.pipeline import compile_op

    pairs = (each.split("=") for each in case.statics.split())
    op = _program(case.source).instantiate(case.op, {k: int(v) if v.isdecimal() else v for k, v in pairs})
    facts = Specialization(case.unit_axes, frozenset(case.omitted.split()), frozenset(case.bound.split()))
    target = TARGETS[target_name]
    return print_source({"kernel": compile_op(op, target.machine, facts).kernel}, target)


if __name__ == "__main__":
    for kernel in sys.argv[2:]:
        target_name, name = kernel.split("/")
        path = Path(sys.argv[1]) / f"{kernel}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".part")
        partial.write_text(source_of(CORPUS[name], target_name), "utf-8")
        partial.rename(path)
