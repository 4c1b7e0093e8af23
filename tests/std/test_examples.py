"""The formats in examples/formats, which are not the library's."""

from pathlib import Path

import numpy as np
import pytest

import qcc
from tests.npu.data import BF16, assert_same, normal
from tests.std.products import activations, assert_compiles_to_the_same_bits, assert_product, through_int8
from tests.std.weights import STD, gguf_weights, pack, spread

FOLDER = Path(__file__).parents[2] / "examples" / "formats"
STYLES = ("q4_0_bytewise", "q4_0_stepwise", "q4_0_typed")


def nearest(x, scale, group, values):
    """Each weight's position in `values`, and what that restores."""
    scale = spread(scale, group, x.shape[1])
    code = abs(np.float64(x / scale)[..., None] - values).argmin(axis=-1)
    return code, np.float32(values)[code] * scale


def three_bit(x):
    blocks = x.reshape(len(x), -1, 32)
    d = np.float16(np.take_along_axis(blocks, abs(blocks).argmax(axis=2, keepdims=True), 2) / -4)
    code, dense = nearest(x, d[..., 0], 32, np.arange(-4, 4))
    bits = (code[..., None] >> np.arange(3) & 1).reshape(len(x), -1, 96)
    return {"w": np.concatenate([d.view(np.uint8), np.packbits(bits, 2, "little")], axis=2)}, dense


def ternary(x):
    d = np.float16(abs(x).reshape(len(x), -1, 256).mean(axis=2, keepdims=True, dtype=np.float64))
    code, dense = nearest(x, d[..., 0], 256, np.arange(-1, 2))
    digits = np.pad(code.reshape(len(x), -1, 256), [(0, 0), (0, 0), (0, 4)]).reshape(len(x), -1, 52, 5)
    return {"w": np.concatenate([np.uint8(digits @ 3 ** np.arange(5)), d.view(np.uint8)], axis=2)}, dense


def powers(x):
    scale = (abs(x).reshape(len(x), -1, 32).max(axis=2) / 24).astype(BF16)
    code, dense = nearest(x, scale, 32, [-24, -16, -12, -8, -6, -4, -2, -1, 0, 1, 2, 4, 6, 10, 16, 24])
    return {"code": pack(code, 4, np.uint8), "scale": scale}, dense


FORMATS = {"three_bit": (three_bit, 32), "ternary": (ternary, 256), "powers": (powers, 32)}


@pytest.mark.parametrize("name", FORMATS)
def test_a_new_format(name):
    ops, (encode, group), rng = qcc.load(FOLDER / f"{name}.q"), FORMATS[name], np.random.default_rng(0)
    weights, x = normal(rng, (40, 512)), activations(rng, 17, 512)
    arguments, dense = encode(weights)
    encoded = ops[f"{name}_encode"](weights)
    assert_same(encoded if isinstance(encoded, tuple) else (encoded,), tuple(arguments.values()))
    assert_same(ops[f"{name}_decode"].interpret(**arguments), dense)
    assert_product(ops[f"{name}_linear"].interpret(x, **arguments), x, dense)

    op = ops[f"{name}_linear_int8"]
    assert_product(op.interpret(x, **arguments), through_int8(x, group), dense)
    assert_compiles_to_the_same_bits(op, op.bind(**arguments), x, arguments)


def trellis_levels():
    state = np.arange(256, dtype=np.int32)
    hashed = (state + 1) * (state + 77) * np.int32(0x2545F491) ^ state * np.int32(0x61C88647) >> 7
    return (hashed.view(np.uint8).reshape(256, 4) & 63).sum(axis=1, dtype=np.int32) - 126


def test_the_trellis_encoder_finds_the_best_path():
    ops, rng, levels = qcc.load(FOLDER / "trellis.q"), np.random.default_rng(0), trellis_levels()
    weights = rng.standard_normal((20, 512), np.float32)
    weights[0, :256] = 0
    w = ops.trellis_encode(weights)
    assert_same(ops.trellis_encode.interpret(weights[:2]), w[:2])

    bits, d = np.unpackbits(w[..., :65], axis=2, bitorder="little"), w[..., 65:].copy().view(np.float16)
    states = bits[..., 2 * np.arange(256)[:, None] + np.arange(8)] @ (1 << np.arange(8))
    dense = (np.float32(levels[states]) * d).reshape(weights.shape)
    assert_same(ops.trellis_decode(w), dense)
    assert np.mean((dense - weights) ** 2) < 0.09  # the best four levels give 0.1175

    blocks, cost = np.float64(weights).reshape(20, 2, 256), np.zeros((20, 2, 256))
    for i in range(256):
        cost = np.tile(cost.reshape(20, 2, 64, 4).min(axis=3), 4) + (blocks[..., i, None] - levels * d) ** 2
    errors = ((dense.reshape(blocks.shape) - blocks) ** 2).sum(axis=2)
    np.testing.assert_allclose(errors, cost.min(axis=2), rtol=1e-4)

    op, x = ops.trellis_linear_int8, activations(rng, 17, 512)
    assert_product(op.interpret(x, w), through_int8(x, 256), dense)
    assert_compiles_to_the_same_bits(op, op.bind(w=w), x, {"w": w})


@pytest.mark.parametrize("style", STYLES)
def test_q4_0_in_another_style(style):
    op, rng = qcc.load(FOLDER / "q4_0_styles.q")[style], np.random.default_rng(0)
    arguments, x = gguf_weights("q4_0", rng, 40, 160)[0], activations(rng, 17, 160)
    assert_same(op.interpret(x, **arguments), STD.q4_0_linear_int8.interpret(x, **arguments))
    assert_compiles_to_the_same_bits(op, op.bind(**arguments), x, arguments)
