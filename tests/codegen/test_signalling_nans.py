"""Of a number and a signalling NaN, Arm's `fmaxnm` gives NaN, where a comparison and a choice may not."""

import re

import pytest

from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.passes.pipeline import compile_op
from tests.codegen.running import Toolchain

CHOICES = """
op choices(x: f32[N], s: f32) -> (relu: f32[N], code: u8[N], floor: f32, ceiling: f32, one: u8) {
    relu[n] = where(x[n] > 0, x[n], 0)
    code[n] = u8(x[n])
    floor = where(s > 1, s, 1)
    ceiling = where(s <= 2, s, 2)
    one = u8(s)
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", ["neon", "generic"])
def test_a_choice_is_not_merged_with_its_comparison(name, compiler):
    target = TARGETS[name]
    kernels = {"op": compile_op(parse(CHOICES).instantiate("choices", {}), target.machine).kernel}
    assembly = Toolchain(compiler, "aarch64").assembly(kernels, target)
    assert re.search(r"\bfcm", assembly) and not re.search(r"\bf(max|min)nm\b", assembly)
