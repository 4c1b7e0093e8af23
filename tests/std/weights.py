"""Random weights in every layout, each with the matrix that it stands for, worked out without qcc."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import gguf
import ml_dtypes
import numpy as np

import qcc

STD = qcc.compile("use std")
GGUF = (
    *("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "tq2_0"),
    *("q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq4_nl", "iq4_xs", "mxfp4"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "tq1_0"),
)
E4M3, E5M2, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
E2M1 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
NF4 = np.float32([
    -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
])  # fmt: skip


@dataclass(frozen=True)
class Layout:
    name: str  # what its ops' names start with
    make: Callable  # (rng, N, K) -> the ops' arguments, and the f32 matrix
    group: int  # how many activations share a scale
    k: int  # a row length to test, with a short last block if the layout allows one
    statics: dict = field(default_factory=dict)
    is_integer: bool = True
    label: str = ""

    def __str__(self):
        return "-".join(filter(None, [self.name, *map(str, self.statics.values()), self.label]))


def gguf_type(name):
    """The gguf package's type, and a block's weights and bytes."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    return kind, *gguf.GGML_QUANT_SIZES[kind]


def gguf_decode(name, w):
    with np.errstate(all="ignore"):
        return gguf.dequantize(w.reshape(len(w), -1), gguf_type(name)[0])


def gguf_weights(name, rng, n, k):
    """Random bytes, but only blocks of like size, so that each of them counts in a sum."""
    _, size, nbytes = gguf_type(name)
    pool = rng.integers(0, 256, (2000, nbytes), np.uint8)
    peak = abs(gguf_decode(name, pool)).max(axis=1)
    w = rng.choice(pool[(peak > 1) & (peak < 32)], (n, k // size))
    return {"w": w}, gguf_decode(name, w)


def pack(codes, bits, dtype, axis=-1):
    """Neighbours along `axis` share a word, the first lowest. The last word is padded."""
    per_word = 8 * np.dtype(dtype).itemsize // bits
    codes = np.moveaxis(codes, axis, -1).astype(np.int64)
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_word)])
    words = codes.reshape(*codes.shape[:-1], -1, per_word) @ (1 << bits * np.arange(per_word))
    return np.ascontiguousarray(np.moveaxis(words.astype(dtype), -1, axis))


def spread(per_group, group, k):
    return np.repeat(per_group.astype(np.float32), group, axis=-1)[..., :k]


