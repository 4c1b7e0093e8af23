"""The manual's recipe: a dot instruction is one `DotInstruction`."""

from qcc.codegen.targets import avx2, x86
from qcc.frontend import parse
from qcc.ir.machine import DotInstruction, Specialization
from qcc.passes.pipeline import compile_op
from tests.codegen.assembly import inner_loops
from tests.codegen.running import Toolchain
from tests.passes.planning import CONTRACTIONS


def test_a_new_dot_instruction_is_chosen_and_printed():
    dots = (*x86.VNNI_DOTS, DotInstruction("vpdpbssd", 8, x86.S8, x86.S8, cost=1))
    target = avx2._target("newer", dots, x86.dot_templates(avx2.asm, dots, "{vex} "), ("avx_vnni",))
    op = parse(CONTRACTIONS.read_text()).instantiate("bytes", {})
    kernel = compile_op(op, target.machine, Specialization(bound=frozenset("w"))).kernel
    assembly = Toolchain.of(avx2.AVX_VNNI).assembly({"tile": kernel}, target)
    inner = max(inner_loops(assembly), key=lambda loop: "".join(loop.instructions).count("vpdpbssd"))
    text = "".join(inner.instructions)
    assert (text.count("vpdpbssd"), text.count("vpaddd")) == (12, 0)
