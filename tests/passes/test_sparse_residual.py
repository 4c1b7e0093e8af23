"""Bound bytes on a CPU whose instruction for them clips: exact, whichever way `bind` goes."""

import numpy as np
import pytest

import qcc
from tests.passes.planning import MATMULS, compiled
from tests.targets import runnable
from tests.tasks import tasks_taken

SOURCE = """
op signed(x: i8[*M, K], w: i8[N, K]) -> (y: i32[*M, N]) { y[m, n] = dot[k](x[m, k], w[n, k]) }
op unsigned(x: u8[B, M, K], w: u8[K, N]) -> (y: i32[B, M, N]) {
    y[b, m, n] = dot[k](min(x[b, m, k], 200), w[k, n])
}
op recurrent(x: i8[M, K], w: i8[K, K]) -> (y: i8[M, K]) {
    require K <= 4096
    y[m, n] = x[m, n]
    for i in 0..20 {
        y[m, n] = i8((dot[k](y[m, k], w[n, k]) >> 9) + x[m, n])
    }
}
"""
# Each sum is at the limit for rows of 255, or just beyond it.
PAIRS = np.array([(127, 1), (127, 2), (127, 127), (-128, 0), (-128, -1), (-128, -128), (-128, 127), (64, 65)])


def ops_for(target, threads=1):
    return qcc.compile(SOURCE, target=runnable(target), threads=threads)


def weights(random, n, k, share):
    """`share` of the pairs are large."""
    pairs = random.integers(-64, 65, (n, (k + 1) // 2, 2))
    is_large = random.random(pairs.shape[:2]) < share
    pairs[is_large] = random.permuted(random.choice(PAIRS, is_large.sum()), axis=1)
    return pairs.reshape(n, 2 * pairs.shape[1])[:, :k]


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_rows_at_their_extremes_give_exact_sums(target):
    op, random = ops_for(target, threads=3).signed, np.random.default_rng(0)
    for k, n in ((0, 3), (1, 1), (7, 40), (130, 17), (1025, 200), (20000, 16)):
        x = random.choice([-128, 127, 127, 5], (77, k))
        for share in (0, 0.03, 1):
            w = weights(random, n, k, share)
            layer, expected = op.bind(w=w.astype(np.int8)), x @ w.T
            for m in (0, 1, 2, 7, 9, 16, 33, 77):
                np.testing.assert_array_equal(layer(x[:m].astype(np.int8)), expected[:m], f"{m, k, n, share}")


def test_other_ranges_and_more_axes():
    op, random = ops_for("avx2").unsigned, np.random.default_rng(0)
    x, w = random.choice([0, 255, 199], (3, 5, 301)), weights(random, 35, 301, 0.03).T + 128
    y = op.bind(w=w.astype(np.uint8))(x.astype(np.uint8))
    np.testing.assert_array_equal(y, np.minimum(x, 200) @ w)


def test_threads_that_divide_the_rows_of_a_loop_share_no_scratch():
    op, random = ops_for("avx2", threads=3).recurrent, np.random.default_rng(0)
    x, w = random.integers(-128, 128, (256, 128), np.int8), weights(random, 128, 128, 0.03).astype(np.int8)
    layer, expected = op.bind(w=w), op(x, w)
    for _ in range(50):
        np.testing.assert_array_equal(layer(x), expected)


def test_only_a_sparse_residual_is_split_off():
    ops, random, counts = ops_for("avx2", threads=3), np.random.default_rng(0), []
    for share in (0.03, 0.1):
        layer = ops.signed.bind(w=weights(random, 256, 1024, share).astype(np.int8))
        with tasks_taken(ops) as phases:
            layer(np.zeros((400, 1024), np.int8))
        counts.append(len(phases))
    assert counts[0] > counts[1]  # A is also packed for the residual


@pytest.mark.parametrize(
    ("target", "bound", "is_split"), [("avx2", ["w"], True), ("avx2", [], False), ("avxvnni", ["w"], False)]
)
def test_it_takes_bound_weights_and_no_better_instruction(target, bound, is_split):
    compilation = compiled(MATMULS, "linear", target, bound, X="f16")
    assert ("could clip" in compilation.explain(is_detailed=False)) == is_split
