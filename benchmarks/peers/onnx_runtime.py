"""onnxruntime, with its weights as constants and its input and output bound once."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from benchmarks.data import Array, Convolution, aligned
from benchmarks.peers import avx2
from benchmarks.timing import Call

node = helper.make_node


def graph_call(nodes: Sequence[Any], constants: Mapping[str, Any], x: Array, y: Array, threads: int) -> Call:
    return bound_call(session(nodes, constants, x, y, threads), x, y)


def one_node(operator: str, inputs: Sequence[Array], fed: int, threads: int, **attributes: Any) -> Call:
    """Runs a float node. The inputs after the first `fed` are constants, which it may pack."""
    names = [f"x{i or ''}" for i in range(len(inputs))]
    named = list(zip(names, inputs, strict=True))
    nodes = [node(operator, names, ["y"], **attributes)]
    return _inferred_call(nodes, dict(named[fed:]), dict(named[:fed]), threads)


def _inferred_call(
    nodes: Sequence[Any], constants: Mapping[str, Any], feed: Mapping[str, Array], threads: int
) -> Call:
    """Runs the graph once, to learn its output's shape and type."""
    runner = _session(nodes, constants, feed, None, threads)
    return bound_call(runner, y=aligned(runner.run(None, feed)[0]), **feed)


def bound_call(runner: Any, x: Array, y: Array, **others: Array) -> Call:
    """Runs nodes that read "x". Their output "y" goes to `y`, and any "y1", "y2" and so on to a spare."""
    binding = runner.io_binding()
    for name, array in {"x": x, **others}.items():
        binding.bind_cpu_input(name, array)
    spare = aligned(y) if len(runner.get_outputs()) > 1 else y
    for output in runner.get_outputs():
        address = (y if output.name == "y" else spare).ctypes.data
        binding.bind_output(output.name, "cpu", 0, y.dtype, y.shape, address)

    def call(kept: object = (x, others, spare)) -> Array:  # the binding does not keep its arrays alive
        runner.run_with_iobinding(binding)
        return y

    return call


def session(
    nodes: Sequence[Any], constants: Mapping[str, Any], x: Array, y: Array, threads: int, exact: bool = False
) -> Any:
    """Loads a graph, for any M if `x` and `y` have no rows. `exact` avoids the kernels that clip."""
    return _session(nodes, constants, {"x": x}, y, threads, exact)


def _session(
    nodes: Sequence[Any],
    constants: Mapping[str, Any],
    inputs: Mapping[str, Array],
    y: Array | None,
    threads: int,
    exact: bool = False,
) -> Any:
    def declare(name: str, array: Array | None) -> Any:
        if array is None:
            return helper.make_empty_tensor_value_info(name)
        shape = len(array) or "M", *array.shape[1:]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

    outputs = [declare(name, y) for each in nodes for name in each.output if name.startswith("y")]
    graph = helper.make_graph(nodes, "peer", [declare(*named) for named in inputs.items()], outputs)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def four_bit_products(
    x: Array, codes: Array, scales: Array, is_int8: bool, copies: int, threads: int
) -> Call:
    """Builds one graph of MatMulNBits, which multiplies `x` by each copy of the weights."""
    sizes = {"K": x.shape[1], "N": len(codes), "bits": 4, "block_size": 2 * codes.shape[-1]}
    options: dict[str, Any] = {"domain": "com.microsoft", "accuracy_level": 4 if is_int8 else 0, **sizes}
    nodes = [node("MatMulNBits", ["x", f"w{i}", f"s{i}"], [f"y{i or ''}"], **options) for i in range(copies)]
    constants = {}
    for i in range(copies):  # only the first has its rows in order, so that no two can share their memory
        constants[f"w{i}"], constants[f"s{i}"] = (np.roll(a, i, 0) for a in (codes, scales))
    return graph_call(nodes, constants, x, aligned(np.zeros((len(x), len(codes)), np.float32)), threads)


def _geometry(conv: Convolution) -> dict[str, Any]:
    return {"strides": [conv.stride] * 2, "pads": [conv.pad] * 4, "group": conv.groups}


def quantized_convolution(conv: Convolution, is_unsigned: bool, threads: int) -> Call:
    """Runs QLinearConv, channels last. With unsigned weights it does not clip, even without VNNI."""
    w, w_zero = (conv.w.view(np.uint8) ^ 0x80, np.uint8(128)) if is_unsigned else (conv.w, np.int8(0))
    weights = {"w": w, "w_scale": conv.w_scale, "w_zero": w_zero}
    inputs = ["x", "one", "zero", *weights, "one", "zero", "bias"]
    nodes = [node("QLinearConv", inputs, ["y"], domain="com.microsoft", channels_last=1, **_geometry(conv))]
    constants = {**weights, "one": np.float32(1), "zero": np.uint8(conv.zero), "bias": conv.bias}
    return _inferred_call(nodes, constants, {"x": conv.x.transpose(0, 2, 3, 1)}, threads)


def integer_convolution(conv: Convolution, threads: int) -> Call:
    """Runs ConvInteger, and quantizes its sums. It gets its channels first, and its result is only viewed."""
    nodes = [
        node("ConvInteger", ["x", "w", "zero"], ["sums"], **_geometry(conv)),
        node("Add", ["sums", "bias"], ["total"]),
        node("DequantizeLinear", ["total", "w_scale"], ["value"], axis=1),
        node("QuantizeLinear", ["value", "one", "zero"], ["y"]),
    ]
    weights = {"w": conv.w, "w_scale": conv.w_scale, "bias": conv.bias[:, None, None]}
    constants = {**weights, "one": np.float32(1), "zero": np.uint8(conv.zero)}
    call = _inferred_call(nodes, constants, {"x": aligned(conv.x)}, threads)
    return lambda: np.transpose(call(), (0, 2, 3, 1))


os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
with avx2.nothing_wider_in_cpuid() if avx2.is_held() else nullcontext():
    import onnxruntime  # type: ignore[import-untyped]

    # Its first product chooses all its kernels.
    _ones = np.ones((2, 2), np.float32)
    graph_call([node("MatMul", ["x", "w"], ["y"])], {"w": _ones}, _ones, _ones.copy(), threads=1)()
