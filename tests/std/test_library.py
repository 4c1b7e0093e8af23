"""The library as a user's program sees it. Most ops' values are tested through `qcc.npu`, in tests/npu."""

import re
from pathlib import Path

import en_dtypes
import numpy as np
import pytest

import qcc
import qcc.std
from tests.npu import reference as ref
from tests.npu.data import BF16, F16, assert_same, awkward, normal
from tests.npu.reference import f32

FILES = sorted(Path(qcc.std.__file__).parent.rglob("*.q"))
MANUAL = Path(__file__).parents[2] / "docs" / "library.md"
STD = qcc.compile("use std")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_public_name_has_a_comment(path):
    lines = path.read_text().splitlines()
    public = [i for i, line in enumerate(lines) if re.match("(op|fn|format|const) [^_]", line)]
    assert public or path.name == "all.q"
    assert [lines[i] for i in public if not lines[i - 1].startswith("#")] == []


def test_a_program_fuses_library_ops_with_its_own():
    ops = qcc.compile("""
        use std
        op layer(x: f32[*M, K], gamma: f32[K], w: i8[K, N], w_scale: f32[N]) -> (y: f32[*M, N]) {
            v = rms_norm(x, gamma)
            q, s = dynamic_quantize(v)
            product = scaled_matmul(q, w, w_scale, s)
            y[m, n] = relu(product[m, n])
        }
    """)
    rng = np.random.default_rng(0)
    x, gamma, w_scale = (rng.standard_normal(shape, np.float32) for shape in ((3, 40), 40, 9))
    w = rng.integers(-128, 128, (40, 9), np.int8)
    q, s = ops.dynamic_quantize.interpret(ops.rms_norm.interpret(x, gamma))
    expected = np.maximum((q.astype(np.int32) @ w).astype(np.float32) * w_scale * s[:, None], 0)
    assert ops.layer(x, gamma, w, w_scale).tobytes() == expected.tobytes()


def test_ascends_own_layouts_are_not_part_of_it():
    assert "scaled_matmul" in STD
    assert "pack_scales" not in STD


def test_norms():
    rng = np.random.default_rng(0)
    x, residual, (gamma, beta) = awkward(rng, (7, 45), F16), normal(rng, (7, 45), F16), normal(rng, (2, 45))
    with np.errstate(all="ignore"):
        total = f32(x) + f32(residual)
        assert_same(STD.rms_norm(x, gamma, Y="bf16"), ref.rms_norm(x, gamma, None, 1e-5).astype(BF16))
        expected = ref.rms_norm(total, gamma, beta, 0.5), total.astype(F16)
    assert_same(STD.add_rms_norm(x, residual, gamma, beta, 0.5), expected)


def test_mx_operands_with_a_short_block():
    x, x_scale = STD.mx_quantize(np.ones((1, 33), np.float32))
    w, w_scale = STD.mx_quantize(np.float32([[1] * 33, [0] * 33, [-3] * 33]))
    assert x_scale.shape == (1, 2)
    assert STD.mx_matmul(x, w.T, x_scale, w_scale.T).tolist() == [[33, 0, -99]]


def test_a_block_of_zeros_comes_back_as_zeros():
    x = np.float32([[0, 0], [1, -1]])
    for y, scale in (STD.dynamic_quantize(x), STD.block_quantize(x)):
        assert np.allclose(f32(y) * scale.reshape(2, 1), x, rtol=1e-6, atol=0)


def test_tiles_of_one_row_in_groups():
    x, ends = normal(np.random.default_rng(0), (5, 70)), [2, 2, 5]
    actual = STD.grouped_tile_quantize.interpret(x, np.int32(ends), R=1, C=64)
    assert_same(actual, ref.grouped_block_quant(x, ends, "e4m3", 1, 64))


def test_mx_scales_at_their_ends():
    x = np.float32([[2.0**-130], [0], [448], [449], [3e38], [np.inf]])
    quantize = STD.mx_quantize
    assert quantize(x)[1].view(np.uint8).ravel().tolist() == [0, 0, 127, 127, 246, 255]
    _, scale = quantize.interpret(x, SCALE="mx_scale_ceil")
    assert scale.view(np.uint8).ravel().tolist() == [0, 0, 127, 128, 247, 255]


def test_hybrid_rounding():
    cases = {
        1.0625: 1.125,
        16: 20,
        -16: -20,
        16 + 2.0**-19: 16,
        19 + 2.0**-19: 20,
        2.0**-23: 2.0**-22,
        -(2.0**-23) * (1 + 16383 * 2.0**-23): 0,
        2.0**-24: 0,
        0: 0,
        32768: 32768,
        -np.inf: -32768,
        np.nan: 0,
    }
    codes = STD.quantize(
        np.float32(list(cases)), np.ones(len(cases), np.float32), Q="hif8", ROUND="round_hybrid"
    )
    assert codes.view(en_dtypes.hifloat8).astype(np.float32).tolist() == list(cases.values())


def test_the_manual_names_each_format_and_only_ops_that_exist():
    text = MANUAL.read_text("utf-8")
    prefixes = {name.removesuffix("_linear_int8") for name in STD if name.endswith("_linear_int8")}
    families = {"scaled", "affine", "k_scaled", "k_affine"}
    assert [prefix for prefix in prefixes - families if f"`{prefix}`" not in text] == []
    tables = text.partition("## The rest of")[2].partition("## A format of")[0]
    source = "".join(path.read_text() for path in FILES)
    cells = re.findall(r"^\| `[\w/]+\.q` \|(.*)|^\| (`.*?) \|", tables, re.M)
    names = re.findall(r"`([a-z_\d]+)`", str(cells))
    assert names and [name for name in names if not re.search(rf"^(op|fn) {name}\b", source, re.M)] == []


def test_the_manuals_own_format():
    (source,) = re.findall(r"```q\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
    w = np.uint8([[[*np.float16([0.5]).view(np.uint8), *[0b11_10_01_00] * 8]]])
    x = np.float32([[127, 1, 5, 3] * 8])
    assert qcc.compile(source).two_bit_linear_int8.interpret(x, w) == 8 * 0.5 * (-2 * 127 - 1 + 3)


def test_a_block_size_from_the_callers_dimensions():
    ops = qcc.compile("""
        use std
        op halves(x: f32[M, K]) -> (s: f32[M, cdiv(K, K // 2)]) {
            q, s = quantize_groups<G = K // 2>(x)
        }
    """)
    assert ops.halves(np.float32([[127, 1, 2, 0, -254, 3]])).tolist() == [[1, 2]]
