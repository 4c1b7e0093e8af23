"""The kinds whose work is mostly products."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.contest import Contest
from benchmarks.data import Array, Random, aligned, packed, to_torch
from benchmarks.rows import Setting
from benchmarks.timing import Call
from benchmarks.workloads.further.rows import Kinds, Ours
from benchmarks.workloads.natural.contestants import (
    attention,
    beside,
    beside_integer_table,
    in_numpy,
    in_onnxruntime,
    in_torch,
    linear,
    linear_peers,
)


def block_dct(ours: Ours) -> Contest:
    image, steps = Random().normal(720, 1280), np.arange(8)
    basis = aligned(np.cos(np.outer(steps, steps + 0.5) * np.pi / 8) / 2, np.float32)
    basis[0] /= np.sqrt(2)

    def formula(_: Any, image: Any, basis: Any) -> Any:
        return (basis @ (image.reshape(-1, 8) @ basis.T).reshape(-1, 8, 1280)).reshape(image.shape)

    peers = {"torch": in_torch(formula, image, basis), "NumPy": in_numpy(formula, np, image, basis)}
    return beside(ours(image, basis=basis), peers)


def kronecker(ours: Ours) -> Contest:
    x, (left, right) = Random(1).normal(96, 48 * 64, dtype=np.float16), Random().normals((48, 48), (64, 64))
    peer = in_torch(lambda _, x, a, b: (a @ (x.float().view(-1, 48, 64) @ b)).view_as(x), x, left, right)
    return beside(ours(x, left=left, right=right), {"torch": peer})


def csr_matmul(ours: Ours) -> Contest:
    x, dense = Random().normals((2048, 96), (1536, 2048))
    dense[abs(dense) < 2.3] = 0
    row, column = np.nonzero(dense)
    start, value = aligned(np.searchsorted(row, np.arange(1537)), np.int32), aligned(dense[row, column])

    def in_csr(_: Setting) -> Call:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the layout is in beta
            return partial(to_torch(dense).to_sparse_csr().matmul, to_torch(x))

    peers = {"torch, CSR": in_csr, "NumPy, dense": in_numpy(np.matmul, dense, x)}
    return beside(ours(x, start=start, column=aligned(column, np.int32), value=value), peers)


def two_of_eight(ours: Ours) -> Contest:
    """The peers multiply by the dense matrix, zeros and all."""
    random = Random()
    x, value = random.normal(12, 768), random.normal(2304, 96, 2, dtype=np.float16)
    place = aligned(np.sort(random.normal(2304, 96, 8).argsort()[..., :2]), np.uint8)
    dense = aligned(np.zeros((2304, 96, 8), np.float32))
    np.put_along_axis(dense, place, value, 2)
    return beside(ours(x, value=value, place=place), linear_peers(x, dense.reshape(2304, -1)))


def hessian(ours: Ours) -> Contest:
    x = Random().normal(1024, 384)

    def formula(_: Any, x: Any) -> Any:
        return x.T @ x * (2 / len(x))

    return beside(ours(x), {"torch": in_torch(formula, x), "NumPy": in_numpy(formula, np, x)})


def head_scores(ours: Ours) -> Contest:
    q, k = Random().normals((197, 6, 64), (197, 6, 64))
    peer = in_torch(lambda torch, q, k: torch.einsum("thd,shd->hts", q / 8, k), q, k)
    return beside(ours(q, k), {"torch": peer})


def audio_conv(ours: Ours) -> Contest:
    x, w, bias = Random().normals((1, 384, 1000), (384, 384, 3), (384,))
    peers = {
        "torch": in_torch(lambda torch, *of: torch.conv1d(*of, stride=2, padding=1), x, w, bias),
        "onnxruntime": in_onnxruntime("Conv", x, w, bias, strides=[2], pads=[1, 1]),
    }
    return beside(ours(x, w=w, bias=bias), peers)


def patch_embedding(ours: Ours) -> Contest:
    image, w = Random().normals((2, 3, 224, 224), (384, 3, 16, 16))

    def by_patches(torch: Any, image: Any, w: Any) -> Any:
        patches = image.view(2, 3, 14, 16, 14, 16).permute(0, 2, 4, 1, 3, 5)
        return linear(torch, patches.flatten(3), w.flatten(1))

    peers = {
        "torch": in_torch(lambda torch, *of: torch.conv2d(*of, stride=16).permute(0, 2, 3, 1), image, w),
        "torch, as a product": in_torch(by_patches, image, w),
    }
    return beside(ours(image, w=w), peers)


def _by_choice(torch: Any, x: Any, choice: Any, first: Any, second: Any, has_relu: bool = False) -> Any:
    y = torch.empty(len(x), second.shape[2])
    for expert in range(len(first)):
        (tokens,) = torch.where(choice == expert)
        h = x[tokens] @ first[expert]
        y[tokens] = (h.relu_() if has_relu else h) @ second[expert]
    return y


def adapters(ours: Ours) -> Contest:
    x, down, up = Random().normals((192, 2048), (12, 16, 2048), (12, 2048, 16))
    choice = Random().integers(0, 12, 192)
    peer = in_torch(_by_choice, x, choice, down.swapaxes(1, 2), up.swapaxes(1, 2))
    return beside(ours(x, choice, down=down, up=up), {"torch": peer})


def switch_mlp(ours: Ours) -> Contest:
    x, up, down = Random().normals((300, 256), (16, 256, 1024), (16, 1024, 256))
    choice = Random().integers(0, 16, 300)
    peer = in_torch(partial(_by_choice, has_relu=True), x, choice, up, down)
    return beside(ours(x, choice, up=up, down=down), {"torch": peer})


def best_cosine(ours: Ours) -> Contest:
    query, passage = Random(1).normal(24, 384), Random().normal(10_000, 384, dtype=np.float16)
    unit = aligned(passage / np.linalg.norm(passage.astype(np.float32), axis=1, keepdims=True))
    peers = {
        "torch, normalized once": in_torch(lambda *of: linear(*of).numpy().argmax(1), query, unit),
        "NumPy, normalized once": in_numpy(lambda: (query @ unit.T).argmax(1)),
    }
    return beside(ours(query, passage=passage), peers, tolerance=0)


def product_codes(ours: Ours) -> Contest:
    """The numbers are multiples of 1 / 64, so that the peer's expanded distances are exact too."""
    x, centre = (aligned(np.round(64 * a) / 64) for a in Random().normals((500, 128), (16, 256, 8)))

    def expanded(torch: Any, x: Any, centre: Any, norm: Any) -> Any:
        distance = torch.baddbmm(norm, x.view(-1, 16, 8).transpose(0, 1), centre.mT, alpha=-2)
        return distance.numpy().argmin(2).T.astype(np.uint8)

    peer = in_torch(expanded, x, centre, aligned(np.square(centre).sum(2)[:, None]))
    return beside(ours(x, centre=centre), {"torch, NumPy": peer}, tolerance=0)


