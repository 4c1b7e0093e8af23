"""Ranks, `popcount`, `u1` and a dimension from a multiple, through `qcc compile`."""

import numpy as np

from tests.cli.test_c_calls import Library

PROGRAM = """
op nearest(x: u1[M, C], w: u8[N, 2 * C]) -> (y: i64[M, 3]) {
    y[m, r] = argmin[n](dot[h in 0..2, c](x[m, c], popcount(w[n, h * C + c])), rank = r)
}
op pairs(w: u8[2 * B]) -> (y: i32[B]) { y[b] = w[2 * b] + w[2 * b + 1] }
export search = nearest bind(w)
export sums = pairs
"""


def test_from_c_and_from_python(command, tmp_path):
    (tmp_path / "ops.q").write_text(PROGRAM)
    assert command("compile", "ops.q", "-o", "ops", "--target=generic", "--target=avx2").status == 0
    library, random = Library(tmp_path / "ops"), np.random.default_rng(0)
    x, w = random.integers(0, 2, (5, 21), np.uint8), random.integers(0, 256, (60, 42), np.uint8)
    counts = np.unpackbits(w[..., None], axis=2).sum(axis=2)
    expected = np.argsort(np.tile(x, 2) @ counts.T, kind="stable")[:, :3]
    packed, y, sums = (
        np.packbits(x, axis=1, bitorder="little"),
        np.zeros((5, 3), np.int64),
        np.zeros(21, np.int32),
    )

    handle = library.ffi.new("ops_search_bound **")
    assert library.call("search_prepare", 60, 21, w, handle) == ""
    assert library.call("search", handle[0], 5, packed, y) == ""
    library.c.ops_search_release(handle[0])
    assert (y == expected).all() and (library.ops.search.bind(w=w)(packed) == expected).all()
    assert library.call("sums", 21, w[0], sums) == ""
    assert (sums == w[0].reshape(21, 2).sum(axis=1)).all() and (library.ops.sums(w[0]) == sums).all()
