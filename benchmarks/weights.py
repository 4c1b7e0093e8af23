"""Random weights in each format, with the linear layer for them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e8m0fnu

from benchmarks.data import EXAMPLES, Array, Random
from benchmarks.layers import Layer


@dataclass(frozen=True)
class Block:
    weights: int
    nbytes: int
    f16_offsets: tuple[int, ...] = (0,)  # the bytes at which its f16 fields start
    exponents: tuple[int, ...] = ()  # the same for e8m0
    top_nibbles: tuple[int, ...] = ()  # the bytes whose upper halves make up an f16, the lowest first

    def random(self, k: int, n: int) -> Array:
        """Draws any bytes, except in the scales."""
        random, shape = Random(), (n, k // self.weights)
        blocks = random.bytes(*shape, self.nbytes)
        for at in self.f16_offsets:
            blocks[..., at : at + 2] = random.uniform(0.01, 0.02, *shape, 1, dtype=np.float16).view(np.uint8)
        for at in self.exponents:
            blocks[..., at] = random.integers(120, 124, *shape, dtype=np.uint8)
        halves = random.uniform(0.01, 0.02, *shape, dtype=np.float16).view(np.uint16)
        for number, at in enumerate(self.top_nibbles):
            blocks[..., at] = blocks[..., at] & 15 | (halves >> 4 * number & 15) << 4
        return blocks


GGUF = {
    "Q8_0": Block(32, 34),
    "Q4_0": Block(32, 18),
    "Q4_1": Block(32, 20, (0, 2)),
    "Q5_0": Block(32, 22),
    "Q5_1": Block(32, 24, (0, 2)),
    "Q2_K": Block(256, 84, (80, 82)),
    "Q3_K": Block(256, 110, (108,)),
    "Q4_K": Block(256, 144, (0, 2)),
    "Q5_K": Block(256, 176, (0, 2)),
    "Q6_K": Block(256, 210, (208,)),
    "IQ4_NL": Block(32, 18),
    "IQ4_XS": Block(256, 136),
    "TQ2_0": Block(256, 66, (64,)),
    "MXFP4": Block(32, 17, (), (0,)),
    "TQ1_0": Block(256, 54, (52,)),
    "IQ1_S": Block(256, 50),
    "IQ1_M": Block(256, 56, (), top_nibbles=(49, 51, 53, 55)),
    "IQ2_XXS": Block(256, 66),
    "IQ2_XS": Block(256, 74),
    "IQ2_S": Block(256, 82),
    "IQ3_XXS": Block(256, 98),
    "IQ3_S": Block(256, 110),
}


@functools.lru_cache(1)
def gguf_layer(name: str, k: int, n: int) -> Layer:
    return Layer(f"{name.lower()}_linear_int8", {"w": GGUF[name].random(k, n)})


def _words(*shape: int) -> Array:
    return Random().bytes(*shape[:-1], 4 * shape[-1]).view(np.int32)


def _scales(*shape: int, dtype: Any = np.float16) -> Array:
    return Random().uniform(0.01, 0.02, *shape, dtype=dtype)


def _exponents(k: int, n: int) -> Array:
    return Random().integers(120, 124, n, k // 32, dtype=np.uint8).view(float8_e8m0fnu)


def _e4m3(*shape: int) -> Array:
    return Random().normal(*shape, dtype=float8_e4m3fn, deviation=64)


def nbits_layer(group: int, k: int, n: int, op: str = "nbits_linear_int8", bits: int = 4) -> Layer:
    codes, scale = Random().bytes(n, k // group, group * bits // 8), _scales(n, k // group, dtype=np.float32)
    return Layer(op, {"w": codes, "scale": scale}, {"G": group, "BITS": bits}, left_out=["zero"])


def _w8a8(k: int, n: int) -> Layer:
    arrays = {"w": Random().int8(n, k), "w_scale": _scales(n, dtype=np.float32), "bias": Random().normal(n)}
    return Layer("linear", arrays, source=_example("matmuls.q"))


def _example(name: str) -> str:
    return (EXAMPLES / name).read_text("utf-8")


def _own_blocks(op: str, file: str, block: Block, k: int, n: int) -> Layer:
    return Layer(op, {"w": block.random(k, n)}, source=_example(f"formats/{file}"))


def _powers(k: int, n: int) -> Layer:
    arrays = {"code": Random().bytes(n, k // 2), "scale": _scales(n, k // 32, dtype=bfloat16)}
    return Layer("powers_linear_int8", arrays, source=_example("formats/powers.q"))


def _with_zeros(op: str, qweight: Array, k: int, n: int) -> Layer:
    return Layer(op, {"qweight": qweight, "qzeros": _words(k // 128, n // 8), "scales": _scales(k // 128, n)})


def _gptq_in_activation_order(k: int, n: int) -> Layer:
    layer = _with_zeros("gptq_act_order_linear_int8", _words(k // 8, n), k, n)
    groups = np.argsort(Random().normal(k)).astype(np.int32) // 128
    return replace(layer, arrays={**layer.arrays, "g_idx": groups})


# Each takes K and N. The layer quantizes its activations to int8, unless the weights are floats.
LAYERS: dict[str, Callable[[int, int], Layer]] = {
    **{name: functools.partial(gguf_layer, name) for name in GGUF},
    "W8A8": _w8a8,
    "GPTQ": lambda k, n: _with_zeros("gptq_linear_int8", _words(k // 8, n), k, n),
    "GPTQ-act-order": _gptq_in_activation_order,
    "AWQ": lambda k, n: _with_zeros("awq_linear_int8", _words(k, n // 8), k, n),
    "compressed-int4": lambda k, n: Layer(
        "compressed_int4_linear_int8",
        {"packed": _words(n, k // 8), "scale": _scales(n, k // 128)},
        left_out=["zero"],
    ),
    "MatMulNBits-4": functools.partial(nbits_layer, 32),
    "MatMulNBits-8": functools.partial(nbits_layer, 32, bits=8),
    "MX-e2m1": lambda k, n: Layer(
        "mx_linear_int8", {"code": Random().bytes(n, k // 2), "scale": _exponents(k, n)}, {"Q": "e2m1"}
    ),
    "NF4": lambda k, n: Layer(
        "nf4_linear", {"w": Random().bytes(n, k // 2), "absmax": _scales(n * k // 64, dtype=np.float32)}
    ),
    "NVFP4": lambda k, n: Layer(
        "nvfp4_linear_int8", {"code": Random().bytes(n, k // 2), "scale": abs(_e4m3(n, k // 16))}
    ),
    "MXFP8": lambda k, n: Layer("mx_linear", {"code": _e4m3(n, k), "scale": _exponents(k, n)}),
    "FP8": lambda k, n: Layer(
        "fp8_block_linear", {"code": _e4m3(n, k), "scale": _scales(n // 128, k // 128, dtype=np.float32)}
    ),
    "three_bit": functools.partial(_own_blocks, "three_bit_linear_int8", "three_bit.q", Block(32, 14)),
    "ternary": functools.partial(_own_blocks, "ternary_linear_int8", "ternary.q", Block(256, 54, (52,))),
    "powers": _powers,
    **{
        op: functools.partial(_own_blocks, op, "q4_0_styles.q", GGUF["Q4_0"])
        for op in ("q4_0_bytewise", "q4_0_stepwise", "q4_0_typed")
    },
}
