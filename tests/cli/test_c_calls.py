"""The functions of ops.h, called as the header declares them, against the interpreter."""

import itertools
import re

import cffi
import ml_dtypes
import numpy as np
import pytest

import qcc

random = np.random.default_rng(0)


class Library:
    """`call` passes arrays as pointers, and `None` as NULL."""

    def __init__(self, folder):
        header = re.sub(
            r"#ifdef __cplusplus.*?#endif", "", (folder / "ops.h").read_text("utf-8"), flags=re.DOTALL
        )
        self.ffi = cffi.FFI()
        self.ffi.cdef(re.sub(r"^#.*", "", header.replace("\\\n", "\n"), flags=re.MULTILINE))
        self.c = self.ffi.dlopen(str(folder / "libops.so"))
        self.ops = qcc.load(folder)

    def call(self, name, *arguments, options=None):
        """Nothing for success, or the name of the status and its message."""
        status = getattr(self.c, f"ops_{name}")(*map(self._pass, (*arguments, options)))
        if status == self.c.OPS_OK:
            return ""
        kind, message = self.ffi.cast("ops_status", status), self.c.ops_last_error()
        return f"{self.ffi.string(kind)} {self.ffi.string(message).decode()}"

    def prepare(self, w, w_scale):
        handle = self.ffi.new("ops_dense_bound **")
        assert self.call("dense_prepare", *w.shape, w, w_scale, handle) == ""
        return self.ffi.gc(handle[0], self.c.ops_dense_release)

    def _pass(self, value):
        if isinstance(value, np.ndarray):
            return self.ffi.cast("void *", value.ctypes.data)
        return self.ffi.NULL if value is None else value


@pytest.fixture(scope="module")
def library(compiled):
    return Library(compiled)


def layer_arguments(m, n, k):
    w_scale, bias, gain = random.standard_normal((3, n), np.float32)
    x, w = random.uniform(-99, 99, (m, k)).astype(np.float32), random.integers(-128, 128, (n, k), np.int8)
    return x, w, w_scale, bias, gain.astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize("sizes", [(1, 33, 70), (19, 5, 3), (0, 4, 4), (3, 0, 2), (2, 3, 0)])
def test_a_bound_op_with_any_optional_tensors_left_out(library, sizes):
    x, w, *optional = layer_arguments(*sizes)
    for w_scale, bias, gain in itertools.product(*((tensor, None) for tensor in optional)):
        expected, private = library.ops.dense.interpret(x, w, w_scale, bias, gain), w.copy()
        layer, y = library.prepare(private, w_scale), np.full_like(expected, 7)
        private[...] = 0
        assert library.call("dense", layer, len(x), x if x.size else None, bias, gain, y) == ""
        assert y.tobytes() == expected.tobytes()


def test_packed_types_and_computed_sizes(library):
    x, fill = random.integers(-20, 20, (3, 37), np.int32), random.integers(256, size=19, dtype=np.uint8)
    for given in (fill, None):
        expected = library.ops.nibbles.interpret(x, 5, given)
        results = [np.full_like(array, 99) for array in expected]
        assert library.call("nibbles", 3, 37, x, 5, given, *results) == ""
        assert [array.tolist() for array in results] == [array.tolist() for array in expected]


def test_narrow_scalars_cross_as_bits_and_scalar_results_by_pointer(library):
    y, total, one_and_a_half = np.zeros(2, np.float32), np.zeros((), np.float32), 0x3E00
    assert (
        library.call("gather", 3, 2, np.float32([1, 2, 4]), np.int32([2, 0]), one_and_a_half, y, total) == ""
    )
    assert (y.tolist(), total) == ([6, 1.5], 7)


def test_an_input_may_overlap_an_output(library):
    for shift in (0, 1, 99):
        memory, count = np.arange(200, dtype=np.int32), np.int64([5])
        assert library.call("flip", 100, 1, memory, count, memory[shift:]) == ""
        assert (memory[shift : shift + 100].tolist(), count) == (list(range(99, -1, -1)), 6)


def test_a_bad_call_says_why_and_writes_nothing(library):
    x, y, count = np.int32([1, 2, 3, 4]), np.full(4, 9, np.int32), np.int64([9])
    bad, too_many = "OPS_BAD_ARGUMENT ops_", library.ffi.new("ops_options *", {"threads": -1})
    assert library.call("flip", 4, 1, None, count, y) == f"{bad}flip: x is NULL"
    assert library.call("flip", -1, 1, x, count, y) == f"{bad}flip: x would have a negative size"
    assert library.call("flip", 1 << 62, 1, x, count, y) == f"{bad}flip: x is larger than any memory"
    assert library.call("flip", 4, 1, x, y[2:], y) == f"{bad}flip: count overlaps another output"
    assert (
        library.call("flip", 4, 1, x, count, y, options=too_many)
        == f"{bad}flip: threads must be from 0 to 4096"
    )
    assert library.call("dense", None, 1, x, None, None, y) == f"{bad}dense: bound is NULL"
    assert (
        library.call("nibbles", 1, 4, x, 0, None, y, count)
        == f"{bad}nibbles: firsts would have a negative size"
    )
    assert library.call("gather", 4, 4, x, x, 0, y, count).startswith("OPS_OUT_OF_BOUNDS ops_gather: ")
    assert (y.tolist(), count) == ([9] * 4, 9)

    handle = library.ffi.new("ops_dense_bound **", library.ffi.cast("void *", 1))
    assert library.call("dense_prepare", 2, 2, None, None, handle) == f"{bad}dense: w is NULL"
    assert handle[0] == library.ffi.NULL
    library.c.ops_dense_release(handle[0])


def test_the_callers_own_pool_runs_the_tasks(library):
    seen = []

    @library.ffi.callback("void(void *, ops_task, void *, int64_t, int64_t)")
    def backwards(user, run, closure, count, workers):
        seen.append((library.ffi.from_handle(user), workers))
        for task in reversed(range(count)):
            run(closure, task, task % workers)

    x, w, w_scale, bias, gain = layer_arguments(64, 512, 512)
    layer, user = library.prepare(w, w_scale), library.ffi.new_handle("mine")
    expected = library.ops.dense.interpret(x, w, w_scale, bias, gain)
    for threads in (1, 3):
        y, options = np.zeros_like(expected), library.ffi.new("ops_options *", (threads, backwards, user))
        assert library.call("dense", layer, len(x), x, bias, gain, y, options=options) == ""
        assert y.tobytes() == expected.tobytes()
        assert max(seen, default=("mine", 1)) == ("mine", threads)
