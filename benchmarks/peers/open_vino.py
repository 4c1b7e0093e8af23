"""OpenVINO, with its weights as constants and its input bound once."""

import sys

import numpy as np

from benchmarks.data import Array
from benchmarks.timing import Call

# Otherwise importing it sends a report over the network.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # type: ignore[import-untyped]  # noqa: E402
import openvino.opset13 as op  # type: ignore[import-untyped]  # noqa: E402


def int8_linear(x: Array, x_scale: float, w: Array, w_scale: Array, bias: Array, threads: int) -> Call:
    """Multiplies an i8 `x`. FakeQuantize, beside int8 constants, is what selects the int8 kernels."""
    values = x.astype(np.float32) * np.float32(x_scale)
    parameter = op.parameter(list(x.shape), np.float32)
    low, high = np.float32(-128 * x_scale), np.float32(127 * x_scale)
    quantized = op.fake_quantize(parameter, low, high, low, high, 256)
    weights = op.multiply(op.convert(op.constant(w), np.float32), op.constant(w_scale[:, None]))
    y = op.add(op.matmul(quantized, weights, False, True), op.constant(bias[None]))
    config = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    config["ENABLE_CPU_PINNING"] = False  # the rounds place every library's threads
    model = openvino.Core().compile_model(openvino.Model([y], [parameter]), "CPU", config)
    request = model.create_infer_request()
    request.set_input_tensor(openvino.Tensor(values))
    return lambda: request.infer(share_outputs=True)[0]
