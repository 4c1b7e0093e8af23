"""ggml's `mul_mat` on quantized weights, set up as llama.cpp does it, and its encoders."""

import ctypes
import functools
import weakref
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from benchmarks import machine
from benchmarks.data import Array
from benchmarks.peers import avx2, ggml_build
from benchmarks.rows import NotApplicable
from benchmarks.timing import Call

_BYTES_FOR_EACH_TENSOR = 1024  # its description, and its place in a graph
_POOL_PARAMETER_BYTES = 4096
_PRECISION_F32 = 10


class _ContextParameters(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result comes first
    "init": (_P, _ContextParameters),
    "free": (None, _P),
    "version": (c_char_p,),
    "log_set": (None, _P, _P),
    "new_tensor_2d": (_P, _P, c_int, c_int64, c_int64),
    "get_data": (POINTER(c_float), _P),
    "new_tensor_3d": (_P, _P, c_int, c_int64, c_int64, c_int64),
    "soft_max_ext": (_P, _P, _P, _P, c_float, c_float),
    "flash_attn_ext": (_P, _P, _P, _P, _P, _P, c_float, c_float, c_float),
    "prec_set_acc": (None, _P, c_int),
    "quantize_chunk": (c_size_t, c_int, _P, _P, c_int64, c_int64, c_int64, _P),
    "mul_mat": (_P, _P, _P, _P),
    "new_graph_custom": (_P, _P, c_size_t, c_bool),
    "build_forward_expand": (None, _P, _P),
    "threadpool_params_init": (None, _P, c_int),
    "threadpool_new": (_P, _P),
    "threadpool_free": (None, _P),
    "backend_cpu_init": (_P,),
    "backend_cpu_reg": (_P,),
    "backend_cpu_buffer_type": (_P,),
    "backend_cpu_set_n_threads": (None, _P, c_int),
    "backend_cpu_set_threadpool": (None, _P, _P),
    "backend_free": (None, _P),
    "backend_reg_dev_get": (_P, _P, c_size_t),
    "backend_reg_get_proc_address": (_P, _P, c_char_p),
    "backend_dev_supports_op": (c_bool, _P, _P),
    "backend_alloc_ctx_tensors_from_buft": (_P, _P, _P),
    "backend_buffer_free": (None, _P),
    "backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, _P, _P),
}
_IGNORE_LOG = ctypes.CFUNCTYPE(None, c_int, _P, _P)(lambda *_: None)


@functools.cache
def _load() -> Any:
    """Gives the functions, or the error that stopped the build, so that no later row tries again."""
    try:
        library = ctypes.CDLL(ggml_build.library_folder(avx2.is_held()) / "libggml-cpu.so")
    except OSError as error:
        return error
    ggml = SimpleNamespace()
    for name, (result, *parameters) in _SIGNATURES.items():
        setattr(ggml, name, ctypes.CFUNCTYPE(result, *parameters)((f"ggml_{name}", library)))
    ggml.log_set(_IGNORE_LOG, None)
    machine.loaded_versions["ggml"] = f"{ggml.version().decode()} (llama-cpp-python {ggml_build.RELEASE})"
    return ggml


class _Owner:
    """Frees what it got from ggml, when it dies."""

    def __init__(self) -> None:
        self.ggml = _load()
        if isinstance(self.ggml, OSError):
            raise self.ggml
        self._owned = ExitStack()
        weakref.finalize(self, self._owned.close)

    def own(self, handle: int | None, free: Any) -> int:
        if not handle:
            raise MemoryError("ggml is out of memory")
        self._owned.callback(free, handle)
        return handle

    def context(self, tensors: int) -> int:
        size = (tensors + 1) * _BYTES_FOR_EACH_TENSOR
        return self.own(self.ggml.init(_ContextParameters(size, None, True)), self.ggml.free)

    def allocate(self, context: int, kind: int) -> None:
        self.own(self.ggml.backend_alloc_ctx_tensors_from_buft(context, kind), self.ggml.backend_buffer_free)


class Weights(_Owner):
    """Copies of a matrix, with no values yet, in a kind of buffer. `layout` is its type, K and N."""

    def __init__(self, layout: tuple[str, int, int], kind: int | None, copies: int) -> None:
        super().__init__()
        name, k, self.n = layout
        context = self.context(copies)
        self.tensors = [self.ggml.new_tensor_2d(context, Type[name], k, self.n) for _ in range(copies)]
        self.allocate(context, kind or self.ggml.backend_cpu_buffer_type())

    def fill(self, blocks: Array) -> "Weights":
        """Sets the values, which is when ggml repacks."""
        for tensor in self.tensors:
            self.ggml.backend_tensor_set(tensor, blocks.ctypes.data, 0, blocks.nbytes)
        return self


