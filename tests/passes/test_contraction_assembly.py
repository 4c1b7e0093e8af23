"""The inner loops of whole kernels, as gcc builds them. For Arm this stands in for a timing."""

import pytest

from qcc.codegen.targets import TARGETS
from tests.codegen.assembly import inner_loops
from tests.codegen.running import Toolchain
from tests.passes.planning import CONTRACTIONS, FORMATS, MATMULS, compiled


@pytest.mark.parametrize(
    ("file", "name", "target", "opcode", "products", "most"),
    [
        (CONTRACTIONS, "bytes", "avx512vnni", "vpdpbusd", 24, 54),
        (CONTRACTIONS, "bytes", "neon", "sdot", 24, 50),
        (CONTRACTIONS, "bytes", "neoni8mm", "smmla", 16, 60),
        (CONTRACTIONS, "floats", "neon", "fmla", 24, 50),
        (MATMULS, "q4_0_linear", "neon", "sdot", 96, 280),
        (MATMULS, "q4_0_linear", "neoni8mm", "smmla", 48, 280),
    ],
    ids=lambda part: getattr(part, "stem", None),
)
def test_the_largest_microkernel_is_short_and_stays_in_registers(file, name, target, opcode, products, most):
    kernels = {"tile": compiled(file, name, target, ["w"]).kernel}
    loops = inner_loops(Toolchain.of(TARGETS[target]).assembly(kernels, TARGETS[target]))
    inner = max(loops, key=lambda loop: loop.count(opcode))
    assert (inner.count(opcode), inner.spills) == (products, [])
    assert len(inner.instructions) <= most


def avx2_loop(file, name, tile):
    target = TARGETS["avx2"]
    assembly = Toolchain.of(target).assembly({"tile": compiled(file, name, "avx2", ["w"]).kernel}, target)
    loops = (loop for loop in inner_loops(assembly) if tile in loop.function)
    return max(loops, key=lambda loop: loop.count("vpmaddubsw"))


def test_a_block_is_decoded_a_step_at_a_time():
    inner = avx2_loop(MATMULS, "q4_0_linear", "microkernel_2x")
    assert (inner.count("vpmaddubsw"), inner.spills) == (32, [])


def test_a_second_plane_takes_one_shift_a_word():
    inner = avx2_loop(FORMATS, "in_blocks", "microkernel_1x")
    assert inner.count("vpmaddubsw") == 16 and inner.count("vps[lr]ld") <= 8 + 16


def test_a_gemv_prefetches_each_line_of_codes_and_of_scales():
    inner = avx2_loop(MATMULS, "q4_0_linear", "microkernel_1x")
    assert inner.count("prefetcht0") == 4 + 1
