"""`bind` keeps the codes of a constant book of vectors, however the book and its signs are written."""

import numpy as np
import pytest

import qcc
from tests.passes.planning import compiled
from tests.targets import runnable

N = 83
RANDOM = np.random.default_rng(0)
BOOKS = f"""
const rows: i8[300, 8] = {RANDOM.choice([3, 17, 40], (300, 8)).tolist()}
const flat: i8[1024] = {RANDOM.integers(-4, 4, 1024).tolist()}
const long: i32[4096] = {RANDOM.integers(0, 1 << 16, 4096).tolist()}
const fine: i8[64, 4] = {RANDOM.integers(-100, 100, (64, 4)).tolist()}
fn sign(s, n, k) = 1 - 2 * (s[n, k // 8] >> k % 8 & 1)
"""
SIGNED = "rows[c[n, k // 8] % 300, k % 8] * sign(s, n, k)"
SHIFTED = "flat[(c[n, k // 4] & 255) * 4 + k % 4] - (s[n, k // 32] > 99)"
WHOLE_ROW = "dot[k](x[m, k], {})"


def in_blocks(size):
    return f"dot[b](f32(b % 3), dot[k in block(b, {size})](x[m, k], {{}}))"


@pytest.mark.parametrize(
    ("weight", "product", "target", "most_bits", "is_in_registers"),
    [
        (SIGNED, WHOLE_ROW, "avx512bf16", 2.2, True),
        (SIGNED, in_blocks(16), "avx512bf16", 2.7, True),
        (SIGNED, in_blocks(32), "avx2", 2.5, False),
        (SIGNED, in_blocks(16), "generic", 2.2, False),
        (SIGNED, in_blocks(12), "avx512vnni", 9, False),  # vectors span blocks
        (SHIFTED, in_blocks(8), "avx512bf16", 3.1, True),
        (SHIFTED, in_blocks(64), "neon", 2.2, False),
        ("long[c[n, k // 16] >> 4] >> k % 16 & 1", WHOLE_ROW, "avx512bf16", 0.8, False),
        ("flat[(c[n, k // 8] & 127) * 8 + k % 8] * sign(s, n, k)", WHOLE_ROW, "avx512bf16", 2.1, False),
        ("rows[c[n, k // 8] & 255, (k + k // 64) % 8]", WHOLE_ROW, "avx512bf16", 8.1, False),
        ("fine[c[n, k // 4] & 63, k % 4]", WHOLE_ROW, "avx512bf16", 8.1, False),  # too many levels
    ],
)
def test_a_book_of_vectors(weight, product, target, most_bits, is_in_registers, tmp_path):
    (file := tmp_path / "layer.q").write_text(
        f"{BOOKS}op layer(x: i8[M, K], c: u16[N, cdiv(K, 4)], s: u8[N, K]) -> (y: f32[M, N]) {{\n"
        f"y[m, n] = f32({product.format(weight)})\n}}"
    )
    assert ("nibble tables" in compiled(file, "layer", target, ["c", "s"]).features()) == is_in_registers
    op = qcc.load(file, target=runnable(target)).layer
    random = np.random.default_rng(0)

    def weights(n, k):
        c, s = (random.integers(0, 1 << 16, (n, -(-k // size)), np.uint16) for size in (4, 1))
        return {"c": c, "s": s.astype(np.uint8)}

    for k in (3, 301, 512):
        arguments, x = weights(N, k), random.integers(-128, 128, (29, k), np.int8)
        bound, expected = op.bind(**arguments), op.interpret(x, **arguments)
        for rows in (1, 3, len(x)):
            np.testing.assert_array_equal(bound(x[:rows]), expected[:rows])
    assert 8 * op.bind(**weights(1024, 4096)).nbytes <= most_bits * 1024 * 4096
