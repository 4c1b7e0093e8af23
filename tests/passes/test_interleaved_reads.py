"""Vectors along the axis before a short last one, as in pairs of scales or complex numbers."""

import numpy as np
import pytest

import qcc
from tests.passes.planning import compiled

PROGRAM = """
op ends<X, C>(x: X[R, N, C]) -> (y: f32[R, N]) {
    y[r, n] = x[r, n, r % C] - 2.0 * x[r, n, C - 1]
}
"""


@pytest.mark.parametrize(
    ("length", "path"), [(2, "shuffled if dense"), (4, "shuffled if dense"), (5, "gather")]
)
def test_only_a_short_last_axis_is_shuffled(length, path, tmp_path):
    (file := tmp_path / "ends.q").write_text(PROGRAM)
    features = compiled(file, "ends", "avx2", X="u8", C=length).features()
    assert features & {"shuffled if dense", "gather"} == {path}


@pytest.mark.parametrize(("dtype", "length"), [(np.uint8, 2), (np.float16, 3), (np.float32, 4)])
def test_any_stride_gives_the_right_elements(dtype, length):
    op = qcc.compile(PROGRAM).ends
    for count in (1, 16, 45):
        room = np.random.default_rng(count).integers(0, 256, (5, count, length + 1)).astype(dtype)
        dense = room[..., :length].copy()
        for x in (dense, room[..., 1:], dense[:, ::-1], np.broadcast_to(dense[:, :1], dense.shape)):
            wide = x.astype(np.float32)
            expected = wide[range(5), :, np.arange(5) % length] - 2 * wide[..., -1]
            assert op(x, C=length).tolist() == expected.tolist()
