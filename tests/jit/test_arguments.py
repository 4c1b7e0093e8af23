"""The rules for arguments, in the interpreter and in kernels. Calls are repeated so that plans meet them."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import qcc

X = np.float32([[1, 2, 3], [4, 5, 6]])
BIAS = np.float32([10, 20, 30])


def test_by_position_or_name_with_defaults(call):
    for _ in range(2):
        assert call("affine", X, 2).tolist() == (2 * X).tolist()
        assert call("affine", X, 2, None, None).tolist() == (2 * X).tolist()
        assert call("affine", scale=2, shift=1, x=X).tolist() == (2 * X + 1).tolist()
        assert call("affine", shift=2, scale=1, x=X).tolist() == (X + 2).tolist()
        assert call("affine", X, 2, BIAS, 1).tolist() == (2 * X + BIAS + 1).tolist()


@pytest.mark.parametrize("leading", [(), (1,), (2, 3), (2, 0, 3), (1, 2, 1, 2, 1, 1, 1, 1, 1, 1)])
def test_results_get_the_leading_axes_back(call, leading):
    x = np.ones((*leading, 4), np.float32)
    for _ in range(2):
        low, total = call("halves", x)
        assert (low.shape, total.shape) == ((*leading, 2), leading)
        assert (low == 1).all() and (total == 4).all()


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {}, "affine: missing the argument scale"),
        ((None, 1), {}, "missing the argument x"),
        ((X, 1, BIAS, 0, 0), {}, "5 arguments were given"),
        ((X, 1), {"scale": 1}, "scale was given twice"),
        ((X, 1), {"bais": BIAS}, "no parameter bais; did you mean bias"),
        ((X, 1), {"Scale": 1}, "no parameter Scale; did you mean scale"),
        ((X, 1), {"q": 1}, "no parameter q; it takes x, scale, bias, shift, X"),
        (([[1.0]], 1), {}, "x must be an array, not list; wrap it in np.asarray"),
        ((X.astype(float), 1), {}, r"float64.*use x.astype\(np.float32\)"),
        (
            (X, 1, BIAS.astype(np.float16)),
            {},
            r"bias must be f32, but its dtype is float16; use bias.astype\(np.float32\)",
        ),
        ((X, 1), {"X": "bf16"}, r"x.astype\(ml_dtypes.bfloat16\)"),
        ((X.astype(ml_dtypes.int4), 1), {}, "pack its codes into uint8.*X='i4'"),
        ((X, 1), {"X": 1.5}, "X must be an integer, a dtype, or a name"),
        (
            (X, 1, BIAS[:2]),
            {},
            r"bias: f32\[H\] has the shape \(2,\), but axis 0 must have 3 \(H = 3 from x\)",
        ),
        ((X, 1, X), {}, "must have 1 axis"),
        ((np.array(1, np.float32), 1), {}, "must have at least 1 axis"),
        ((X, "1"), {}, "scale must be a real number, not str"),
        ((X, 1j), {}, "scale must be a real number"),
        ((X, BIAS), {}, "scale is a scalar, but"),
        ((X, 1, BIAS, 0.5), {}, "shift is i32, so it must be a whole number"),
        ((X, 1, BIAS, float("nan")), {}, "must be a whole number"),
        ((X, 1, BIAS, 1 << 31), {}, "must be from -2147483648 to 2147483647"),
        ((X, 1, BIAS, 10**5000), {}, "must be from"),
        (
            (X, 1),
            {"out": np.empty((3, 2), np.float32)},
            r"out has the shape \(3, 2\), but the result y has \(2, 3\)",
        ),
        ((X, 1), {"out": np.empty((2, 3))}, "y must be f32.*pass an array of float32"),
        ((X, 1), {"out": (X, X)}, "out must have an array, or None, for each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(call, args, kwargs, message):
    call("affine", X, 1), call("affine", X, 1, BIAS), call("affine", X, 1, BIAS, 0)
    call("affine", X, 1, out=X.copy())
    with pytest.raises(qcc.ArgumentError, match=message):
        call("affine", *args, **kwargs)


def test_a_require_is_checked_before_anything_is_written(call):
    outs = np.zeros((2, 1), np.float32), np.zeros(2, np.float32)
    call("halves", np.zeros((2, 2), np.float32), out=outs)
    with pytest.raises(qcc.ArgumentError, match=r"W % 2 == 0.*W = 3"):
        call("halves", X, out=outs)
    assert not outs[0].any() and not outs[1].any()


def test_leading_axes_must_agree(call):
    call("pair_sum", X, X)
    with pytest.raises(qcc.ArgumentError, match=r"leading axes must be a's, \(2, 3\)"):
        call("pair_sum", X, X.reshape(3, 2))


def test_out_is_returned_and_may_be_partial(call):
    for _ in range(2):
        total = np.empty(1, np.float32)
        low, same = call("halves", X[:1, :2], out=(None, total))
        assert same is total
        assert (low.tolist(), total.tolist()) == ([[1]], [3])


def test_a_type_is_named_else_inferred_else_the_default(call):
    x = np.float32([1.1, 3])
    for _ in range(2):
        assert call("convert", x).dtype == ml_dtypes.float8_e4m3fn
        assert call("convert", x, Q="i8").dtype == call("convert", x, Q=np.int8).dtype == np.int8
        assert call("convert", x, out=np.empty(2, np.int8)).tolist() == [1, 3]
        assert call("convert", x, Q="i4").tolist() == [0x31]


@pytest.mark.parametrize(
    "a",
    [
        *(0.1, -0.0, 1 + 2**-24, 1 + 3 * 2**-24, 1e-45, 2**-126 * (1 - 2**-30), 3.4028235e38, 3.4028236e38),
        *(1e300, -np.inf, 16777217, True, np.float32(0.1), np.float16(0.1), np.int64(5), Fraction(1, 3)),
        *(np.array(0.1), np.float32([[0.1]])),
    ],
)
def test_a_number_rounds_to_a_float_parameter(call, a):
    with np.errstate(over="ignore"):
        expected = np.asarray(a, np.float64).astype(np.float32)
    for _ in range(2):
        assert call("scalars", a, 0)[0].tobytes() == expected.tobytes()


def test_narrow_scalars(call):
    for b, c in [
        (-128, 0.1),
        (127, 0.1),
        (3.0, 0.3),
        (np.uint8(5), 0.0),
        (np.int8([-7]), -0.0),
        (1, 7e4),
    ] * 2:
        _, y, z = call("scalars", 0, b, c)
        with np.errstate(over="ignore"):
            assert (y, z.tobytes()) == (b, np.float32(np.float16(c)).tobytes())
    with pytest.raises(qcc.ArgumentError, match="from -128 to 127, not 128"):
        call("scalars", 0, 128, 0.1)


def test_a_default_may_use_dimensions(call):
    for length in (2, 2, 4):
        assert call("over_length", np.ones(length, np.float32))[0] == 1 / length
    assert call("over_length", BIAS, **{"lambda": 2})[0] == 20


def test_scalars_may_be_dimensions(call):
    assert call("ramp", 1, 3).tolist() == [[0, 1, 2]]
    assert call("ramp", 2, 0).shape == (2, 0)
    with pytest.raises(qcc.ArgumentError, match="y would have a negative size"):
        call("ramp", -1, 3)


@pytest.mark.parametrize("size", [1 << 28, 1 << 32, 1 << 62])
def test_a_result_too_big_for_memory(call, size):
    call("ramp", 1, 1)
    with pytest.raises(MemoryError, match="not enough memory for y"):
        call("ramp", size, size)


def test_a_packed_axis_takes_its_length_from_a_plain_one(call):
    w = np.uint8([[0xF1, 0x72]])
    for _ in range(2):
        assert call("nibble_dot", np.int8([[1, 10, 100]]), w).item() == 1 - 10 + 200
        assert call("nibble_dot", np.int8([[1, 10, 100, 1]]), w).item() == 1 - 10 + 200 + 7
    with pytest.raises(qcc.ArgumentError, match="must have 3 bytes for 5 elements"):
        call("nibble_dot", np.ones((1, 5), np.int8), w)
    with pytest.raises(qcc.ArgumentError, match="pack 2 codes into each uint8"):
        call("nibble_dot", np.ones((1, 2), np.int8), np.ones((1, 2), ml_dtypes.int4))


def test_a_packed_axis_alone_fills_its_bytes(call):
    for row in ([0x21], [0x21, 0xF3]):
        assert call("convert", np.uint8(row), X="i4", Q="i8").tolist() == [1, 2, 3, -1][: 2 * len(row)]


def test_leading_axes_may_be_the_packed_ones(call):
    for _ in range(2):
        assert call("cast", np.int8([1, 2, 3]), Q="i4").tolist() == [0x21, 3]
        assert call("cast", np.int8([[1, 2], [3, 4]]), Q="i4").tolist() == [[0x21], [0x43]]
        assert call("cast", np.array(5, np.int8), Q="i4").tolist() == 5
        assert call("cast", np.uint8([0x21, 0x43]), X="i4", Q="i8").tolist() == [1, 2, 3, 4]
        assert call("cast", np.uint8([[0x21], [0x43]]), X="i4", Q="i8").tolist() == [[1, 2], [3, 4]]
    with pytest.raises(qcc.ArgumentError, match="must fill its bytes"):
        call("cast", np.ones((2, 3), np.int8), Q="i4")


@pytest.mark.parametrize("step", [1, 1, 2])
def test_an_inout_keeps_its_spare_bits(call, step):
    w = np.full(2 * step, 0xAA, np.uint8)
    assert call("set_nibbles", w[::step], np.uint8([1, 2, 3])) is None
    assert w.tolist() == ([0x21, 0xA3] if step == 1 else [0x21, 0xAA, 0xA3, 0xAA])


def test_a_bad_subscript_changes_nothing(call):
    cache = np.zeros((4, 3), np.float32)
    call("put", cache.copy(), np.int32([1, 0]), X)
    with pytest.raises(qcc.BoundsError):
        call("put", cache, np.int32([1, -1]), X)
    assert not cache.any()


@pytest.mark.parametrize(("first", "total"), [("f32", 3), ("i8", 3), ("u8", 3), ("e2m1", 1.5)])
def test_bytes_are_of_a_default_that_names_another_parameter_only_if_that_crosses_as_bytes(first, total):
    ops = qcc.compile("op f<A, B = A>(b: B[N], a: A) -> (y: f32) { y = sum[n](f32(b[n])) + a }")
    assert ops.f.interpret(np.uint8([3]), 0, A=first) == total


def test_an_error_that_a_call_brings_out_says_what_the_call_chose():
    ops = qcc.compile("op f<I, B = 2>(at: I[N]) -> (y: i64[N]) { y[n] = at[n] % B }")
    with pytest.raises(qcc.CompileError) as caught:
        ops.f(np.float32([1]), B=3)
    assert str(caught.value).endswith("\nnote: f was called with B = 3, I = f32 from at")
