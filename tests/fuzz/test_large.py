"""The family at real sizes: its inputs cross the blocks, and it finds what small inputs cannot."""

import numpy as np
import pytest

import qcc
from qcc.frontend import parse
from qcc.fuzz.batch import examine, subject_of
from qcc.fuzz.builds import Build
from qcc.fuzz.cases import Case, draw_case, read_case, with_choices
from qcc.fuzz.inputs.large import LargeSizer
from qcc.ir.machine import Specialization
from qcc.jit.operator import Operator

MATMUL = """op fuzzed(x: i8[M, K], w: i4[N, K]) -> (y: f32[M, N]) {
    y[m, n] = f32(dot[k](x[m, k], w[n, k]))
}
"""
SCALE = "op fuzzed(x: f32[M, K]) -> (y: f32[M, K]) {\n    y[m, k] = x[m, k] * 3\n}\n"


def finding_of(case):
    subject = subject_of(case, 9)
    assert len(subject.samples) == 3
    examine([subject], case.build)
    return subject.finding


def test_sizes_cross_each_block_at_a_bounded_cost():
    sizer = LargeSizer(parse(MATMUL).instantiate("fuzzed"))
    drawn = [sizing.dims for seed in range(40) for sizing in sizer.draw(np.random.default_rng(seed))]
    m, n, k = (np.array([dims[name] for dims in drawn]) for name in "MNK")
    assert (np.maximum.reduce([m, n, k]) > 512).all()
    assert (m * n * k).max() <= 2e9
    for crosses in (
        (m > 512) & (n > 128),
        (m > 32) & (k > 3072),
        (m <= 4) & (n > 4096),
        (m > 4) & (n > 1024),
    ):
        assert crosses.any()
    assert ((4 * m * n > 16 << 20) & (n >= 1024)).any()


@pytest.mark.parametrize("target", ["generic", "neon"])
def test_a_large_case_is_built_as_users_build_and_stays_large_when_saved(target, tmp_path):
    case = with_choices(draw_case(3, Build(target, "gcc", "-O0", sanitize=True), ["large"]))
    assert case.is_large and not case.disabled
    assert case.build.flags == case.build.target.flags and not case.build.needs_qemu
    case.save(tmp_path / "case.q")
    assert read_case(tmp_path / "case.q") == case


def test_a_bound_matmul_passes_through_the_api():
    chosen = Specialization(bound=frozenset({"w"}))
    assert finding_of(Case(1, MATMUL, Build(qcc.targets()[0]), chosen, is_large=True)) is None


def test_a_wrong_row_past_512_is_found(monkeypatch):
    call = Operator.__call__

    def call_wrongly(self, **arguments):
        y = call(self, **arguments)
        y.view(np.uint32)[512:] ^= 1 << 30
        return y

    monkeypatch.setattr(Operator, "__call__", call_wrongly)
    finding = finding_of(Case(1, SCALE, Build("generic"), is_large=True))
    assert finding.kind == "mismatch"
    assert finding.detail.startswith("y[512, ")
