"""The kinds that do little work for each element that they read."""

from typing import Any

import numpy as np

from benchmarks.contest import Contest
from benchmarks.data import Array, Random, aligned
from benchmarks.workloads.further.rows import Kinds, Ours
from benchmarks.workloads.natural.contestants import beside, in_numpy, in_onnxruntime, in_torch, nhwc_peers


def causal_taps(ours: Ours) -> Contest:
    x, w, bias = Random().normals((512, 1536), (1536, 4), (1536,))

    def shifted(torch: Any, x: Any, taps: Any, bias: Any) -> Any:
        h = torch.addcmul(bias, x, taps[3])
        for back in (1, 2, 3):
            h[back:].addcmul_(x[:-back], taps[3 - back])
        return torch.nn.functional.silu(h, inplace=True)

    def convolved(torch: Any, x: Any, w: Any, bias: Any) -> Any:
        h = torch.conv2d(x[None, None].permute(0, 3, 1, 2), w, bias, padding=(0, 3), groups=1536)
        return torch.nn.functional.silu(h[0, :, 0, :-3].T, inplace=True)

    peers = {
        "torch": in_torch(convolved, x, w.reshape(-1, 1, 1, 4), bias),
        "torch, shifted": in_torch(shifted, x, aligned(w.T), bias),
    }
    return beside(ours(x, w=w, bias=bias), peers)


def depthwise_7x7(ours: Ours) -> Contest:
    x, w = Random().normals((2, 28, 28, 192), (7, 7, 192))
    return beside(
        ours(x, w=w), nhwc_peers(x, aligned(w.transpose(2, 0, 1)[..., None]), padding=3, groups=192)
    )


def channel_peaks(ours: Ours) -> Contest:
    x = Random().normal(700, 2560, dtype=np.float16)
    return beside(ours(x), {"torch": in_torch(lambda _, x: x.abs().amax(0).float(), x)}, tolerance=0)


def channel_moments(ours: Ours) -> Contest:
    x = Random().uniform(0, 1, 8, 28, 28, 96)

    def formula(_: Any, x: Any) -> Any:
        centre = x.mean(0)
        return centre, ((x - centre) ** 2).mean(0)

    rows = x.reshape(-1, 96)
    peers = {
        "torch": in_torch(formula, rows),
        "torch, batch norm": in_torch(lambda torch, x: torch.batch_norm_update_stats(x, None, None, 0), rows),
        "NumPy": in_numpy(formula, np, rows),
    }
    return beside(ours(x), peers)


def ragged_mean(ours: Ours) -> Contest:
    random = Random()
    offset = aligned(np.cumsum([0, *random.integers(3, 60, 600)]), np.int64)
    table, words = random.normal(20_000, 300), random.integers(0, 20_000, offset[-1], dtype=np.int64)
    peer = in_torch(lambda torch, *of: torch.nn.functional.embedding_bag(*of), words, table, offset[:-1])
    return beside(ours(words, offset, table=table), {"torch": peer})


def weighted_bytes(ours: Ours) -> Contest:
    random = Random()
    ids, weight = random.integers(0, 100_000, 512, 40), random.normal(512, 40)
    code, (scale, low) = random.bytes(100_000, 64), random.normals((100_000,), (100_000,))
    rows = aligned(np.hstack([code, np.stack([scale, low], 1).view(np.uint8)]))

    def bag(torch: Any, rows: Any, ids: Any, starts: Any, weight: Any) -> Any:
        return torch.ops.quantized.embedding_bag_byte_rowwise_offsets(
            rows, ids, starts, False, 0, False, weight
        )

    peer = in_torch(bag, rows, ids.ravel(), np.arange(0, ids.size, 40, np.int32), weight.ravel())
    return beside(ours(ids, weight, code=code, scale=scale, low=low), {"torch": peer})


def turn_keys(ours: Ours) -> Contest:
    k, order = Random().normal(1000, 8, 128, dtype=np.float16), [1, 2, 0]
    peers = {
        "torch": in_torch(lambda _, turned: turned.contiguous(), k.transpose(order)),
        "NumPy": in_numpy(k.transpose(order).copy),
        "onnxruntime": in_onnxruntime("Transpose", k, perm=order),
    }
    return beside(ours(k), peers, tolerance=0)


def pixel_shuffle(ours: Ours) -> Contest:
    x = Random().normal(1, 64, 90, 160)
    peers = {
        "torch": in_torch(lambda torch, x: torch.pixel_shuffle(x, 2), x),
        "onnxruntime": in_onnxruntime("DepthToSpace", x, blocksize=2, mode="CRD"),
    }
    return beside(ours(x), peers, tolerance=0)


def recurrence(ours: Ours) -> Contest:
    gate, x = Random().uniform(0, 1, 400, 2560), Random(1).normal(400, 2560)

    def by_step() -> Array:
        h = x.copy()
        for t in range(1, len(x)):
            h[t] += gate[t] * h[t - 1]
        return h

    return beside(ours(gate, x), {"NumPy": in_numpy(by_step)})


def integral_image(ours: Ours) -> Contest:
    image = Random().bytes(480, 640)

    def formula(library: Any, image: Any) -> Any:
        return image.cumsum(1, dtype=library.int32).cumsum(0, dtype=library.int32)

    peers = {"torch": in_torch(formula, image), "NumPy": in_numpy(formula, np, image)}
    return beside(ours(image), peers, tolerance=0)


def magnitudes(ours: Ours) -> Contest:
    x = Random().normal(512, 768)

    def counted() -> Array:
        return np.bincount(np.minimum((abs(x.ravel()) * 256).astype(np.int32), 2047), minlength=2048)

    peers = {"torch": in_torch(lambda _, x: x.abs().histc(2048, 0, 8).long(), x), "NumPy": in_numpy(counted)}
    return beside(ours(x, 8.0), peers, tolerance=0)


def cluster_sums(ours: Ours) -> Contest:
    x, cluster = Random().normal(20_000, 48), Random().integers(0, 256, 20_000, dtype=np.int64)

    def scattered(torch: Any, cluster: Any, x: Any) -> Any:
        return torch.zeros(256, 48).scatter_add_(0, cluster[:, None].expand_as(x), x)

    peers = {
        "torch": in_torch(lambda torch, *of: torch.zeros(256, 48).index_add_(0, *of), cluster, x),
        "torch, scatter": in_torch(scattered, cluster, x),
    }
    return beside(ours(x, cluster, 256), peers)


def top_50(ours: Ours) -> Contest:
    logit = Random().normal(4, 50_257)
    return beside(ours(logit), {"torch": in_torch(lambda _, x: x.topk(50), logit)}, tolerance=0)


def neighbours(ours: Ours) -> Contest:
    """The peer's distances round otherwise, which may swap a few neighbours."""
    point = Random().normal(1024, 3)
    peer = in_torch(lambda torch, p: torch.cdist(p, p).topk(16, largest=False).indices, point)
    return beside(ours(point), {"torch": peer}, tolerance=0.03)


KINDS: Kinds = {
    "depthwise": (causal_taps, depthwise_7x7),
    "columns": (channel_peaks, channel_moments),
    "bag": (ragged_mean, weighted_bytes),
    "permute": (turn_keys, pixel_shuffle),
    "scan": (recurrence, integral_image),
    "histogram": (magnitudes, cluster_sums),
    "top_k": (top_50, neighbours),
}
