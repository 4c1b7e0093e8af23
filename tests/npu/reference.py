"""The operators' formulas in plain NumPy, with casts from ml_dtypes and en_dtypes.

Sums follow the language's order. Only `exp` and `tanh` come from qcc: their last bits are its own.
"""

import functools
import math

import en_dtypes
import ml_dtypes
import numpy as np

import qcc

LIMITS = {"int8": 127, "int4": 7, "e4m3": 448, "e5m2": 57344, "hif8": 32768, "e2m1": 6, "e1m2": 1.75}
_BYTE_FLOATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "hif8": en_dtypes.hifloat8}
_FP4 = {"e2m1": np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]), "e1m2": np.arange(8) / 4}


def f32(value):
    return np.asarray(value).astype(np.float32)


def pack(nibbles, word=np.uint8):
    low = nibbles.astype(np.uint8) & 15
    return np.ascontiguousarray(low[..., ::2] | low[..., 1::2] << 4).view(word)


def _fp4_codes(v, grid, mode):
    size, negative = np.abs(v), np.signbit(v)
    below, above = np.searchsorted(grid, size, "right") - 1, np.searchsorted(grid, size)
    lean = (size - grid[below]) - (grid[above] - size)
    goes_up = {
        "rint": (lean > 0) | ((lean == 0) & (above % 2 == 0)),
        "round": lean >= 0,
        "floor": negative,
        "ceil": ~negative,
        "trunc": False,
    }[mode]
    return np.where(goes_up, above, below) + 8 * negative


def _hybrid(value):
    if value == 0:
        return 0.0
    fraction, exponent = math.frexp(abs(value))
    e, f = exponent - 1, int((2 * fraction - 1) * 2**23)
    if abs(e) < 4:
        return value
    if e <= -23:
        return math.copysign(2.0**-22, value) if e == -23 and 8192 + (f >> 10) >= f % 2**14 else 0.0
    w = 2 if abs(e) < 8 else 1 if abs(e) < 16 else 0
    steps = (f >> 23 - w) + ((f % 2 ** (23 - w)) >> 9 - w >= f % 2**14)
    return math.copysign(2.0**e * (1 + steps / 2**w), value)


def cast(v, kind, mode="rint"):
    """Rounds, saturates and takes NaN to zero; in the dtype that carries `kind`."""
    v = np.where(np.isnan(f32(v)), 0, f32(v)).astype(np.float64)
    if kind == "int4":
        return pack(np.clip(np.rint(v), -8, 7).astype(np.int8), np.int32)
    if "int" in kind:
        return np.clip(np.rint(v), np.iinfo(kind).min, np.iinfo(kind).max).astype(kind)
    v = np.clip(v, -LIMITS[kind], LIMITS[kind])
    if kind in _FP4:
        return pack(_fp4_codes(v, _FP4[kind], mode))
    if mode == "hybrid":
        v = np.minimum(np.maximum(np.vectorize(_hybrid, otypes=[float])(v), -32768), 32768)
    y = f32(v).astype(_BYTE_FLOATS[kind])
    return y.view(np.uint8) if kind == "hif8" else y


def decode(codes, kind):
    if kind in _FP4:
        return f32(np.concatenate([_FP4[kind], -_FP4[kind]])[codes])
    if kind == "e8m0":
        return f32(np.where(codes == 255, np.nan, 2.0 ** (codes.astype(int) - 127)))
    return f32(codes.view(_BYTE_FLOATS[kind]))


def fma(a, b, c):
    """The sum is rounded to odd in float64, so that rounding it again is rounding once."""
    product, c = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    nudge = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return f32(np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total))


def matmul(x, w):
    if x.dtype.kind == w.dtype.kind == "i":
        return (x.astype(np.int64) @ w.astype(np.int64)).astype(np.int32)
    total = f32(0)
    for k in range(x.shape[-1]):
        total = fma(f32(x[..., k, None]), f32(w[..., None, k, :]), total)
    return total


def block_matmul(x, w, size, factor):
    """The sum over blocks j along K of factor(j) times the block's product."""
    total = f32(0)
    for j, k in enumerate(range(0, x.shape[-1], size)):
        total = fma(f32(factor(j)), f32(matmul(x[..., k : k + size], w[..., k : k + size, :])), total)
    return total


