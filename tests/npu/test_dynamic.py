import numpy as np
import pytest

from qcc import npu
from tests.npu import reference as ref
from tests.npu.data import BF16, CODES, F16, F32, assert_same, awkward, normal, positive
from tests.npu.reference import f32

KINDS = ["int8", "int4", "e4m3", "e5m2", "hif8"]


def check_dynamic(rng, mode, axis, kind, dtype, has_smooth):
    for x in (awkward(rng, (2, 5, 40), dtype), normal(rng, (2, 5, 40), dtype), np.zeros((3, 8), dtype)):
        smooth = positive(rng, x.shape[axis or -1], dtype) if has_smooth else None
        factor = 1 if smooth is None else smooth[:, None] if axis == -2 else smooth
        actual = npu.npu_dynamic_quant(x, smooth_scales=smooth, dst_type=CODES[kind], quant_mode=mode)
        assert_same(actual, ref.dynamic_quant(f32(x) * f32(factor), kind, axis))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "has_smooth"), [(BF16, True), (F16, False)])
class TestDynamic:
    @pytest.mark.usefixtures("compiled")
    def test_per_token(self, rng, kind, dtype, has_smooth):
        check_dynamic(rng, "pertoken", -1, kind, dtype, has_smooth)

    def test_per_channel(self, rng, kind, dtype, has_smooth):
        check_dynamic(rng, "perchannel", -2, kind, dtype, has_smooth)

    def test_per_tensor(self, rng, kind, dtype, has_smooth):
        check_dynamic(rng, "pertensor", None, kind, dtype, has_smooth)


def test_per_channel_smooths_the_rows_of_a_square():
    y, scale = npu.npu_dynamic_quant(
        F16([[1, 1], [1, 2]]), smooth_scales=F16([1, 127]), quant_mode="perchannel"
    )
    assert (y.tolist(), scale.tolist()) == ([[1, 0], [127, 127]], [1, 2])


@pytest.mark.parametrize(("kind", "limit"), [("int8", 0), ("hif8", 56.0)])
def test_smoothing_by_group(rng, kind, limit):
    x, smooth, ends = (
        awkward(rng, (2, 5, 40), F16),
        positive(rng, (4, 40), F16),
        np.array([0, 3, 3, 10], np.int32),
    )
    v = f32(x) * np.repeat(f32(smooth), [0, 3, 0, 7], 0).reshape(x.shape)
    actual = npu.npu_dynamic_quant(
        x, smooth_scales=smooth, group_index=ends, dst_type=CODES[kind], dst_type_max=limit
    )
    assert_same(actual, ref.dynamic_quant(v, kind, limit=limit))


MX_MODES = [(kind, algorithm, "rint") for kind in ("e4m3", "e5m2") for algorithm in (0, 1)]
MX_MODES += [(kind, 0, mode) for kind in ("e2m1", "e1m2") for mode in ("rint", "floor", "round")]


def check_mx(x, kind, algorithm, mode, axis, size):
    options = {"axis": axis, "round_mode": mode, "block_size": size, "scale_alg": algorithm}
    actual = npu.npu_dynamic_mx_quant(x, dst_type=CODES[kind], **options)
    assert_same(actual, ref.mx_quant(x, kind, axis, size, algorithm, mode))


@pytest.mark.parametrize(("kind", "algorithm", "mode"), MX_MODES)
@pytest.mark.parametrize(("dtype", "size"), [(BF16, 32), (F16, 64), (F32, 32)])
class TestMx:
    @pytest.mark.usefixtures("compiled")
    def test_last_axis(self, rng, kind, algorithm, mode, dtype, size):
        check_mx(awkward(rng, (2, 4, 70), dtype), kind, algorithm, mode, -1, size)

    def test_other_axes(self, rng, kind, algorithm, mode, dtype, size):
        x = awkward(rng, (2, 4, 70), dtype)
        check_mx(np.ascontiguousarray(x.transpose(2, 0, 1)), kind, algorithm, mode, 0, size)
        check_mx(np.ascontiguousarray(x.transpose(0, 2, 1)), kind, algorithm, mode, -2, size)


@pytest.mark.parametrize(
    ("dtype", "kind", "algorithm", "mode", "least", "limit"),
    [
        (BF16, "e2m1", 2, "rint", 0.0, 7.0),
        (F16, "e2m1", 2, "floor", 0.0, 0.0),
        (F32, "e2m1", 2, "round", 0.0, 10.3),
        (BF16, "e4m3", 1, "rint", 3.0, 0.0),
        (F16, "e5m2", 1, "rint", 1e-4, 0.0),
    ],
)
def test_mx_with_bounds(rng, dtype, kind, algorithm, mode, least, limit):
    rows = awkward(rng, (2, 4, 70), dtype)
    options = {"scale_alg": algorithm, "round_mode": mode, "max_low_bound": least, "dst_type_max": limit}
    for x, axis in ((rows, 2), (np.ascontiguousarray(rows.transpose(0, 2, 1)), 1)):
        actual = npu.npu_dynamic_mx_quant(x, axis=axis, dst_type=CODES[kind], **options)
        assert_same(actual, ref.mx_quant(x, kind, axis, 32, algorithm, mode, least, limit))


