"""The rows of the table. Each file is a family, and lists its own as `ROWS`."""

from benchmarks.workloads import (
    block_quant,
    cold_compile,
    f32_matmul,
    gguf,
    grouped_matmul,
    memory,
    mxfp8,
    quant_matmul,
    rms_norm,
    scatter,
    w8a8,
)

ROWS = [
    *rms_norm.ROWS,
    *w8a8.ROWS,
    *f32_matmul.ROWS,
    *block_quant.ROWS,
    *scatter.ROWS,
    *mxfp8.ROWS,
    *quant_matmul.ROWS,
    *grouped_matmul.ROWS,
    *gguf.ROWS,
    *cold_compile.ROWS,
    *memory.ROWS,
]
MEANS = gguf.MEANS
CHARTED = {}
