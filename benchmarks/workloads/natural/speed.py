"""The programs whose natural wording is hard to make fast."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Contest, Contestant
from benchmarks.data import Array, Random, aligned, packed, to_numpy
from benchmarks.layers import Layer, operators
from benchmarks.rows import Mean, Setting
from benchmarks.timing import Call
from benchmarks.weights import gguf_layer
from benchmarks.workloads.natural.contestants import (
    beside,
    beside_integer_table,
    causal_attention,
    in_numpy,
    in_onnxruntime,
    in_qcc,
    in_torch,
    linear,
    linear_peers,
    nchw_peers,
    nhwc_peers,
    row,
)


def _in_library(name: str, *arguments: Array, **parameters: int) -> Contestant:
    return lambda setting: partial(operators(setting.threads)[name], *arguments, **parameters)


def _hadamard_matrix(size: int) -> Array:
    pair = np.float32([[1, 1], [1, -1]]) / np.float32(math.sqrt(2))
    return pair if size == 2 else aligned(np.kron(pair, _hadamard_matrix(size // 2)))


def hadamard_32() -> Contest:
    x = Random().normal(128, 4096)
    peer = in_torch(lambda _, x, h: (x.view(-1, 32) @ h).view_as(x), x, _hadamard_matrix(32))
    return beside(_in_library("hadamard", x), {"torch": peer})


def hadamard_4096() -> Contest:
    x = Random().normal(16, 4096)
    peer = in_torch(lambda _, x, h: (h @ (x.view(-1, 64, 64) @ h)).view_as(x), x, _hadamard_matrix(64))
    return beside(_in_library("hadamard", x, G=4096), {"torch": peer})


def two_of_four() -> Contest:
    """The peers multiply by the dense matrix, zeros and all."""
    random = Random()
    x, value = random.normal(32, 1024), random.normal(1024, 512)
    place = np.sort(random.normal(1024, 256, 4).argsort()[..., :2]).reshape(1024, 512)
    dense = aligned(np.zeros((1024, 1024), np.float32))
    np.put_along_axis(dense, np.arange(512) // 2 * 4 + place, value, 1)
    return beside(in_qcc("two_of_four", x, value=value, place=packed(place, 2)), linear_peers(x, dense))


def depthwise_3x3() -> Contest:
    x, w = Random().normals((1, 144, 56, 56), (144, 3, 3))
    return beside(in_qcc("depthwise_3x3", x, w=w), nchw_peers(x, w.reshape(144, 1, 3, 3), groups=144))


def top2_experts() -> Contest:
    x, w, logits = Random().normals((512, 1024), (8, 1024, 1024), (512, 8))
    ids = aligned(np.argsort(-logits)[:, :2])
    gate = aligned(np.take_along_axis(np.exp(logits) / np.exp(logits).sum(1, keepdims=True), ids, 1))

    def by_expert(torch: Any, x: Any, ids: Any, gate: Any, w: Any) -> Any:
        y = torch.zeros(512, 1024)
        for expert, weights in enumerate(w):
            token, slot = torch.where(ids == expert)
            y.index_add_(0, token, linear(torch, x[token], weights) * gate[token, slot, None])
        return y

    return beside(in_qcc("top2_experts", x, ids, gate, w=w), {"torch": in_torch(by_expert, x, ids, gate, w)})


def matmul_by_sum() -> Contest:
    x, w = Random().normals((256, 512), (512, 512))
    return beside(in_qcc("matmul_by_sum", x, w=w), linear_peers(x, w.T))


def conv_by_sum() -> Contest:
    x, w = Random().normals((1, 30, 30, 64), (64, 3, 3, 64))
    return beside(in_qcc("conv_by_sum", x, w=w), nhwc_peers(x, w))


def conv_flat_axis() -> Contest:
    x, w = Random().normals((1, 30, 30, 64), (64, 3, 3, 64))
    return beside(in_qcc("conv_flat_axis", x, w=w.reshape(64, -1)), nhwc_peers(x, w))


def conv_nchw() -> Contest:
    x, w = Random().normals((1, 64, 56, 56), (64, 64, 3, 3))
    return beside(in_qcc("conv_nchw", x, w=w), nchw_peers(x, w))


def conv_stem() -> Contest:
    x, w = Random().normals((1, 224, 224, 3), (64, 7, 7, 3))
    return beside(in_qcc("conv_stem", x, w=w), nhwc_peers(x, w, stride=2, padding=3))


def transpose() -> Contest:
    x = Random().normal(1024, 1536)
    peers = {
        "torch": in_torch(lambda _, turned: turned.contiguous(), x.T),
        "NumPy": in_numpy(x.T.copy),
        "onnxruntime": in_onnxruntime("Transpose", x),
    }
    return beside(in_qcc("transpose", x), peers, tolerance=0)


def nchw_to_nhwc() -> Contest:
    x, order = Random().normal(4, 64, 56, 56), [0, 2, 3, 1]
    peers = {
        "torch": in_torch(lambda _, turned: turned.contiguous(), x.transpose(order)),
        "onnxruntime": in_onnxruntime("Transpose", x, perm=order),
    }
    return beside(in_qcc("nchw_to_nhwc", x), peers, tolerance=0)


def nearest_code() -> Contest:
    x, book = Random().normals((1024, 64), (1024, 64))
    operands = aligned(np.square(book).sum(1)), x, book.T
    peers = {
        "torch": in_torch(lambda torch, *of: torch.addmm(*of, alpha=-2).argmin(1), *operands),
        "torch, NumPy": in_torch(lambda torch, *of: torch.addmm(*of, alpha=-2).numpy().argmin(1), *operands),
    }
    return beside(in_qcc("nearest_code", x, book=book), peers, tolerance=0)


def l2_distances() -> Contest:
    q, base = Random().normals((64, 128), (8192, 128))

    def expanded(torch: Any, q: Any, base: Any, norm: Any) -> Any:
        return torch.addmm(norm, q, base.T, alpha=-2).add_(q.square().sum(1, keepdim=True)).sqrt_()

    peers = {
        "torch": in_torch(lambda torch, q, base: torch.cdist(q, base), q, base),
        "torch, norms kept": in_torch(expanded, q, base, aligned(np.square(base).sum(1))),
    }
    return beside(in_qcc("l2_distances", q, base=base), peers)


def column_sums() -> Contest:
    x = Random().normal(2048, 1024)
    peers = {"torch": in_torch(lambda _, x: x.sum(0), x), "NumPy": in_numpy(x.sum, 0)}
    return beside(in_qcc("column_sums", x), peers)


def unbound_q4_0() -> Contest:
    x, layer = Random().normal(1, 4096), gguf_layer("Q4_0", 4096, 2048)
    peers = {"qcc, bound": partial(layer.products, x, 1)}
    return beside(_in_library(layer.op, x, layer.arrays["w"]), peers, tolerance=0, factor=1 / 1.5)


def unbound_f32() -> Contest:
    x, w = Random().normals((1, 2048), (2048, 2048))
    peers = {"torch": in_torch(linear, x, w), "onnxruntime": in_onnxruntime("Gemm", x, w, fed=2, transB=1)}
    return beside(_in_library("linear", x, w), peers)


def small_matmuls() -> Contest:
    a, b = Random().normals((8192, 3, 3), (8192, 3, 3))
    peers = {
        "torch": in_torch(lambda torch, a, b: torch.bmm(a, b), a, b),
        "onnxruntime": in_onnxruntime("MatMul", a, b, fed=2),
    }
    return beside(in_qcc("small_matmuls", a, b), peers)


def masked_gqa() -> Contest:
    qkv = Random().normals((8, 1024, 64), (2, 1024, 64), (2, 1024, 64))
    return beside(in_qcc("masked_gqa", *qkv), {"torch": in_torch(causal_attention, *qkv)}, factor=1.2)


def embedding_bag() -> Contest:
    random = Random()
    table, ids = random.normal(50_000, 128), random.integers(0, 50_000, 1024, 32)
    peer = in_torch(lambda torch, *of: torch.nn.functional.embedding_bag(*of, mode="sum"), ids, table)
    return beside(in_qcc("embedding_bag", ids, table=table), {"torch": peer})


def nf4_one_row(op: str = "nf4_linear_int8") -> Contest:
    x, weights = Random().normals((1, 4096), (2048, 4096))
    w, absmax = operators(1).nf4_encode(weights)

    def decoded(setting: Setting) -> Call:
        return in_torch(linear, x, operators(1).nf4_decode(w, absmax))(setting)

    layer = Layer("layer", {"w": w, "absmax": absmax}, source=f"use std\nop layer = {op}")
    return beside_integer_table(partial(layer.products, x, 1), x, 2048, decoded)


def nf4_rounded() -> Contest:
    """Runs the library's faster op, whose other rounding keeps it out of the mean."""
    return nf4_one_row("nf4_rounded_linear_int8")