def scales(rng, n, k, group, dtype=np.float16):
    return rng.uniform(0.25, 1, (n, -(-k // group))).astype(dtype)


def with_zero_points(rng, n, k, group, bits=4, symmetric=False):
    code, scale = rng.integers(0, 1 << bits, (n, k)), scales(rng, n, k, group)
    zero = np.full(scale.shape, 1 << bits - 1) if symmetric else rng.integers(0, 1 << bits, scale.shape)
    return code, zero, scale, (code.astype(np.float32) - spread(zero, group, k)) * spread(scale, group, k)


def nbits(rng, n, k, group=32, bits=4, symmetric=False):
    code, zero, scale, dense = with_zero_points(rng, n, k, group, bits, symmetric)
    w = pack(np.pad(code, [(0, 0), (0, -k % group)]).reshape(n, -1, group), bits, np.uint8)
    zeros = {} if symmetric else {"zero": pack(zero, bits, np.uint8)}
    return {"w": w, "scale": scale.astype(np.float32), **zeros}, dense


def gptq(rng, n, k, version=1, act_order=False, group=128):
    code, zero, scale, dense = with_zero_points(rng, n, k, group)
    place = rng.permutation(k) if act_order else np.arange(k)
    arguments = {
        "qweight": pack(code[:, place].T, 4, np.int32, axis=0),
        "qzeros": pack(zero.T, 4, np.int32) - np.int32(0x11111111 if version == 1 else 0),
        "scales": scale.T.copy(),
    }
    return arguments | ({"g_idx": np.int32(place // group)} if act_order else {}), dense[:, place]


def awq(rng, n, k, group=128):
    code, zero, scale, dense = with_zero_points(rng, n, k, group)
    order = np.arange(n).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    qweight, qzeros = (pack(part[order].T, 4, np.int32) for part in (code, zero))
    return {"qweight": qweight, "qzeros": qzeros, "scales": scale.T.copy()}, dense


def compressed_int4(rng, n, k, symmetric=False, group=128):
    code, zero, scale, dense = with_zero_points(rng, n, k, group, symmetric=symmetric)
    zeros = {} if symmetric else {"zero": pack(zero, 4, np.int32, axis=0)}
    return {"packed": pack(code, 4, np.int32), "scale": scale, **zeros}, dense


def nf4(rng, n, k):
    code, absmax = rng.integers(0, 16, n * k), scales(rng, 1, n * k, 64, np.float32)[0]
    w = np.uint8(16 * code[::2] + code[1::2]).reshape(n, -1)
    return {"w": w, "absmax": absmax}, (NF4[code] * spread(absmax, 64, n * k)).reshape(n, k)


def nvfp4(rng, n, k):
    code, scale = rng.integers(0, 16, (n, k)), scales(rng, n, k, 16, E4M3)
    dense = E2M1[code] * (np.float32(0.3) * spread(scale, 16, k))
    return {"code": pack(code, 4, np.uint8), "scale": scale, "tensor_scale": 0.3}, dense


def small_floats(rng, n, k, dtype):
    """Zeros and subnormals among them."""
    return (rng.standard_normal((n, k)) * 2.0 ** rng.choice([-16, -8, 0, 0, 3], (n, k))).astype(dtype)


def mxfp4(rng, n, k):
    code, scale = rng.integers(0, 16, (n, k)), scales(rng, n, k, 32, E8M0)
    return {"code": pack(code, 4, np.uint8), "scale": scale}, E2M1[code] * spread(scale, 32, k)


def mxfp8(rng, n, k, dtype=E4M3):
    code, scale = small_floats(rng, n, k, dtype), scales(rng, n, k, 32, E8M0)
    return {"code": code, "scale": scale}, code.astype(np.float32) * spread(scale, 32, k)


def fp8_block(rng, n, k):
    code, scale = small_floats(rng, n, k, E4M3), scales(rng, -(-n // 128), k, 128, np.float32)
    return {"code": code, "scale": scale}, code.astype(np.float32) * spread(scale, 128, k).repeat(128, 0)[:n]


def _gguf_layout(name):
    size = gguf_type(name)[1]
    return Layout(name, functools.partial(gguf_weights, name), size, 512 if size == 256 else 160)


with_ = functools.partial
LAYOUTS = (
    *map(_gguf_layout, GGUF),
    Layout("nbits", nbits, 32, 140),
    Layout("nbits", with_(nbits, group=128, symmetric=True), 128, 300, {"G": 128}, label="symmetric"),
    Layout("gptq", gptq, 128, 296),
    Layout("gptq_act_order", with_(gptq, act_order=True), 128, 296),
    Layout("gptq", with_(gptq, group=296), 296, 296, {"G": -1}),
    Layout("awq", awq, 128, 300),
    Layout("compressed_int4", compressed_int4, 128, 300),
    Layout("nvfp4", nvfp4, 16, 80),
    Layout("mx", mxfp4, 32, 140, {"Q": "e2m1"}),
    Layout("mx", mxfp8, 32, 141, {"Q": "e4m3"}, is_integer=False),
    Layout("nf4", nf4, 64, 192, is_integer=False),
    Layout("fp8_block", fp8_block, 128, 141, is_integer=False),
)
# These differ from one above only in a constant or a type, so they are interpreted and not compiled.
VARIANTS = (
    Layout("nbits", with_(nbits, group=16, bits=2), 16, 75, {"G": 16, "BITS": 2}),
    Layout("nbits", with_(nbits, bits=2, symmetric=True), 32, 75, {"BITS": 2}, label="symmetric"),
    Layout("nbits", with_(nbits, bits=8), 32, 75, {"BITS": 8}),
    Layout("nbits", with_(nbits, bits=8, symmetric=True), 32, 75, {"BITS": 8}, label="symmetric"),
    Layout("gptq", with_(gptq, version=2), 128, 296, {"VERSION": 2}),
    Layout("gptq_act_order", with_(gptq, version=2, act_order=True), 128, 296, {"VERSION": 2}),
    Layout("gptq_act_order", with_(gptq, act_order=True, group=296), 296, 296, {"G": -1}),
    Layout("awq", with_(awq, group=300), 300, 300, {"G": -1}),
    Layout("compressed_int4", with_(compressed_int4, group=300), 300, 300, {"G": -1}),
    Layout("compressed_int4", with_(compressed_int4, symmetric=True), 128, 300, label="symmetric"),
    Layout("mx", with_(mxfp8, dtype=E5M2), 32, 141, {"Q": "e5m2"}, is_integer=False),
)
