"""A block's 16-bit sums are widened by its integer scale, and never overflow on the way."""

import numpy as np
import pytest

import qcc
from tests.passes.planning import compiled, contractions_of
from tests.targets import runnable

LAYER = """
op layer(x: i8[M, 64 * B], w: u8[N, 64 * B], s: i16[N, 64 // {group} * B]) -> (y: f32[M, N]) {{
    y[m, n] = dot[b in 0..B](f32(b + 1), dot[j in block(b, 64 // {group})](
        {scale}, dot[k in block(j, {group})](x[m, k], {code})))
}}"""


@pytest.mark.parametrize(
    ("code", "group", "scale", "applies"),
    [
        ("(w[n, k] & 63) - 32", 16, "s[n, j] >> 8", True),  # only once it is negated
        ("w[n, k] & 15", 32, "s[n, j] & 63", True),
        ("(w[n, k] & 7) - 4", 8, "s[n, j] >> 2", True),
        ("(w[n, k] & 63) - 32", 32, "s[n, j] >> 8", False),
        ("(w[n, k] & 7) - 4", 8, "s[n, j]", False),
    ],
)
def test_the_largest_sums(code, group, scale, applies, tmp_path):
    (file := tmp_path / "layer.q").write_text(LAYER.format(code=code, group=group, scale=scale))
    (tiled,) = contractions_of(compiled(file, "layer", "avx2", ["w", "s"]))
    assert ("vpmaddwd" in tiled.products[0].instructions) == applies
    if applies:
        op = qcc.load(file, target=runnable("avx2")).layer
        random = np.random.default_rng(0)
        x, w = random.integers(-128, 128, (21, 128), np.int8), random.integers(0, 256, (19, 128), np.uint8)
        s = random.integers(-(1 << 15), 1 << 15, (19, 128 // group), np.int16)
        x[0], x[1], w[0], w[1], s[:2, ::2], s[:2, 1::2] = -128, 127, 0, 255, -(1 << 15), (1 << 15) - 1
        bound, expected = op.bind(w=w, s=s), op.interpret(x, w, s)
        for rows in (2, len(x)):
            np.testing.assert_array_equal(bound(x[:rows]), expected[:rows])