def tied_logits(ours: Ours) -> Contest:
    h, table = Random(1).normal(576, dtype=bfloat16), Random().normal(16_000, 576, dtype=bfloat16)
    peers = {"torch": in_torch(linear, h, table), "torch, mv": in_torch(lambda _, h, w: w.mv(h), h, table)}
    return beside(ours(h, table), peers, tolerance=0.01)


def four_bit_groups(ours: Ours) -> Contest:
    random = Random()
    x, code = random.normal(2, 1536), random.bytes(4096, 768)
    scale = random.uniform(0.01, 0.02, 4096, 24, dtype=np.float16)
    peers = {"qcc, bound": ours(x, code=code, scale=scale)}
    return beside(ours(x, code, scale), peers, tolerance=0, factor=1 / 1.5)


def move_points(ours: Ours) -> Contest:
    matrix, point = Random().normals((20_000, 4, 4), (20_000, 4))
    peers = {
        "torch": in_torch(lambda _, a, b: a.bmm(b[..., None])[..., 0], matrix, point),
        "NumPy": in_numpy(np.einsum, "pij,pj->pi", matrix, point),
    }
    return beside(ours(matrix, point), peers)


def interactions(ours: Ours) -> Contest:
    x = Random().normal(512, 27, 16)
    peers = {
        "torch": in_torch(lambda _, x: x.bmm(x.mT), x),
        "onnxruntime, transposed once": in_onnxruntime("MatMul", x, aligned(x.swapaxes(1, 2)), fed=2),
    }
    return beside(ours(x), peers)


def local_window(ours: Ours) -> Contest:
    qkv = Random().normals(*[(768, 4, 80)] * 3)
    behind = np.subtract.outer(np.arange(768), np.arange(768))
    mask = aligned(np.where((behind >= 0) & (behind < 128), 0, -np.inf), np.float32)

    def masked(torch: Any, mask: Any, *qkv: Any) -> Any:
        return attention(torch, *(a.transpose(0, 1)[None] for a in qkv), mask)[0].transpose(0, 1)

    return beside(ours(*qkv), {"torch": in_torch(masked, mask, *qkv)}, factor=1.2)


def padded_keys(ours: Ours) -> Contest:
    qkv, length = Random().normals(*[(6, 12, 160, 32)] * 3), Random().integers(30, 161, 6)
    mask = aligned(np.arange(160) < length[:, None, None, None])

    def by_sentence(torch: Any, q: Any, k: Any, v: Any) -> Any:
        cut = [(q[b, None], k[b, None, :, :n], v[b, None, :, :n]) for b, n in enumerate(length)]
        return torch.cat([attention(torch, *each) for each in cut])

    peers = {"torch": in_torch(attention, *qkv, mask), "torch, by sentence": in_torch(by_sentence, *qkv)}
    return beside(ours(*qkv, length), peers, factor=1.2)


def _table_layer(ours: Ours, w: Array, **stored: Array) -> Contest:
    x = Random(1).normal(1, w.shape[1])
    return beside_integer_table(ours(x, **stored), x, len(w), in_torch(linear, x, aligned(w, np.float32)))


def two_bit_levels(ours: Ours) -> Contest:
    code, scale = Random().integers(0, 4, 3072, 2048), Random().uniform(0.5, 1, 3072, 32, dtype=np.float16)
    w = np.float32([-1.51, -0.4528, 0.4528, 1.51])[code] * scale.repeat(64, 1)
    return _table_layer(ours, w, code=packed(code, 2), scale=scale)


def learned_levels(ours: Ours) -> Contest:
    code, (level, scale) = Random().integers(0, 16, 1536, 3072), Random().normals((16,), (1536,))
    return _table_layer(ours, level[code] * scale[:, None], code=packed(code, 4), level=level, scale=scale)


KINDS: Kinds = {
    "transform": (block_dct, kronecker),
    "sparse": (csr_matmul, two_of_eight),
    "sum": (hessian, head_scores),
    "conv": (audio_conv, patch_embedding),
    "experts": (adapters, switch_mlp),
    "search": (best_cosine, product_codes),
    "unbound": (tied_logits, four_bit_groups),
    "batched": (move_points, interactions),
    "attention": (local_window, padded_keys),
    "table": (two_bit_levels, learned_levels),
}
