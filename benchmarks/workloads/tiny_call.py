"""A call from Python whose work is next to nothing."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import Random
from benchmarks.layers import operators
from benchmarks.rows import Setting
from benchmarks.timing import Call

LENGTH = 16


def contest() -> Contest:
    x, scale = Random().normal(1, LENGTH), Random().uniform(0.01, 0.02, LENGTH)

    def onnxruntime(setting: Setting, is_bound: bool) -> Call:
        from benchmarks.peers.onnx_runtime import graph_call, node, session

        nodes = [node("QuantizeLinear", ["x", "scale", "zero"], ["y"], axis=-1)]
        constants: dict[str, Any] = {"scale": scale, "zero": np.zeros(LENGTH, np.int8)}
        graph = nodes, constants, x, np.zeros(x.shape, np.int8), setting.threads
        return graph_call(*graph) if is_bound else partial(session(*graph).run, ["y"], {"x": x})

    peers: dict[str, Contestant] = {
        "onnxruntime": partial(onnxruntime, is_bound=False),
        "onnxruntime, arrays bound": partial(onnxruntime, is_bound=True),
    }
    return Contest(lambda setting: partial(operators(setting.threads).quantize, x, scale), [Target(2, peers)])


DESCRIPTION = f"`quantize` of {LENGTH} values, called from Python."
ROWS = [timed_row("tiny_call", DESCRIPTION, contest, only_threads=1)]
