"""The rows of the table. Each file holds a family or two, and lists its own as `ROWS`."""

from dataclasses import replace

from benchmarks import machine
from benchmarks.peers import avx2
from benchmarks.workloads import (
    attention,
    bandwidth,
    binding,
    block_quant,
    calibrated_gguf,
    cold_compile,
    convolutions,
    encoders,
    error_feedback,
    experts,
    f32_matmul,
    fp8_weights,
    further,
    gguf,
    grouped_matmul,
    growth,
    llama,
    loading,
    long_prompt,
    memory,
    mxfp8,
    natural,
    nbits,
    npu_layers,
    own_formats,
    quant_matmul,
    rewording,
    rms_norm,
    rotated,
    row_operators,
    scatter,
    small_gguf,
    tiny_call,
    transformers_speed,
    two_threads,
    w8a8,
)

ROWS = [
    *llama.ROWS,
    *transformers_speed.ROWS,
    *gguf.ROWS,
    *gguf.SWEEP,
    *small_gguf.ROWS,
    *nbits.ROWS,
    *w8a8.ROWS,
    *w8a8.SWEEP,
    *bandwidth.ROWS,
    *own_formats.ROWS,
    *fp8_weights.ROWS,
    *f32_matmul.ROWS,
    *attention.ROWS,
    *long_prompt.ROWS,
    *rms_norm.ROWS,
    *row_operators.ROWS,
    *block_quant.ROWS,
    *scatter.ROWS,
    *mxfp8.ROWS,
    *quant_matmul.ROWS,
    *grouped_matmul.ROWS,
    *npu_layers.ROWS,
    *experts.ROWS,
    *rotated.ROWS,
    *convolutions.ROWS,
    *encoders.ROWS,
    *error_feedback.ROWS,
    *calibrated_gguf.ROWS,
    *natural.ROWS,
    *further.ROWS,
    *rewording.ROWS,
    *tiny_call.ROWS,
    *two_threads.ROWS,
    *growth.ROWS,
    *binding.ROWS,
    *cold_compile.ROWS,
    *memory.ROWS,
    *loading.ROWS,
]
MEANS = [*gguf.MEANS, *w8a8.MEANS]
if avx2.cpu_has_more():
    ROWS += avx2.held([*gguf.ROWS, *gguf.SWEEP, *w8a8.ROWS, *w8a8.SWEEP, *convolutions.ROWS])
    MEANS += [replace(mean, family=f"avx2/{mean.family}") for mean in MEANS]
if "avx512_vnni" in machine.features():
    MEANS = [replace(m, factor=gguf.FACTOR_WITH_VNNI) if m.family == "gguf_shapes" else m for m in MEANS]
MEANS += [*natural.MEANS, *further.MEANS]
if "avx2" in machine.features():
    ROWS += avx2.held([*w8a8.FEW_ROWS, *w8a8.BESIDE_CLIPPING])

# The chart's lines: the families that have another library for a peer.
CHARTED = {
    "whole model, against llama.cpp": ["llama", "models"],
    **{f"{name}, against ggml": [f"gguf/{name}", f"gguf_shapes/{name}"] for name in gguf.FORMATS},
    "4-bit groups, against onnxruntime": ["nbits"],
    "W8A8, against the fastest exact library": ["w8a8", "w8a8_shapes"],
    "unbound int8, against torch": ["quant_matmul"],
    "f32, against BLAS": ["f32_matmul"],
    "FP8 weights, against f32 BLAS": ["fp8_weights"],
    "MXFP8 product, against torch.compile": ["mxfp8"],
    "attention, against torch": ["attention"],
    "a long prompt's attention, against llama.cpp": ["long_prompt"],
    "row operators, against torch and onnxruntime": ["rms_norm", "row_operators", "block_quant", "scatter"],
    "int8 convolutions, against the fastest exact library": ["convolutions"],
    "naturally worded programs": ["natural/speed", "further/speed"],
}
