"""A call of each library op, on inputs that are the same on every platform and with every NumPy."""

import hashlib
import math

import ml_dtypes
import numpy as np

BF16, E4M3, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
M, N, K = 5, 24, 256

# The weights and bytes in a block, and the bytes that hold the top of a scale's exponent.
GGUF = {
    "q8_0": (32, 34, [1]),
    "q4_0": (32, 18, [1]),
    "q4_1": (32, 20, [1, 3]),
    "q5_0": (32, 22, [1]),
    "q5_1": (32, 24, [1, 3]),
    "iq4_nl": (32, 18, [1]),
    "mxfp4": (32, 17, [0]),
    "tq2_0": (256, 66, [65]),
    "q2_k": (256, 84, [81, 83]),
    "q3_k": (256, 110, [109]),
    "q4_k": (256, 144, [1, 3]),
    "q5_k": (256, 176, [1, 3]),
    "q6_k": (256, 210, [209]),
    "iq4_xs": (256, 136, [1]),
}


def noise(dtype, *shape):
    """Returns random bits, which are seeded by the type and the shape."""
    dtype = np.dtype(dtype)
    seed = hashlib.shake_128(f"{dtype.name}{shape}".encode())
    return np.frombuffer(seed.digest(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()


def floats(*shape, dtype=np.float32):
    """Returns values between -4 and 4, of eight magnitudes."""
    bits = noise(np.int32, *shape)
    return np.ldexp(np.float32(bits >> 8), -21 - (bits & 7)).astype(dtype)


def scales(*shape, dtype=np.float32):
    return (np.float32(noise(np.uint16, *shape)) / 65536 + 0.25).astype(dtype)


def powers_of_two(*shape):
    return (noise(np.uint8, *shape) % 8 + 122).view(E8M0)


def awkward(*shape):
    """Returns floats whose first rows hold zeros, an infinity and a NaN."""
    x = floats(*shape)
    x[0], x[1, 3], x[2, 5] = 0, np.inf, np.nan
    return x


def _layers(prefix, weights, k=K):
    layer = weights | {"x": floats(M, k), "bias": floats(N)}
    return {f"{prefix}_decode": weights, f"{prefix}_linear": layer, f"{prefix}_linear_int8": layer}


def _gguf():
    calls = {}
    for prefix, (size, nbytes, exponents) in GGUF.items():
        w = noise(np.uint8, N, 512 // size, nbytes)
        w[..., exponents] = (
            w[..., exponents] % 4 + 124 if prefix == "mxfp4" else w[..., exponents] & 0x87 | 48
        )
        calls |= _layers(prefix, {"w": w}, 512)
        calls[f"{prefix}_embedding"] = {"w": w, "ids": np.int32([3, 0, 23, 3])}
    encoders = ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "tq2_0", "mxfp4")
    return calls | {f"{prefix}_encode": {"x": floats(M, 512)} for prefix in encoders}


def _checkpoints():
    zeros, d = noise(np.int32, 2, N // 8), scales(2, N, dtype=np.float16)
    # No zero point is stored as 15, which 0.1.0 read wrongly in version 1.
    gptq = {"qweight": noise(np.int32, K // 8, N), "qzeros": zeros & ~(zeros >> 3 & 0x11111111), "scales": d}
    compressed = {"packed": noise(np.int32, N, K // 8), "scale": d.T, "zero": zeros.T}
    nbits = {"w": noise(np.uint8, N, 8, 16), "scale": scales(N, 8), "zero": noise(np.uint8, N, 4)}
    nibbles, fp8 = noise(np.uint8, N, K // 2), floats(N, K, dtype=E4M3)
    nested = {"code": noise(np.uint8, 300), "book": floats(256), "scale": scales(2), "offset": 0.3}
    encoders = ("fp8_block_encode", "mx_encode", "nf4_encode", "nvfp4_encode", "nvfp4_tensor_scale")
    return {
        **_layers("gptq", gptq),
        **_layers("gptq_act_order", gptq | {"g_idx": np.int32(np.arange(K) * 37 % K // 128)}),
        "gptq_decode version 2": gptq | {"qzeros": zeros, "VERSION": 2},
        **_layers("awq", {"qweight": noise(np.int32, K, N // 8), "qzeros": zeros, "scales": d}),
        **_layers("compressed_int4", compressed),
        "compressed_int4_decode symmetric": compressed | {"zero": None},
        **_layers("nbits", nbits),
        **_layers("nf4", {"w": nibbles, "absmax": scales(N * K // 64)}),
        "nf4_nested_absmax": nested,
        **_layers("nvfp4", {"code": nibbles, "scale": scales(N, 16, dtype=E4M3), "tensor_scale": 0.3}),
        **_layers("mx", {"code": fp8, "scale": powers_of_two(N, 8)}),
        "mx_linear_int8 e2m1": {
            "x": floats(M, K),
            "code": nibbles,
            "scale": powers_of_two(N, 8),
            "Q": "e2m1",
        },
        **_layers("fp8_block", {"code": fp8, "scale": scales(1, 2)}),
        **{name: {"x": floats(M, K)} for name in encoders},
    }


def _products():
    x, q, w, bias = floats(M, K), noise(np.int8, M, K), noise(np.int8, K, N), floats(N)
    fp8 = {"x": floats(M, K, dtype=E4M3), "w": floats(K, N, dtype=E4M3)}
    scaled = {"x": q, "w": w, "w_scale": scales(N), "x_scale": scales(M), "bias": bias}
    experts = {"w": noise(np.int8, 3, K, N), "ends": np.int32([2, 2, M]), "w_scale": scales(3, N)}
    weight_only = {"x": floats(M, K, dtype=BF16), "w": w, "GROUP": 64}
    return {
        "linear": {"x": x, "w": floats(N, K, dtype=np.float16), "bias": bias},
        "linear_int8": {"x": x, "code": w.T, "d": scales(N, 8), "bias": bias},
        "matmul": {"x": x, "w": floats(K, N), "bias": bias},
        "matmul i8": {"x": q, "w": w, "bias": noise(np.int32, N) >> 4, "Y": "i32"},
        "scaled_matmul": scaled | {"inner_bias": noise(np.int32, N) >> 4},
        "scaled_matmul e4m3": scaled | fp8 | {"Y": "bf16"},
        "block_scaled_matmul": fp8 | {"x_scale": scales(M, 2), "w_scale": scales(2, 1)},
        "mx_matmul": fp8 | {"x_scale": powers_of_two(M, 8), "w_scale": powers_of_two(8, N)},
        "weight_only_matmul": weight_only
        | {"scale": scales(4, N, dtype=BF16), "offset": floats(4, N, dtype=BF16)},
        "expert_matmul": scaled | experts | {"bias": floats(3, N), "F": "gelu_tanh"},
    }


def _quantizers():
    x = {"x": awkward(9, 150)}
    affine = x | {"scale": scales(150) / 64, "zero_point": floats(150)}
    return {
        "quantize": affine,
        **{f"quantize {rule}": affine | {"ROUND": f"round_{rule}"} for rule in ("away", "floor", "ceil")},
        "quantize hif8": affine | {"Q": "hif8", "ROUND": "round_hybrid"},
        "dequantize": {"q": noise(np.int8, 9, 150), "scale": scales(150), "offset": floats(150)},
        "dynamic_quantize": x | {"smooth": scales(150)},
        "quantize_groups": x,
        "block_quantize": x,
        "tile_quantize": x | {"R": 2, "C": 64},
        "grouped_tile_quantize": x | {"ends": np.int32([3, 3, 9]), "R": 2, "C": 64},
        "mx_quantize": x,
    }


def _decoder():
    norm = {"x": awkward(M, 150), "gamma": floats(150)}
    added = norm | {"residual": scales(M, 150)}
    rope = {"x": floats(M, 3, 20), "position": np.int32([0, 1, 7, 4000, 131071]), "frequency": scales(8)}
    write = {"position": np.int32([4, 1]), "new": floats(2, 3, 2, 20)}
    k, k_scale = noise(np.int8, 4, 2, 8, 32), scales(4, 2, 8) / 64
    attention = {
        **{"q": floats(3, 4, 32), "k": k, "k_scale": k_scale, "v": ~k[::-1], "v_scale": k_scale[::-1]},
        "pages": np.int32([[2, 0, 3], [1, 3, 0]]),
        "sequence": np.int32([0, 1, 0]),
        "position": np.int32([20, 0, 8]),
    }
    return {
        "embedding": {"table": floats(N, 20), "ids": np.int32([3, 0, 23])},
        "rms_norm": norm | {"beta": scales(150)},
        "rms_norm_quantize": norm | {"scale": 0.03, "zero_point": 2},
        "add_rms_norm": added,
        "add_rms_norm_dynamic_quantize": added,
        "rope": rope,
        "rope_interleaved": rope,
        "swiglu": {"gate": awkward(M, 150), "up": scales(M, 150)},
        "hadamard": {"x": floats(M, K), "G": 64},
        "cache_write": write | {"cache": floats(2, 3, 6, 20)},
        "cache_write_quantized": write | {"cache": noise(np.int8, 2, 3, 6, 20), "scale": scales(20) / 32},
        "paged_cache_write": {
            "cache": k,
            "scale": k_scale,
            "slot": np.int32([9, -1]),
            "new": floats(2, 2, 32),
        },
        "paged_attention": attention,
        "paged_attention_int8": attention,
    }


# A key's first word is the op.
CALLS = _gguf() | _checkpoints() | _products() | _quantizers() | _decoder()
