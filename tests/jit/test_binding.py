"""`bind`."""

import inspect
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest

import qcc
from qcc.jit import binding

RANDOM = np.random.default_rng(0)
W = RANDOM.integers(-128, 128, (64, 256)).astype(np.int8)
SCALE = RANDOM.random(64, np.float32)
X = RANDOM.normal(0, 40, (3, 256)).astype(np.float32)


@pytest.fixture(autouse=True, params=["packed at once", "packed when called"])
def when_packed(request, monkeypatch, ops):
    ops.nibble_dot._kernels.bound_before.clear()
    monkeypatch.setattr(binding, "_TINY_BYTES", 0 if request.param == "packed at once" else 1 << 20)


def same_bits(first, second):
    return (first.shape, first.tobytes()) == (second.shape, second.tobytes())


def test_one_packed_copy_serves_every_type_and_layout(ops, monkeypatch):
    monkeypatch.setattr(binding, "_TINY_BYTES", 0)
    layer = ops.linear.bind(w=W, w_scale=SCALE)
    size = layer.nbytes
    assert W.nbytes <= size < 1.5 * W.nbytes * (2 if layer._kernels.target.name == "generic" else 1)
    assert layer._binding._copies is None
    for x, bias in [(X, None), (X.astype(ml_dtypes.bfloat16), SCALE), (np.asfortranarray(X), None)] * 2:
        assert same_bits(layer(x, 2, bias), ops.linear.interpret(x, W, SCALE, 2, bias))
    assert layer.nbytes == size


def test_no_reference_to_an_argument_is_kept(ops):
    w, scale = np.asfortranarray(W), SCALE.copy()
    layer = ops.linear.bind(w=w, w_scale=scale)
    w[...], scale[...] = 0, 0
    references = weakref.ref(w), weakref.ref(scale)
    del w, scale
    assert [reference() for reference in references] == [None, None]
    assert same_bits(layer(X), ops.linear.interpret(X, W, SCALE))


def test_instances_that_pack_differently_each_get_a_table(ops):
    w = np.float32([1.001, 2.01])
    bound, original = ops.through.bind(w=w), w.copy()
    w[...] = 0
    for dtype in (np.float32, ml_dtypes.bfloat16) * 2:
        x = np.zeros(2, dtype)
        assert same_bits(bound(x), ops.through.interpret(x, original))


def test_binding_again(ops):
    bias = SCALE.copy()
    layer = ops.linear.bind(X="f32", bias=None).bind(w=W, w_scale=SCALE)
    with_bias = ops.linear.bind(w=W, w_scale=SCALE).bind(bias=bias, gain=3)
    bias[...] = 0
    x = X.astype(ml_dtypes.bfloat16)
    assert list(inspect.signature(layer).parameters) == ["x", "gain", "out"]
    for _ in range(2):
        assert same_bits(layer(X, 3), ops.linear.interpret(X, W, SCALE, 3))
        assert same_bits(with_bias(x), ops.linear.interpret(x, W, SCALE, 3, SCALE))


def test_a_bound_scalar_may_be_a_dimension(ops):
    three_wide = ops.ramp.bind(columns=3, start=0.5)
    for rows in (1, 2):
        assert three_wide(rows).tolist() == [[0.5, 1.5, 2.5]] * rows


def test_sizes_are_checked_against_the_bound_ones(ops):
    layer = ops.linear.bind(w=W, w_scale=SCALE)
    layer(X)
    with pytest.raises(qcc.ArgumentError, match=r"256.*255|255.*256"):
        layer(X[:, 1:])
    with pytest.raises(qcc.ArgumentError, match="w is already bound"):
        layer(X, w=W)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("put", {"cache": X}, "cache is inout"),
        ("linear", {"w": None}, "w has no default"),
        ("linear", {"wscale": SCALE}, "did you mean w_scale"),
        ("linear", {"w": W, "gian": 2}, "did you mean gain"),
        ("linear", {"w": W, "w_scale": SCALE[1:]}, r"N = 64 from w"),
        ("linear", {"w": X}, r"w.astype\(np.int8\)"),
    ],
)
def test_what_bind_refuses(ops, name, arguments, message):
    with pytest.raises(qcc.ArgumentError, match=message):
        ops[name].bind(**arguments)


def test_bind_takes_only_names(ops):
    with pytest.raises(qcc.ArgumentError, match="by name"):
        ops.linear.bind(W)


def test_a_bad_bound_subscript(ops):
    with pytest.raises(qcc.BoundsError):
        ops.look_up.bind(table=SCALE, at=np.int32([64]))(SCALE[:1])


def test_a_packed_row_of_odd_length(ops, monkeypatch):
    x, w = np.int8([[1, 10, 100, 1]]), np.uint8([[0xF1, 0x72]])
    small = ops.nibble_dot.bind(w=w)
    assert [small(x[:, :length]).item() for length in (3, 4, 3, 4)] == [191, 198] * 2
    monkeypatch.setattr(binding, "_SMALL_BYTES", 0)
    monkeypatch.setattr(binding, "_TINY_BYTES", 0)
    large = ops.nibble_dot.bind(w=w)
    assert large(x).item() == 198
    with pytest.raises(qcc.ArgumentError, match="bind them again with K=3"):
        large(x[:, :3])
    for length in (3, np.int64(3)):
        assert ops.nibble_dot.bind(w=w, K=length)(x[:, :3]).item() == 191


def test_a_bound_op_is_neither_interpreted_nor_pickled(ops):
    layer = ops.linear.bind(w=W, w_scale=SCALE)
    with pytest.raises(qcc.ArgumentError, match="interpret the op that it came from"):
        layer.interpret(X)
    with pytest.raises(pickle.PicklingError, match="pickle the op and its arguments"):
        pickle.dumps(layer)


def test_a_second_layer_of_the_same_shape_is_not_worked_out_again(monkeypatch):
    monkeypatch.setattr(binding, "_TINY_BYTES", 0)
    op = qcc.compile("op f(x: f32[K], w: i8[N, K]) -> (y: f32[N]) {\ny[n] = dot[k](x[k], w[n, k])\n}").f
    op.bind(w=W)
    with pytest.raises(qcc.ArgumentError, match="int16"):
        op.bind(w=W.astype(np.int16))
    assert same_bits(op.bind(w=W[:5])(X[0]), op.interpret(X[0], W[:5]))
    monkeypatch.delattr(binding, "_likely_arguments")
    assert same_bits(op.bind(w=W[::-1])(X[0]), op.interpret(X[0], W[::-1]))
