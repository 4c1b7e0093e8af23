"""Each decoder gives the weights that the format's own reader does."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import qcc
from tests.npu.data import assert_same, normal
from tests.std.weights import E4M3, GGUF, LAYOUTS, STD, VARIANTS, gguf_decode, gguf_type, gptq, nbits


@pytest.mark.parametrize("name", GGUF)
def test_gguf_on_random_bytes(name):
    w = np.random.default_rng(0).integers(0, 256, (300, 3, gguf_type(name)[2]), np.uint8)
    w[0], w[1] = 0, 255
    expected = gguf_decode(name, w)
    if name == "mxfp4":
        expected[np.repeat(w[..., 0] == 255, 32, axis=1)] = np.nan  # gguf reads this scale as 2^128
    assert_same(STD[f"{name}_decode"].interpret(w), expected)
    assert_same(STD[f"{name}_decode"](w), expected)


@pytest.mark.parametrize("layout", [*LAYOUTS[len(GGUF) :], *VARIANTS], ids=str)
def test_checkpoints(layout):
    arguments, dense = layout.make(np.random.default_rng(0), 136, layout.k)
    decode = STD[f"{layout.name}_decode"]
    # In activation order, g_idx gives the groups.
    statics = {
        name: value for name, value in layout.statics.items() if name != "G" or "g_idx" not in arguments
    }
    for run in (decode.interpret, decode) if layout in LAYOUTS else (decode.interpret,):
        assert_same(run(**arguments, **statics)[:, : layout.k], dense)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("group", "bits"), [(16, 4), (32, 4), (128, 4), (32, 2), (32, 8)])
def test_nbits_against_onnxruntime(group, bits, symmetric):
    n, k = 9, 2 * group + 8
    arguments, _ = nbits(np.random.default_rng(0), n, k, group, bits, symmetric)
    node = helper.make_node(
        "MatMulNBits", ["x", *arguments], ["y"], domain="com.microsoft", K=k, N=n, bits=bits, block_size=group
    )
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    constants = [numpy_helper.from_array(array, name) for name, array in arguments.items()]
    model = helper.make_model(
        helper.make_graph([node], "layer", [x], [y], constants),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    (transposed,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"x": np.eye(k, dtype="f")}
    )
    decoded = STD.nbits_decode.interpret(**arguments, G=group, BITS=bits)
    np.testing.assert_array_equal(decoded[:, :k], transposed.T)


def test_a_gptq_zero_point_of_zero_borrows_from_the_next():
    qzeros = np.uint32([[0xF776_FF3F]]).view(np.int32)  # 0x08881050 - 0x11111111
    y = STD.gptq_decode(np.zeros((1, 8), np.int32), qzeros, np.ones((1, 8), np.float16))
    assert (-y[:, 0]).tolist() == [0, 5, 0, 1, 8, 8, 8, 0]


@pytest.mark.parametrize("kind", ["decode", "linear", "linear_int8"])
@pytest.mark.parametrize("name", ["gptq", "awq", "compressed_int4", "nbits", "nf4", "fp8_block"])
def test_a_bad_group_size_is_named(name, kind):
    layout, rng = next(layout for layout in LAYOUTS if layout.name == name), np.random.default_rng(0)
    arguments = layout.make(rng, 8, layout.k)[0] | ({} if kind == "decode" else {"x": normal(rng, layout.k)})
    with pytest.raises(qcc.Error, match=r"must be positive|whole bytes"):
        STD[f"{name}_{kind}"].interpret(**arguments, G=0)


@pytest.mark.parametrize("group", [-1, 1, 2])
def test_act_order_refuses_uneven_groups(group):
    rng = np.random.default_rng(0)
    arguments, _ = gptq(rng, 8, 256, act_order=True)
    arguments["g_idx"][np.argmin(arguments["g_idx"])] = group
    x = normal(rng, (1, 256))
    with pytest.raises(qcc.BoundsError):
        STD.gptq_act_order_linear.interpret(x, **arguments)
    with pytest.raises(qcc.BoundsError):
        STD.gptq_act_order_linear_int8.bind(**arguments)(x)


def test_an_unknown_variant_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(qcc.Error, match="VERSION"):
        STD.gptq_decode.interpret(**gptq(rng, 8, 128)[0], VERSION=3)
    with pytest.raises(qcc.Error, match="BITS"):
        STD.gptq_decode.interpret(**gptq(rng, 8, 128)[0], BITS=5)
    too_long = gptq(rng, 8, 128, bits=3)[0] | {"qweight": np.zeros((13, 8), np.int32)}
    with pytest.raises(qcc.Error, match="three rows"):
        STD.gptq_decode.interpret(**too_long, BITS=3)
    with pytest.raises(qcc.Error, match="whole rows"):
        STD.nf4_flat_decode.interpret(np.zeros((100, 1), np.uint8), np.ones(3, np.float32), K=64)
    with pytest.raises(qcc.Error, match="BITS"):
        STD.nbits_decode.interpret(np.zeros((1, 2, 12), np.uint8), np.ones((1, 2), np.float32), BITS=3)


def test_scales_of_another_type_are_refused():
    code, byte = np.zeros((1, 32), E4M3), np.ones((1, 1), np.uint8)
    with pytest.raises(qcc.Error, match="is an e8m0"):
        STD.mx_decode.interpret(code, byte.view(E4M3))
    with pytest.raises(qcc.Error, match="must be floats"):
        STD.fp8_block_decode.interpret(code, byte)


def test_nested_nf4_scales():
    rng = np.random.default_rng(0)
    code, book, scale = rng.integers(0, 256, 300, np.uint8), normal(rng, 256), normal(rng, 2)
    expected = book[code] * scale[np.arange(300) // 256] + np.float32(0.1)
    assert_same(STD.nf4_nested_absmax.interpret(code, book, scale, 0.1), expected)