def test_mx_scale_doubles_just_past_the_limit():
    x = np.array([[peak, 0] for peak in (0, 6, 6.004, 7, 7.004, 14)], F16)
    for limit, wanted in ((0.0, [0, 127, 128, 128, 128, 129]), (7.0, [0, 127, 127, 127, 128, 128])):
        assert npu.npu_dynamic_mx_quant(x, scale_alg=2, dst_type_max=limit)[1][:, 0, 0].tolist() == wanted
    _, scale = npu.npu_dynamic_mx_quant(x, scale_alg=1, dst_type=292, max_low_bound=448.0)
    assert scale[:, 0, 0].tolist() == [0, 127, 127, 127, 127, 127]


@pytest.mark.parametrize(("dtype", "mode"), [(BF16, "rint"), (F16, "floor"), (BF16, "round")])
@pytest.mark.usefixtures("compiled")
def test_nvfp4(rng, dtype, mode):
    x = awkward(rng, (2, 4, 38), dtype)
    x[1, 3, :16] = np.nan
    for least in (0.0, 12.0):
        actual = npu.npu_dynamic_mx_quant(x, scale_alg=3, block_size=16, round_mode=mode, max_low_bound=least)
        assert_same(actual, ref.nvfp4_quant(x, mode, least))


def test_mx_defaults_to_fp4():
    x = np.array([6, 5, 3.5, 2.5, 1.75, 1.25, 0.75, -0.25], F16)
    assert_same(npu.npu_dynamic_mx_quant(x), (np.uint8([0x67, 0x46, 0x24, 0x82]), np.uint8([[127, 0]])))


BLOCK_MODES = [
    ("e4m3", "rint", 0.0, 0.0),
    ("e5m2", "rint", 300.0, 0.0),
    ("hif8", "round", 0.0, 15.0),
    ("hif8", "hybrid", 0.0, 0.0),
]


def block_options(kind, mode, min_scale, limit, rows, columns):
    options = {"min_scale": min_scale, "round_mode": mode, "dst_type": CODES[kind], "dst_type_max": limit}
    return options | {"row_block_size": rows, "col_block_size": columns}


@pytest.mark.parametrize(("kind", "mode", "min_scale", "limit"), [*BLOCK_MODES, ("int8", "rint", 0.5, 0.0)])
class TestBlocks:
    def check(self, x, kind, mode, min_scale, limit, rows, columns):
        actual = npu.npu_dynamic_block_quant(x, **block_options(kind, mode, min_scale, limit, rows, columns))
        assert_same(actual, ref.block_quant(x, kind, rows, columns, min_scale, limit, mode))

    @pytest.mark.parametrize(("dtype", "columns"), [(BF16, 128), (F16, 192), (F32, 64)])
    @pytest.mark.usefixtures("compiled")
    def test_rows(self, rng, kind, mode, min_scale, limit, dtype, columns):
        self.check(awkward(rng, (2, 5, 300), dtype), kind, mode, min_scale, limit, 1, columns)

    @pytest.mark.parametrize(("rows", "columns"), [(128, 64), (256, 256), (512, 64)])
    @pytest.mark.usefixtures("compiled")
    def test_tiles(self, rng, kind, mode, min_scale, limit, rows, columns):
        self.check(awkward(rng, (2, 260, 70), BF16), kind, mode, min_scale, limit, rows, columns)


@pytest.mark.parametrize(("kind", "mode", "min_scale", "limit"), BLOCK_MODES)
class TestGroupedBlocks:
    def check(self, x, ends, kind, mode, min_scale, limit, rows):
        options = block_options(kind, mode, min_scale, limit, rows, 64)
        actual = npu.npu_grouped_dynamic_block_quant(x, np.int32(ends), **options)
        expected = ref.grouped_block_quant(
            x, ends, kind, rows, 64, min_scale=min_scale, limit=limit, mode=mode
        )
        assert_same(actual, expected)

    @pytest.mark.parametrize("ends", [[0, 2, 2, 7, 7], [7]])
    @pytest.mark.usefixtures("compiled")
    def test_rows(self, rng, kind, mode, min_scale, limit, ends):
        x = awkward(rng, (2, 7, 70), BF16)
        for part in (x, x[0], x[..., :0]):
            self.check(part, ends, kind, mode, min_scale, limit, 1)
        self.check(x[:, :0], [0, 0], kind, mode, min_scale, limit, 1)

    @pytest.mark.parametrize("ends", [[100, 100, 300], [0, 128, 129, 256, 300, 300], [300]])
    @pytest.mark.usefixtures("compiled")
    def test_tiles(self, rng, kind, mode, min_scale, limit, ends):
        self.check(awkward(rng, (2, 300, 70), F16), ends, kind, mode, min_scale, limit, 128)


@pytest.mark.parametrize(
    ("rows", "ends", "used"),
    [(1, [2, 5], [1, 1, 0, 1, 1, 1, 0]), (128, [100, 100, 300], [1, 0, 1, 1, 0]), (1, [1], [1, 0])],
)
def test_which_scale_rows_are_used(rows, ends, used):
    x = np.full((ends[-1], 2), 57344, F16)
    _, scale = npu.npu_grouped_dynamic_block_quant(x, np.int32(ends), row_block_size=rows)
    assert scale[:, 0].tolist() == used
