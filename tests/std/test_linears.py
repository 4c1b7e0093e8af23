"""Each format's two linear layers: the formula against NumPy, and the kernels against the formula."""

import functools
import itertools

import numpy as np
import pytest

import qcc
from tests.npu.data import BF16, assert_same, normal
from tests.std.products import activations, assert_compiles_to_the_same_bits, assert_product, through_int8
from tests.std.weights import GGUF, LAYOUTS, STD, VARIANTS, gguf_weights, nf4

N, M = 88, 29
each_kind = pytest.mark.parametrize("kind", ["linear", "linear_int8"])


@each_kind
@pytest.mark.parametrize("layout", [*LAYOUTS, *VARIANTS], ids=str)
def test_the_formula(layout, kind):
    rng = np.random.default_rng(0)
    (arguments, dense), x, bias = (
        layout.make(rng, 136, layout.k),
        activations(rng, 2, layout.k),
        normal(rng, 136),
    )
    y = STD[f"{layout.name}_{kind}"].interpret(x, **arguments, **layout.statics, bias=bias)
    if kind == "linear_int8":
        order = np.argsort(arguments.get("g_idx", np.zeros(layout.k)), kind="stable")
        x, dense = through_int8(x[:, order], layout.group), dense[:, order]
    assert_product(y, x, dense, bias)


def kernels():
    """Each takes a second to build, so a layout has its fastest, and one of the other three in turn."""
    others = itertools.cycle([("linear", "bound"), ("linear_int8", "unbound"), ("linear", "unbound")])
    return [(layout, *way) for layout in LAYOUTS for way in (("linear_int8", "bound"), next(others))]


@pytest.mark.parametrize(("layout", "kind", "call"), kernels(), ids=str)
def test_the_kernel(layout, kind, call):
    rng = np.random.default_rng(1)
    op, arguments = STD[f"{layout.name}_{kind}"], layout.make(rng, N, layout.k)[0] | layout.statics
    kernel = op.bind(**arguments) if call == "bound" else functools.partial(op, **arguments)
    assert_compiles_to_the_same_bits(op, kernel, activations(rng, M, layout.k), arguments)


def test_nf4_blocks_that_span_rows():
    rng = np.random.default_rng(0)
    (arguments, dense), x = nf4(rng, 9, 80), activations(rng, 2, 80)
    assert_same(STD.nf4_decode.interpret(**arguments), dense)
    assert_product(STD.nf4_linear.bind(**arguments, R=16)(x), x, dense)
    assert_product(STD.nf4_linear_int8.interpret(x, **arguments, R=16), through_int8(x, 16), dense)
    with pytest.raises(qcc.ArgumentError, match="R must divide"):
        STD.nf4_linear.interpret(x, **arguments)


def test_leading_axes_a_bias_and_narrow_floats():
    rng = np.random.default_rng(0)
    arguments = gguf_weights("q4_0", rng, N, 64)[0] | {"bias": normal(rng, N)}
    x = normal(rng, (2, 3, 64), BF16)
    wide = STD.q4_0_linear_int8.interpret(x.reshape(6, 64).astype(np.float32), **arguments)
    assert_same(STD.q4_0_linear_int8.bind(**arguments, Y="bf16")(x), wide.astype(BF16).reshape(2, 3, N))


@each_kind
@pytest.mark.parametrize("layout", LAYOUTS[len(GGUF) :], ids=str)
def test_a_checkpoints_bias_may_be_narrow(layout, kind):
    rng, op = np.random.default_rng(0), STD[f"{layout.name}_{kind}"]
    arguments = layout.make(rng, 8, layout.k)[0] | layout.statics | {"x": activations(rng, 2, layout.k)}
    bias = normal(rng, 8, BF16)
    assert_same(op.interpret(**arguments, bias=bias), op.interpret(**arguments, bias=np.float32(bias)))
