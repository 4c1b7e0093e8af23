"""Attention, written as plain statements, runs as one tiled group."""

import numpy as np
import pytest

import qcc
from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.passes.pipeline import compile_op
from qcc.passes.schedule.record import Gemm, temporaries_of
from tests.faults.processes import output, start

SOURCE = """
op masked(q: f32[A, T, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[A, T, D]) {
    require H > 0 and A % H == 0
    score[a, i, j] = where(j <= i, dot[d](q[a, i, d], k[a // (A // H), j, d]) * rsqrt(D), -inf)
    peak[a, i] = max[j](score[a, i, j])
    e[a, i, j] = exp(score[a, i, j] - peak[a, i])
    total[a, i] = sum[j](e[a, i, j])
    y[a, i, d] = dot[j](e[a, i, j], v[a // (A // H), j, d]) / total[a, i]
}
op ragged(q: f32[A, T, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[A, T, D]) {
    require H > 0 and A % H == 0
    score[i, a, j in 0..i + 1] = dot[d](q[a, i, d], k[a // (A // H), j, d]) * rsqrt(D)
    peak[i, a] = max[j](score[i, a, j])
    e[i, a, j] = exp(score[i, a, j] - peak[i, a])
    total[i, a] = sum[j](e[i, a, j])
    mixed[i, a, d] = dot[j in 0..i + 1](e[i, a, j], v[a // (A // H), j, d]) / total[i, a]
    y[a, i, d] = mixed[i, a, d]
}
"""
NAMES = ("masked", "ragged")


@pytest.mark.parametrize("name", NAMES)
def test_both_products_share_one_group_that_holds_a_tile_of_scores(name):
    schedule = compile_op(parse(SOURCE).instantiate(name), TARGETS["avx2"].machine).schedule
    (choice,) = schedule.run.phases
    (group,) = choice.then.phases
    assert group.tasks and sum(isinstance(member, Gemm) for member in group.members) == 2
    assert all(tensor.is_output for tensor in temporaries_of(choice))


@pytest.mark.parametrize("name", NAMES)
def test_every_length_gives_the_interpreters_bits(name):
    op, random = qcc.compile(SOURCE)[name], np.random.default_rng(0)
    for length in (0, 1, 15, 16, 48, 49, 150):
        q, k, v = (random.standard_normal((heads, length, 20), np.float32) for heads in (4, 2, 2))
        assert op(q, k, v).tobytes() == op.interpret(q, k, v).tobytes()


def test_a_term_outside_the_range_is_skipped_and_not_multiplied_by_zero():
    q, k, v = (np.ones((1, 100, 8), np.float32) for _ in range(3))
    v[0, 60] = np.nan
    y = qcc.compile(SOURCE).ragged(q, k, v)
    assert np.allclose(y[0, :60], 1) and np.isnan(y[0, 60:]).all()


def test_the_scores_of_a_long_prompt_are_never_allocated():
    script = f"""
        import resource
        op = qcc.compile({SOURCE!r}, threads=1).masked
        q = np.ones((1, 12_000, 1), np.float32)
        op(q[:, :20], q[:, :20], q[:, :20])
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)  # the scores would take 576 MB
        print(np.allclose(op(q, q, q), 1))
    """
    assert output(start(script)) == "True\n"
