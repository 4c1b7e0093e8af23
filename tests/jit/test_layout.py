"""Strides, alignment and overlap."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import qcc
from qcc.jit import layout

WIDE = np.float32([[1, 2, 9], [3, 4, 9]])


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    return moved


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


VIEWS = {
    "columns": (WIDE[:, :2], 1, False),
    "transposed": (np.ascontiguousarray(WIDE.T)[:2].T, 0, False),
    "rows reversed": (WIDE[::-1, :2], 1, False),
    "one column": (WIDE.T.copy().T[:, :1], 1, False),
    "one row repeated": (np.broadcast_to(WIDE[0], (4, 3)), 1, False),
    "one value": (np.broadcast_to(np.float32(7), (4, 3)), None, False),
    "read-only": (read_only(WIDE), 1, False),
    "reversed": (WIDE[:, 1::-1], 1, True),
    "every other": (WIDE[:, ::2], 1, True),
    "unaligned": (unaligned(WIDE), 1, True),
    "byte-swapped": (WIDE.astype(">f4"), 1, True),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_read_rightly(call, name):
    view = VIEWS[name][0]
    for x in (WIDE, view, view):
        assert call("row_max", x).tolist() == x.max(axis=1).tolist()


@pytest.mark.parametrize("name", VIEWS)
def test_only_what_has_no_unit_axis_is_copied(ops, name):
    view, *expected = VIEWS[name]
    assert list(ops.row_max._check((view,), {}).place()["x"][1:]) == expected


def test_a_copy_keeps_broadcasts(ops):
    placed = ops.row_max._check((np.broadcast_to(WIDE[0, ::2], (1 << 40, 2)),), {}).place()["x"]
    assert (placed.is_copy, placed.array.strides) == (True, (0, 4))


def test_an_inout_with_no_unit_axis_stays_in_place(ops, call):
    for _ in range(2):
        memory = np.zeros((3, 6), np.float32)
        arguments = memory[::-1, ::2], np.int32([0, 2]), WIDE
        assert ops.put._check(arguments, {}).place()["cache"][1:] == (None, False)
        call("put", *arguments)
        assert memory.tolist() == [[3, 0, 4, 0, 9, 0], [0] * 6, [1, 0, 2, 0, 9, 0]]


def test_leading_axes_that_do_not_collapse(call):
    x = np.arange(48, dtype=np.float32).reshape(2, 6, 4)
    for view in (x, x[:, ::2], x[:, :4], x.transpose(1, 0, 2)) * 2:
        out = np.zeros_like(x)[:, : view.shape[1]] if view.shape[0] == 2 else np.zeros_like(view)
        assert call("affine", view, 2).tolist() == (2 * view).tolist()
        assert call("affine", view, 2, out=out).tolist() == (2 * view).tolist()


@pytest.mark.parametrize("make", [unaligned, lambda a: a.astype(">f4"), lambda a: a.repeat(2)[::2], np.flip])
def test_any_writable_output_works(call, make):
    out = make(np.zeros(3, np.float32))
    assert call("mirror", WIDE[0], out=out) is out
    assert out.tolist() == [9, 2, 1]


@pytest.mark.parametrize("shift", [100, 0, 1, 99])
def test_an_output_may_overlap_an_input(call, shift):
    for _ in range(2):
        memory = np.arange(200, dtype=np.float32)
        assert call("mirror", memory[:100], out=memory[shift : shift + 100]).tolist() == list(
            range(99, -1, -1)
        )


def test_an_inout_may_overlap_an_input(call):
    call("put", WIDE.copy(), np.int32([1, 0]), WIDE)
    cache = WIDE.copy()
    call("put", cache, np.int32([1, 0]), cache)
    assert cache.tolist() == WIDE[::-1].tolist()


def test_outputs_that_are_refused(call):
    x, memory = np.ones((2, 4), np.float32), np.zeros((2, 3), np.float32)
    low, total = np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
    call("halves", x, out=(low, total))
    for outs, message in [
        ((read_only(low), total), "low is read-only"),
        ((as_strided(low, (2, 2), (4, 4)), total), "low overlaps itself"),
        ((as_strided(low, (2, 2), (0, 4)), total), "low overlaps itself"),
        ((low, low[1]), "low and total overlap"),
    ]:
        with pytest.raises(qcc.ArgumentError, match=message):
            call("halves", x, out=outs)
    call("halves", x, out=(memory[:, :2], memory[:, 2]))
    assert memory.tolist() == [[1, 1, 4]] * 2


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-7, 7)), max_size=3))
def test_self_overlap_is_exact(axes):
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    offsets = [np.dot(index, strides) for index in itertools.product(*map(range, shape))]
    view = as_strided(np.zeros(200, np.uint8)[100:], shape, strides)
    assert layout.overlaps_itself(view) == (len(set(offsets)) < len(offsets))


def test_large_results_start_on_a_cache_line(ops):
    results = [ops.mirror(np.zeros(40_000 + extra, np.float32)) for extra in range(4)]
    assert {result.ctypes.data % 64 for result in results} == {0}
