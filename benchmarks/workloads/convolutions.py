"""Int8 convolutions from u8 to u8, channels last, with weights that every library packs beforehand."""

import math
import platform
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import Array, Convolution, Random, aligned
from benchmarks.layers import program
from benchmarks.rows import Setting
from benchmarks.timing import Call

ZERO = 128


@dataclass(frozen=True)
class Shape:
    side: int
    channels: int
    outputs: int | None  # None: depthwise
    window: int
    stride: int = 1


SHAPES = {
    "resnet50/stem": Shape(224, 3, 64, 7, stride=2),
    "resnet50/3x3_56": Shape(56, 64, 64, 3),
    "resnet50/1x1_56": Shape(56, 64, 256, 1),
    "resnet50/3x3_28_stride_2": Shape(28, 256, 256, 3, stride=2),
    "resnet50/1x1_14": Shape(14, 1024, 256, 1),
    "resnet50/3x3_7": Shape(7, 512, 512, 3),
    "mobilenet_v2/1x1_112": Shape(112, 16, 96, 1),
    "mobilenet_v2/depthwise_112_stride_2": Shape(112, 96, None, 3, stride=2),
    "mobilenet_v2/depthwise_56": Shape(56, 144, None, 3),
    "mobilenet_v2/depthwise_14": Shape(14, 576, None, 3),
    "mobilenet_v2/1x1_14": Shape(14, 576, 96, 1),
}


def _operands(shape: Shape) -> Convolution:
    """Draws powers of two as scales, so that the epilogue is exact in any order. Few results saturate."""
    random, outputs = Random(), shape.outputs or shape.channels
    x = random.bytes(1, shape.side, shape.side, shape.channels).transpose(0, 3, 1, 2)
    w = random.int8(outputs, shape.channels if shape.outputs else 1, shape.window, shape.window)
    shift = 7 + round(math.log2(w[0].size) / 2)
    w_scale = aligned(0.5 ** random.integers(shift, shift + 2, outputs), np.float32)
    bias = random.integers(-9999, 9999, outputs)
    return Convolution(x, w, w_scale, bias, shape.stride, shape.window // 2, ZERO)


def contest(shape: Shape) -> Contest:
    conv = _operands(shape)

    def ours(setting: Setting) -> Call:
        kind, w = "dense", conv.w.transpose(0, 2, 3, 1)
        if not shape.outputs:
            kind, w = "depthwise", conv.w[:, 0].transpose(1, 2, 0)
        weights = {"w": aligned(w), "w_scale": conv.w_scale, "bias": conv.float_bias + ZERO, "x_zero": ZERO}
        layer = program("convolutions", setting, kind, **weights, STRIDE=conv.stride, PAD=conv.pad)
        return partial(layer, conv.x.transpose(0, 2, 3, 1))

    def in_torch(engine: str, setting: Setting) -> Call:
        from benchmarks.peers.pytorch import quantized_convolution

        return quantized_convolution(conv, engine)

    def onednn(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import onednn_int8_convolution

        return onednn_int8_convolution(conv)

    def onnxruntime(setting: Setting, is_unsigned: bool) -> Call:
        from benchmarks.peers.onnx_runtime import quantized_convolution

        return quantized_convolution(conv, is_unsigned, setting.threads)

    def in_integers(setting: Setting) -> Call:
        from benchmarks.peers.onnx_runtime import integer_convolution

        return integer_convolution(conv, setting.threads)

    def channels_last(y: Array) -> Array:
        """Converts torch's tensor, which may be quantized, and has its channels as the second axis."""
        if isinstance(y, np.ndarray):
            return y
        return (y.int_repr() if y.is_quantized else y).permute(0, 2, 3, 1).numpy()

    engines = ["qnnpack", "fbgemm"] if platform.machine() == "x86_64" else ["qnnpack"]
    peers: dict[str, Contestant] = {
        "oneDNN": onednn,
        **{engine: partial(in_torch, engine) for engine in engines},
        "onnxruntime": partial(onnxruntime, is_unsigned=False),
        "onnxruntime, u8 weights": partial(onnxruntime, is_unsigned=True),
        "onnxruntime, ConvInteger": in_integers,
    }
    return Contest(ours, [Target(1, peers)], observe=channels_last)


DESCRIPTION = (
    "`conv2d_int8` and `depthwise_conv2d_int8` on one image, from u8 to u8, with a scale for each channel "
    "and a bias. A name gives the window and the input's side. Only exact peers count."
)
ROWS = [
    timed_row(f"convolutions/{name}", DESCRIPTION, contest, shape, only_threads=1)
    for name, shape in SHAPES.items()
]