def repacking_kind(layout: tuple[str, int, int]) -> int:
    """Finds the first of the CPU's special kinds of buffer that has a kernel for such a matrix."""
    owner = _Owner()
    ggml, context = owner.ggml, owner.context(8)
    device = ggml.backend_reg_dev_get(ggml.backend_cpu_reg(), 0)
    address = ggml.backend_reg_get_proc_address(ggml.backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts")
    x = ggml.new_tensor_2d(context, Type.F32, layout[1], 1)
    for kind in ctypes.CFUNCTYPE(POINTER(_P), _P)(address)(device):
        if not kind:
            break
        weights = Weights(layout, kind, 1)
        if ggml.backend_dev_supports_op(device, ggml.mul_mat(context, weights.tensors[0], x)):
            return int(kind)
    raise NotApplicable


class _Graph(_Owner):
    """Has room for `nodes` operations, and a pool of threads to run them on."""

    def __init__(self, nodes: int, threads: int) -> None:
        super().__init__()
        ggml, pool_parameters = self.ggml, ctypes.create_string_buffer(_POOL_PARAMETER_BYTES)
        ggml.threadpool_params_init(pool_parameters, threads)
        pool = self.own(ggml.threadpool_new(pool_parameters), ggml.threadpool_free)
        self._backend = self.own(ggml.backend_cpu_init(), ggml.backend_free)
        ggml.backend_cpu_set_n_threads(self._backend, threads)
        ggml.backend_cpu_set_threadpool(self._backend, pool)
        self.tensors = self.context(nodes)
        self._graph = ggml.new_graph_custom(self.tensors, nodes, False)

    def finish(
        self, results: list[int], inputs: dict[int, Array], shape: tuple[int, ...], *kept: object
    ) -> Call:
        """Makes a call that computes `results`, and gives the last as an array of `shape`."""
        for result in results:
            self.ggml.build_forward_expand(self._graph, result)
        self.allocate(self.tensors, self.ggml.backend_cpu_buffer_type())
        for tensor, array in inputs.items():
            self.ggml.backend_tensor_set(tensor, array.ctypes.data, 0, array.nbytes)
        y = np.ctypeslib.as_array(self.ggml.get_data(results[-1]), shape)

        def call(kept_alive: object = kept) -> Array:
            if status := self.ggml.backend_graph_compute(self._backend, self._graph):
                raise RuntimeError(f"ggml's graph ended with status {status}")
            return y

        return call


def products(weights: Weights, x: Array, threads: int) -> Call:
    """Builds one graph, which multiplies `x` by each copy."""
    graph = _Graph(len(weights.tensors) + 1, threads)
    activations = graph.ggml.new_tensor_2d(graph.tensors, Type.F32, x.shape[1], len(x))
    results = [graph.ggml.mul_mat(graph.tensors, tensor, activations) for tensor in weights.tensors]
    return graph.finish(results, {activations: x}, (len(x), weights.n), weights)


def attention(q: Array, k: Array, v: Array, cache_type: str, is_flash: bool, threads: int) -> Call:
    """Builds causal attention of q[A, T, D] over k and v[H, L, D], which are stored as `cache_type`."""
    graph, inputs = _Graph(16, threads), dict[int, Array]()
    ggml, (heads, tokens, depth), length = graph.ggml, q.shape, k.shape[1]

    def tensor(array: Array, name: str) -> int:
        made: int = ggml.new_tensor_3d(graph.tensors, Type[name], *reversed(array.shape))
        inputs[made] = gguf.quantize(np.ascontiguousarray(array), Type[name])
        return made

    hidden = np.triu(np.full((1, tokens, length), -np.inf, np.float32), length - tokens + 1)
    queries, keys = tensor(q, "F32"), tensor(k, cache_type)
    mask = tensor(hidden, "F16" if is_flash else "F32")
    if is_flash:
        y = ggml.flash_attn_ext(graph.tensors, queries, keys, tensor(v, cache_type), mask, depth**-0.5, 0, 0)
        ggml.prec_set_acc(y, _PRECISION_F32)
        call = graph.finish([y], inputs, (tokens, heads, depth))
        return lambda: call().swapaxes(0, 1)
    scores = ggml.mul_mat(graph.tensors, keys, queries)
    shares = ggml.soft_max_ext(graph.tensors, scores, mask, depth**-0.5, 0)
    y = ggml.mul_mat(graph.tensors, tensor(v.swapaxes(1, 2), "F16"), shares)
    return graph.finish([y], inputs, q.shape)


def quantize(name: str, w: Array, importance: Array | None) -> Array:
    """Encodes a contiguous f32 matrix as [N, blocks, bytes]."""
    kind = Type[name]
    size, nbytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.empty((len(w), w.shape[1] // size, nbytes), np.uint8)
    weights = None if importance is None else importance.ctypes.data
    _Owner().ggml.quantize_chunk(kind, w.ctypes.data, blocks.ctypes.data, 0, *w.shape, weights)
    return blocks
