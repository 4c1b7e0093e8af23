"""`bind` stores a word at a time what only moves bits, whatever the strides, and reads nothing else."""

from random import Random

import numpy as np
import pytest

import qcc
from qcc.fuzz.arena import Arena, Placed
from tests.passes.planning import FORMATS, compiled
from tests.targets import runnable

N = 83  # whole panels, a whole vector, and a few columns


@pytest.mark.parametrize(
    ("code", "is_moved"),
    [
        ("w[n, b, i % 16] >> i // 16 * 4 & 15", True),
        ("where(i < 16, w[n, b, i] % 16, w[n, b, i - 16] // 16)", True),
        ("bitcast(i8, w[n, b, i % 16]) + 128", True),
        ("(w[n, b, i // 2] ^ 90) >> 1", True),
        ("(w[n, b, i % 16] & 7) + (w[n, b, i // 2] & 7)", False),
        ("w[n, b, i % 16] // 3", False),
        ("w[n, b, i % 16] >> b % 3 & 63", True),
        ("w[n, B - 1 - b, i % 16]", False),
        ("w[n // 2, b, i % 16]", False),
        ("w[n, b, 0] >> i % 8 & 1", False),
        ("where(i > 0, w[n, b, i - 1], 7)", True),
        ("where(b > 0, w[n, b - 1, i], 7)", False),
    ],
)
def test_codes_are_moved_if_they_repeat_the_bits_of_most_of_a_row(code, is_moved, tmp_path):
    file = tmp_path / "layer.q"
    file.write_text(
        "op layer(x: i8[M, B, 32], s: f32[M, B], w: u8[N, B, 32]) -> (y: f32[M, N]) {\n"
        f"y[m, n] = dot[b in 0..B](s[m, b], dot[i](x[m, b, i], {code}))\n}}"
    )
    assert ("moved bits" in compiled(file, "layer", "avx512vnni", ["w"]).features()) == is_moved
    if is_moved:
        op, random = qcc.load(file).layer, np.random.default_rng(0)
        x, w = (
            random.integers(-128, 128, (2, 29, 32), np.int8),
            random.integers(0, 256, (N, 29, 32), np.uint8),
        )
        s = random.normal(size=(2, 29)).astype(np.float32)
        np.testing.assert_array_equal(op.bind(w=w)(x, s), op.interpret(x, s, w))


@pytest.mark.parametrize(
    ("name", "target", "x_type", "w_type", "k", "shape"),
    [
        ("in_blocks", "avx512vnni", np.int8, np.uint8, 32 * 75, (N, 75, 21)),
        ("in_blocks", "avx2", np.int8, np.uint8, 32 * 73, (N, 73, 21)),
        ("signed_nibbles", "avx512vnni", np.uint8, np.uint8, 1701, (N, 851)),
        ("words_of_each_column", "avx2", np.int8, np.uint32, 16 * 201, (N, 201)),
        ("words_side_by_side", "avx2", np.int8, np.int32, 8 * 201, (201, N)),
        ("words_that_columns_share", "avx512vnni", np.int8, np.int32, 1605, (1605, 11)),
    ],
)
def test_moved_bits_equal_the_interpreter(name, target, x_type, w_type, k, shape):
    op = qcc.load(FORMATS, target=runnable(target))[name]
    random, arena = np.random.default_rng(0), Arena()
    x, w = random.integers(0, 256, (2, k)).astype(x_type), random.integers(0, 1 << 32, shape).astype(w_type)
    assert ("moved bits" in compiled(FORMATS, name, target, ["w"]).features()) == (shape[0] == N)
    expected = op.interpret(x, w)
    for seed in range(12):
        placed = Placed(arena, w, w.ndim - 1, Random(seed), is_filled=True)
        bound = op.bind(w=placed.array.view(w_type), **({"K": k} if name == "signed_nibbles" else {}))
        np.testing.assert_array_equal(bound(x), expected, f"strides {placed.steps}")
