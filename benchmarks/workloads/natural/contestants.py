"""The contestants that these rows share. A peer's library is imported only when it is its turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import Array, to_torch
from benchmarks.layers import program
from benchmarks.rows import Row, Setting
from benchmarks.timing import Call
from benchmarks.weights import gguf_layer

Peers = dict[str, Contestant]

TOLERANCE = 1e-4
LEAST_RATIO = 1 / 2
DESCRIPTION = (
    "programs as a user would first word them, beside the fastest of torch, NumPy and onnxruntime, or a "
    "bound layer where those have no such format. A guard has no target here: `benchmarks.against` holds "
    "it to its earlier time. `scratch` is a call's arguments, result and peak scratch memory, and "
    "`bind_size` is what `bind` holds."
)


def row(group: str, build: Callable[[], Contest]) -> Row:
    return timed_row(f"natural/{group}/{build.__name__}", DESCRIPTION, build, only_threads=1)


def beside(
    ours: Contestant, peers: Peers, tolerance: float = TOLERANCE, factor: float | None = LEAST_RATIO
) -> Contest:
    return Contest(ours, [Target(factor, peers, tolerance)])


def beside_integer_table(ours: Contestant, x: Array, outputs: int, decoded: Contestant) -> Contest:
    """Takes IQ4_NL as the baseline, whose codes are for a table of int8. `decoded` checks the result."""
    baseline = {"qcc, bound IQ4_NL": partial(gguf_layer("IQ4_NL", x.shape[1], outputs).products, x, 1)}
    check = Target(None, {"torch, decoded": decoded}, tolerance=0.02)
    return Contest(ours, [Target(LEAST_RATIO, baseline, is_same_work=False), check])


def in_qcc(name: str, *arguments: Array, **bound: Any) -> Contestant:
    """Calls the last op of the program of that name."""
    return lambda setting: partial(program(f"natural/{name}", setting, **bound), *arguments)


def in_numpy(function: Callable[..., Any], *arguments: Any) -> Contestant:
    return lambda _: partial(function, *arguments)


def in_torch(formula: Callable[..., Any], *arrays: Array) -> Contestant:
    """Gives the formula the module `torch`, and then the arrays as tensors."""

    def prepare(setting: Setting) -> Call:
        import torch

        return partial(formula, torch, *map(to_torch, arrays))

    return prepare


def in_onnxruntime(operator: str, *inputs: Array, fed: int = 1, **attributes: Any) -> Contestant:
    def prepare(setting: Setting) -> Call:
        from benchmarks.peers.onnx_runtime import one_node

        return one_node(operator, inputs, fed, setting.threads, **attributes)

    return prepare


def linear(torch: Any, x: Any, w: Any) -> Any:
    return torch.nn.functional.linear(x, w)


def attention(torch: Any, *operands: Any, **options: bool) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(*operands, **options)


def causal_attention(torch: Any, q: Any, k: Any, v: Any) -> Any:
    return attention(torch, q[None], k[None], v[None], is_causal=True, enable_gqa=True)[0]


def linear_peers(x: Array, w: Array) -> Peers:
    return {"torch": in_torch(linear, x, w), "onnxruntime": in_onnxruntime("MatMul", x, w.T)}


def nchw_peers(x: Array, w: Array, groups: int = 1) -> Peers:
    """Convolves with a padding of 1."""
    return {
        "torch": in_torch(lambda torch, x, w: torch.conv2d(x, w, padding=1, groups=groups), x, w),
        "onnxruntime": in_onnxruntime("Conv", x, w, pads=[1] * 4, group=groups),
    }


def nhwc_peers(x: Array, w: Array, **options: int) -> Peers:
    """Convolves x[N, H, W, C] with w[O, R, S, C], which torch calls channels last."""

    def convolve(torch: Any, x: Any, w: Any) -> Any:
        return torch.conv2d(x, w, **options).permute(0, 2, 3, 1)

    return {"torch": in_torch(convolve, x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2))}
