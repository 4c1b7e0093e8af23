import tracemalloc

import numpy as np
import pytest

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, CODES, E4M3, F16, F32, assert_same, awkward, integers, normal, positive
from tests.npu.reference import f32

# The cache's shape, and the axis.
LAYOUTS = [
    ((3, 2, 9, 20), -2),
    ((3, 9, 2, 20), 1),
    ((3, 9, 20), 1),
    ((3, 2, 9, 3, 20), 2),
    ((3, 2, 3, 9, 20), 3),
]


def update_shape(shape, axis, entries):
    part = [entries, *shape[1:]]
    part[axis] = 4
    return part


@pytest.mark.parametrize(
    ("shape", "axis"), [*LAYOUTS, ((3, 9), 1), ((3, 2, 5, 9), -1), ((3, *[2] * 6, 9), 7)]
)
@pytest.mark.parametrize("dtype", [F16, np.int8, F32, E4M3])
class TestUpdate:
    def check(self, rng, shape, axis, dtype, indices):
        data = normal(rng, shape, dtype, 20)
        updates = normal(rng, update_shape(shape, axis, len(np.atleast_1d(indices))), dtype, 20)
        before, expected = data.copy(), ref.scatter(data, indices, updates, axis)
        assert_same(npu.scatter_update(data, indices, updates, axis), expected)
        assert_same(data, before)
        assert npu.scatter_update_(data, indices, updates, axis) is data
        assert_same(data, expected)

    @pytest.mark.usefixtures("compiled")
    def test_positions(self, rng, shape, axis, dtype):
        for indices in ([5, 0, 2], [1, 5], 3):
            self.check(rng, shape, axis, dtype, np.array(indices, np.int32))

    def test_the_last_of_overlapping_entries_wins(self, rng, shape, axis, dtype):
        self.check(rng, shape, axis, dtype, np.int64([[2, 1], [0, 5], [2, 3]]))


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize(
    ("kind", "mode", "types"),
    [
        ("int8", "rint", (BF16, BF16, BF16)),
        ("e4m3", "rint", (F16, F32, None)),
        ("e5m2", "rint", (F16, F32, np.int32)),
        ("hif8", "round", (BF16, BF16, None)),
        ("hif8", "hybrid", (F16, F32, np.int32)),
    ],
)
class TestQuantized:
    def check(self, rng, shape, axis, kind, mode, types, indices):
        cache = ref.cast(normal(rng, shape, size=20), kind)
        updates, scale = (
            awkward(rng, update_shape(shape, axis, 3), types[0]),
            positive(rng, (1, 1, 20), types[1]),
        )
        scale[..., :8] = 1
        zero = types[2] and integers(rng, 20, types[2], 9)
        v = f32(updates) / f32(scale).ravel()
        expected = ref.scatter(cache, indices, ref.cast(v + f32(zero) if types[2] else v, kind, mode), axis)
        arguments = cache, indices, updates, scale, zero, axis, -1, "update", CODES[kind], mode
        before = cache.copy()
        assert_same(npu.npu_quant_scatter(*arguments), expected)
        assert_same(cache, before)
        assert npu.npu_quant_scatter_(*arguments) is cache
        assert_same(cache, expected)

    @pytest.mark.usefixtures("compiled")
    def test_positions(self, rng, shape, axis, kind, mode, types):
        self.check(rng, shape, axis, kind, mode, types, np.int32([5, 0, 2]))

    def test_pairs(self, rng, shape, axis, kind, mode, types):
        self.check(rng, shape, axis, kind, mode, types, np.int64([[2, 1], [0, 5], [2, 3]]))


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([0, 1, -1], r"position in indices\[2\] must be in 0..5, .* got -1"),
        ([0, 6, 1], r"position in indices\[1\] must be in 0..5, .* got 6"),
        ([0, 0, 2**63 - 1], r"position in indices\[2\]"),
        ([[0, 0], [3, 0], [1, 0]], r"batch in indices\[1\] must be in 0..2, but got 3"),
        ([[0, 0], [-1, 0], [1, 0]], r"batch in indices\[1\]"),
    ],
)
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.usefixtures("compiled")
def test_a_bad_position_writes_nothing(indices, message, shape, axis):
    cache, updates = np.zeros(shape, np.int8), np.ones(update_shape(shape, axis, 3), BF16)
    with pytest.raises(RuntimeError, match=message):
        npu.npu_quant_scatter_(cache, np.int64(indices), updates, np.ones(20, BF16), axis=axis)
    assert not cache.any()


@pytest.mark.usefixtures("compiled")
def test_a_strided_cache_is_written_where_it_lies():
    storage = np.zeros((2, 3, 2, 1 << 14, 64), F16)
    cache = storage.transpose(0, 2, 1, 3, 4)[..., :32]
    arguments = cache, np.int32([7, 9]), np.ones((2, 2, 3, 1, 32), F16), 3
    npu.scatter_update_(*arguments)
    tracemalloc.start()
    npu.scatter_update_(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cache.nbytes / 100
    assert np.count_nonzero(storage) == 2 * 2 * 3 * 32
    assert storage[0, :, :, 7, :32].all() and storage[1, :, :, 9, :32].all()
