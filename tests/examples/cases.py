"""Arguments for each op of examples/rows.q and examples/matmuls.q."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

# One below, at and one above each multiple of a vector or a register tile that a target uses.
EDGES = sorted({*range(19), *(size + step for size in (24, 28, 32, 48, 64, 96, 128) for step in (-1, 0, 1))})


class Case(NamedTuple):
    file: str
    op: str
    make: Callable  # from a generator and sizes to the arguments by name
    bound: tuple[str, ...]
    large: list[tuple[int, ...]]  # the first is threaded
    statics: dict = {}  # noqa: RUF012

    def sizes(self):
        """Each edge on each axis, beside other edges and then beside a single row; and the large ones."""
        random, rank = np.random.default_rng(0), len(self.large[0])
        yield from zip(*(random.permutation(EDGES).tolist() for _ in range(rank)), strict=True)
        yield from zip(
            [1] * len(EDGES), *(random.permutation(EDGES).tolist() for _ in range(1, rank)), strict=True
        )
        yield from [(0,) * rank, (1,) * rank, *self.large]


def floats(random, dtype, *shape):
    """Rows of many magnitudes, among them rows of zeros, of ties, and now and then with a special value."""
    x = random.standard_normal(shape, np.float32)
    rows = x.reshape(-1, shape[-1]) if x.size else np.empty((0, 1))
    for row, kind in zip(rows, random.integers(16, size=len(rows)), strict=True):
        if kind == 0:
            row[:] = 0
        elif kind == 1:
            row[:] = random.integers(-254, 255, len(row)) / 2
            row[0] = 127
        elif kind == 2:
            row[random.integers(len(row))] = random.choice([np.inf, -np.inf, np.nan, -0.0, 1e-40, 3e38])
        else:
            row *= 2.0 ** random.integers(-12, 8)
    with np.errstate(over="ignore"):
        return x.astype(dtype)


def factors(random, dtype, *shape):
    return random.uniform(0.01, 2, shape).astype(dtype)


def int8s(random, *shape):
    """Half of them extreme, so that a pair of products would overflow 16 bits."""
    return np.clip(random.integers(-256, 256, shape), -128, 127).astype(np.int8)


def e4m3s(random, *shape):
    codes = random.integers(0, 127, shape) | random.integers(2, size=shape) << 7
    if codes.size and random.integers(4) == 0:
        codes.flat[random.integers(codes.size)] = 0x7F  # NaN
    return codes.astype(np.uint8).view(ml_dtypes.float8_e4m3fn)


def e8m0s(random, *shape):
    codes = random.integers(120, 135, shape)
    if codes.size and random.integers(4) == 0:
        codes.flat[random.integers(codes.size)] = random.choice([0, 254, 255])
    return codes.astype(np.uint8).view(ml_dtypes.float8_e8m0fnu)


def quant_rms_norm(random, t, h):
    gamma, beta = factors(random, np.float16, 2, h)
    return {"x": floats(random, np.float16, t, h), "gamma": gamma, "beta": beta, "scale": 0.03, "offset": -3}


def rows_of(dtype, step=1):
    return lambda random, t, k: {"x": floats(random, dtype, t, step * k)}


def cache_append(random, b, s, d):
    heads, length = (2 if b * s * d < 1 << 16 else 1), s + 3
    return {
        "cache": int8s(random, b, heads, length, d),
        "pos": random.integers(0, 4, b, np.int32),
        "new": floats(random, ml_dtypes.bfloat16, b, heads, s, d),
        "scale": factors(random, np.float32, d),
    }


def weights(random, n, k):
    w_scale, bias = factors(random, np.float32, 2, n)
    return {"w": int8s(random, n, k), "w_scale": w_scale, "bias": bias}


def w8a8(random, m, n, k):
    return {"x": int8s(random, m, k), "x_scale": factors(random, np.float32, m), **weights(random, n, k)}


def linear(random, m, n, k):
    return {"x": floats(random, np.float32, m, k), **weights(random, n, k)}


def mx_matmul_add(random, m, n, k):
    blocks = -(-k // 32)
    elements = {"y": floats(random, np.float32, m, n), "a": e4m3s(random, m, k), "b": e4m3s(random, k, n)}
    return {**elements, "sa": e8m0s(random, m, blocks), "sb": e8m0s(random, blocks, n)}


def q4_0_linear(random, m, n, k):
    """K counts blocks: all of a few, and one for each 32 beyond those."""
    blocks = k if k < 10 else -(-k // 32)
    w = random.integers(0, 256, (n, blocks, 18), np.uint8)
    w[..., :2] = (random.standard_normal((n, blocks, 1)) / 64).astype(np.float16).view(np.uint8)
    return {"x": floats(random, np.float32, m, 32 * blocks), "w": w}


ROWS = [(300, 1031), (2, 20011)]
PRODUCTS = [(67, 211, 1061), (1, 1031, 2083), (3, 70, 9001), (301, 37, 130)]
CASES = [
    Case("rows.q", "quant_rms_norm", quant_rms_norm, ("gamma", "beta", "scale"), ROWS),
    Case("rows.q", "block_quant", rows_of(ml_dtypes.bfloat16), ("x",), [*ROWS, (5, 255), (5, 256), (5, 257)]),
    Case("rows.q", "cache_append", cache_append, ("scale",), [(9, 300, 131)]),
    Case("rows.q", "swiglu_quant", rows_of(ml_dtypes.bfloat16, step=2), ("x",), ROWS),
    Case("matmuls.q", "dynamic_quant", rows_of(np.float32), ("x",), ROWS),
    Case("matmuls.q", "w8a8", w8a8, ("w", "w_scale", "bias"), PRODUCTS),
    Case("matmuls.q", "linear", linear, ("w", "w_scale", "bias"), PRODUCTS, {"X": "f32"}),
    Case("matmuls.q", "mx_matmul_add", mx_matmul_add, ("b", "sb"), PRODUCTS),
    Case("matmuls.q", "q4_0_linear", q4_0_linear, ("w",), PRODUCTS),
]