def cumsum() -> Contest:
    x = Random().uniform(0, 1, 64, 2048)
    peers = {"torch": in_torch(lambda _, x: x.cumsum(1), x), "NumPy": in_numpy(x.cumsum, 1)}
    return beside(in_qcc("cumsum", x), peers)


def byte_histogram() -> Contest:
    x = Random().bytes(1 << 20)
    peers = {"torch": in_torch(lambda _, x: x.bincount(), x), "NumPy": in_numpy(np.bincount, x)}
    contest = beside(in_qcc("byte_histogram", x), peers, tolerance=0)
    return replace(contest, observe=lambda count: to_numpy(count).astype(np.int64))


def top_8() -> Contest:
    x = Random().normal(1024, 256)
    return beside(in_qcc("top_8", x), {"torch": in_torch(lambda _, x: x.topk(8).indices, x)}, tolerance=0)


_CONTESTS = (
    *(hadamard_32, hadamard_4096, two_of_four, depthwise_3x3, top2_experts, matmul_by_sum),
    *(conv_by_sum, conv_flat_axis, conv_nchw, conv_stem, transpose, nchw_to_nhwc),
    *(nearest_code, l2_distances, column_sums, unbound_q4_0, unbound_f32, small_matmuls),
    *(masked_gqa, embedding_bag, nf4_one_row, cumsum, byte_histogram, top_8),
)
ROWS = [*(row("speed", build) for build in _CONTESTS), row("library", nf4_rounded)]
MEANS = [Mean("natural/speed", 1, len(_CONTESTS))]
