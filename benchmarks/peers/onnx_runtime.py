"""onnxruntime, with its weights as constants and its input and output bound once."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.data import Array
from benchmarks.timing import Call

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime  # type: ignore[import-untyped]
from onnx import helper, numpy_helper

node = helper.make_node


def graph_call(
    nodes: Sequence[Any], constants: Mapping[str, Any], x: Array, y: Array, threads: int, exact: bool = False
) -> Call:
    """Runs nodes that read "x" and write "y". `exact` avoids the int8 kernels that clip without VNNI."""

    def declare(name: str, array: Array) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "peer", [declare("x", x)], [declare("y", y)], tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def call(x: Array = x) -> Array:  # the binding does not keep its arrays alive
        session.run_with_iobinding(binding)
        return y

    return call