def mx_matmul(x, w, x_scale, w_scale):
    a, b = decode(x_scale, "e8m0"), decode(w_scale, "e8m0")
    return block_matmul(x, w, 32, lambda j: a[..., :, j // 2, j % 2, None] * b[..., None, j // 2, :, j % 2])


def mean(v):
    partial = np.zeros((*v.shape[:-1], 32), np.float32)
    for i in range(v.shape[-1]):
        partial[..., i % 32] += v[..., i]
    for half in (16, 8, 4, 2, 1):
        partial = partial[..., :half] + partial[..., half:]
    return partial / f32(v.shape[-1])


def rms_norm(x, gamma, beta, eps):
    v = f32(x) / np.sqrt(mean(f32(x) * f32(x)) + f32(eps)) * f32(gamma)
    return v if beta is None else v + f32(beta)


def dynamic_quant(v, kind="int8", axis=-1, limit=None, mode="rint"):
    scale = np.abs(f32(v)).max(axis, keepdims=True) / f32(limit or LIMITS[kind])
    return cast(f32(v) / scale, kind, mode), scale.reshape(1) if axis is None else scale.squeeze(axis)


def block_quant(x, kind, rows, columns, min_scale=0.0, limit=None, mode="rint"):
    x = f32(x)
    steps = np.zeros_like(x)
    scale = np.zeros((*x.shape[:-2], -(-x.shape[-2] // rows), -(-x.shape[-1] // columns)), np.float32)
    for *batch, i, j in np.ndindex(scale.shape):
        block = (*batch, slice(i * rows, (i + 1) * rows), slice(j * columns, (j + 1) * columns))
        s = np.abs(x[block]).max() / f32(limit or LIMITS[kind])
        if min_scale > 0 and np.isfinite(s):
            s = min(s, f32(1) / f32(min_scale))
        scale[*batch, i, j] = steps[block] = s
    return cast(x / steps, kind, mode), scale


def grouped_block_quant(x, ends, kind, rows, columns, **options):
    scale = np.zeros((*x.shape[:-2], x.shape[-2] // rows + len(ends), -(-x.shape[-1] // columns)), np.float32)
    parts = []
    for g, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        y, s = block_quant(x[..., start:end, :], kind, rows, columns, **options)
        scale[..., start // rows + g :, :][..., : s.shape[-2], :] = s
        parts.append(y)
    return np.concatenate(parts, -2), scale


def _mx_byte(peak, kind, algorithm, least, limit):
    if not np.isfinite(peak):
        return 255
    if 0 < peak < least:
        peak = f32(least)
    ratio = float(peak / f32(limit or LIMITS[kind]) if algorithm else peak)
    if ratio == 0:
        return 0
    fraction, exponent = math.frexp(ratio)
    top = {"e4m3": 8, "e5m2": 15, "e2m1": 2, "e1m2": 0}[kind]
    return max(exponent - (fraction == 0.5) if algorithm else exponent - 1 - top, -127) + 127


def mx_quant(x, kind, axis=-1, size=32, algorithm=0, mode="rint", least=0.0, limit=0.0):
    axis %= x.ndim
    v = np.moveaxis(f32(x), axis, -1).copy()
    blocks = -(-v.shape[-1] // size)
    scale = np.zeros((*v.shape[:-1], -(-blocks // 2), 2), np.uint8)
    for *row, j in np.ndindex(*v.shape[:-1], blocks):
        block = v[*row, j * size : (j + 1) * size]
        scale[*row, j // 2, j % 2] = _mx_byte(np.abs(block).max(), kind, algorithm, least, limit)
        block /= decode(scale[*row, j // 2, j % 2], "e8m0")
    return cast(np.moveaxis(v, -1, axis), kind, mode), np.moveaxis(scale, -2, axis)


def fp19(scale):
    return (f32(scale).view(np.uint32) & 0xFFFFE000).view(np.float32)


def int9(v):
    return np.clip(np.rint(np.nan_to_num(v)), -256, 255).astype(np.int64)


def packed(scale, offset=0.0):
    return fp19(scale).view(np.uint32).astype(np.int64) | (int9(offset) & 511) << 37 | 1 << 46


def scatter(data, indices, updates, axis):
    data = data.copy()
    pairs = indices.tolist() if indices.ndim == 2 else enumerate(indices.ravel().tolist())
    for (batch, position), update in zip(pairs, updates, strict=True):
        slab = np.moveaxis(update, axis % data.ndim - 1, 0)
        np.moveaxis(data[batch], axis % data.ndim - 1, 0)[position : position + len(slab)] = slab
    return data


@functools.cache
def _elementary(name):
    return qcc.compile(f"op f(x: f32[*T]) -> (y: f32[*T]) {{ y[t] = {name}(x[t]) }}").f.interpret


def swish(v, alpha=1.0):
    return v / (1 + _elementary("exp")(-(f32(alpha) * v)))


def activation(v, act_type):
    if act_type == 2:
        return f32(0.5) * v * (1 + _elementary("tanh")(f32(0.7978845608) * (v + f32(0.044715) * v * v * v)))
    if act_type > 2:
        return swish(v, 1.702 if act_type == 4 else 1.0)
    return np.where(v > 0, v, 0) if act_type else v


def weight_only(x, w, scale, offset=None, group=0):
    """Each step of restoring the weight rounds to x's type."""

    def rows(parameter):
        return np.repeat(f32(parameter), group, 0)[: w.shape[-2]] if group else f32(parameter)

    shifted = w if offset is None else (f32(w) + rows(offset)).astype(x.dtype)
    return matmul(x, (f32(shifted) * rows(scale)).astype(x.dtype))


def nvfp4_quant(x, mode, least):
    v = f32(x).copy()
    blocks = -(-v.shape[-1] // 16)
    scale = np.zeros((*v.shape[:-1], -(-blocks // 2), 2), np.uint8)
    for *row, j in np.ndindex(*v.shape[:-1], blocks):
        block = v[*row, j * 16 : (j + 1) * 16]
        peak = np.fmax.reduce(np.abs(block))
        step = cast([max(peak, f32(least)) * f32(1 / 6) if peak else 0], "e4m3")
        scale[*row, j // 2, j % 2] = 127 if np.isnan(peak) else step.view(np.uint8)[0]
        block *= 1 / f32(step) if peak > 0 else 0
    return cast(np.where(np.isnan(v), 6, v), "e2m1", mode), scale
