"""The inner loops of row operators. On Arm, their counts are all that is known of their speed."""

from functools import cache

import pytest

from qcc.codegen.targets import TARGETS
from tests.codegen.assembly import inner_loops
from tests.codegen.running import Toolchain
from tests.passes.row_ops import compiled, job

JOBS = {
    "norm": job("quant_rms_norm", X="f16"),
    "blocks": job("block_quant", X="bf16"),
    "attention": job("paged_attention_int8", X="f32", Q="i8", I="i32"),
}


@cache
def loops_of(name, target):
    kernels = {"op": compiled(JOBS[name], target).kernel}
    return list(inner_loops(Toolchain.of(TARGETS[target]).assembly(kernels, TARGETS[target])))


@pytest.mark.parametrize(
    ("name", "target", "function", "opcode", "count", "most"),
    [
        ("norm", "neon", "y_routine", "fdiv", 2, 26),
        ("norm", "neon", "y_routine", "fadd", 8, 38),
        ("blocks", "neon", "y_routine", "fmla", 1, 28),
        ("attention", "neon", "score_4_routine", "mla", 16, 48),
        ("attention", "neon", "y_4_routine", "fmla", 16, 44),
        ("attention", "avx2", "score_4_routine", "vpmaddwd", 8, 46),
        ("attention", "avx2", "y_4_routine", "vfmadd", 8, 24),
    ],
)
def test_an_inner_loop_is_short_and_spills_nothing(name, target, function, opcode, count, most):
    found = [
        loop for loop in loops_of(name, target) if loop.function == function and loop.count(opcode) == count
    ]
    shortest = min(found, key=lambda loop: len(loop.instructions))
    assert shortest.spills == []
    assert len(shortest.instructions) <= most, shortest.instructions
