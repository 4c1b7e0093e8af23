"""Each operator, function and cast: its type and its value."""

import math

import ml_dtypes
import numpy as np
import pytest

from tests.frontend.running import instance, lists, run

NAN, INF = math.nan, math.inf
SCALARS = "a: i32, b: i32, big: i64, small: i8, byte: u8, word: u32, x: f32, h: f16, yes: bool"
VALUES = (7, -2, 1 << 40, -128, 200, 0xFFFFFFFF, 2.5, 0.75, True)

CASES = [
    # Precedence and grouping
    ("a + b * 3", "i32", 1),
    ("(a + b) * 3", "i32", 15),
    ("a - b - 1", "i32", 8),
    ("-a // 2", "i32", -4),
    ("1 << a - 5", "i32", 4),
    ("a | 8 ^ 9 & 12", "i32", 7),
    ("a & 3 == 3", "bool", True),
    ("not a < b", "bool", True),
    ("yes or yes and not yes", "bool", True),
    ("x / 2 * 4", "f32", 5),
    ("- -a + +b", "i32", 5),
    # Literals
    ("0x7FFFFFFF", "i32", 2**31 - 1),
    ("0x80000000", "i64", 2**31),
    ("-9223372036854775808", "i64", -(2**63)),
    ("1_000 + 007", "i32", 1007),
    ("1e-45", "f32", 2.0**-149),
    (".5 + 1.", "f32", 1.5),
    ("1e39", "f32", INF),
    ("-inf", "f32", -INF),
    ("nan", "f32", NAN),
    ("-0.0", "f32", -0.0),
    ("true", "bool", True),
    ("f32(0x4000004000000001)", "f32", 2.0**62 + 2.0**39),
    ("0x4000004000000001 + 0.0", "f32", 2.0**62 + 2.0**39),
    # Widening
    ("small", "i8", -128),
    ("-small", "i32", 128),
    ("byte + byte", "i32", 400),
    ("word + 1", "i64", 2**32),
    ("a + big", "i64", 2**40 + 7),
    ("big + x", "f32", 2.0**40),
    ("h * h", "f32", 0.5625),
    ("yes + yes", "i32", 2),
    ("yes & yes", "i32", 1),
    ("~yes", "i32", -2),
    ("a / b", "f32", -3.5),
    ("where(yes, small, small)", "i8", -128),
    ("where(yes, small, byte)", "i32", -128),
    ("where(b, a, x)", "f32", 7),
    # Integers
    ("a // b", "i32", -4),
    ("a % b", "i32", -1),
    ("a // (b + 2) + a % (b + 2)", "i32", 0),
    ("-7 // 2 + 7 % -2 + 1 // 0 + 1 % 0", "i32", -5),
    ("0x7FFFFFFF + a", "i32", -(2**31) + 6),
    ("0x7FFFFFFF + 1", "i32", -(2**31)),
    ("1 << big + 33", "i32", 2),
    ("1 << b", "i32", 2**30),
    ("1 << 30 + 3", "i32", 2),
    ("i64(1) << 46", "i64", 2**46),
    ("big >> a", "i64", 2**33),
    ("small >> 3", "i32", -16),
    ("~a", "i32", -8),
    ("cdiv(a, 2)", "i32", 4),
    ("cdiv(a, b)", "i32", -3),
    ("cdiv(-a, 2)", "i32", -3),
    ("cdiv(a, 0)", "i32", 0),
    ("cdiv(i64(a), b)", "i64", -3),
    ("cdiv(0x7FFFFFF8 + a, 2)", "i32", 2**30),
    ("cdiv(big - big + i64.max, 2)", "i64", 2**62),
    ("cdiv(7, -2)", "i32", -3),
    # Comparisons and logic
    ("(a > b) + (a >= a) + (a <= b) + (a != b) + (a == b)", "i32", 3),
    ("x > 2", "bool", True),
    ("nan >= x or nan < x or nan == nan", "bool", False),
    ("a and b", "bool", True),
    ("not x", "bool", False),
    # Functions
    ("abs(small)", "i32", 128),
    ("abs(-x)", "f32", 2.5),
    ("min(a, x)", "f32", 2.5),
    ("max(b, a, 3)", "i32", 7),
    ("min(0.0, -0.0)", "f32", -0.0),
    ("max(nan, x)", "f32", NAN),
    ("clamp(a, b, 3)", "i32", 3),
    ("clamp(nan, 0, 1)", "f32", NAN),
    ("sqrt(a + 9)", "f32", 4),
    ("rsqrt(a + 9)", "f32", 0.25),
    ("fma(4097.0, 4097.0, -16785408.0)", "f32", 1),
    ("4097.0 * 4097.0 - 16785408.0", "f32", 0),
    ("fma(a, b, 1)", "i32", -13),
    ("floor(-x)", "f32", -3),
    ("ceil(x)", "f32", 3),
    ("round(x)", "f32", 2),
    ("round(big + 1)", "i64", 2**40 + 1),
    ("isnan(inf - inf) and not isnan(h) and not isnan(a)", "bool", True),
    # Casts
    ("i8(x)", "i8", 2),
    ("i8(x, round = away)", "i8", 3),
    ("i8(-x, round = floor)", "i8", -3),
    ("i8(x, round = ceil)", "i8", 3),
    ("i8(-x, round = trunc)", "i8", -2),
    ("i8(byte)", "i8", 127),
    ("i32(big)", "i32", 2**31 - 1),
    ("i32(1e30)", "i32", 2**31 - 1),
    ("u8(nan)", "u8", 0),
    ("bool(h)", "bool", True),
    ("f16(big)", "f16", INF),
    ("f16(big, saturate = true)", "f16", 65504),
    ("f32(inf, saturate = true)", "f32", float(np.finfo(np.float32).max)),
    ("e5m2(e5m2(inf, saturate = false))", "e5m2", 57344),
    ("e4m3(17, round = ceil, saturate = true)", "e4m3", 18),
    ("bitcast(i32, x)", "i32", 0x40200000),
    ("bitcast(i8, byte)", "i8", -56),
    ("bitcast(u8, e3m2(1))", "u8", 12),
    ("e4m3.max", "e4m3", 448),
    ("-i8.min", "i32", 128),
    ("u32.max + 1", "i64", 2**32),
    ("e8m0.min", "e8m0", 2.0**-127),
]


@pytest.mark.parametrize(("text", "type_", "value"), CASES, ids=[case[0] for case in CASES])
def test_type_and_value(text, type_, value):
    result = "f32" if isinstance(value, float) or type_[0] in "fe" else "i64"
    program = f"op f({SCALARS}) -> (y: {result}) {{\n v = {text}\n y = {result}(v) }}"
    assert instance(program).stages[0].target.type.name == type_
    assert repr(lists(program, *VALUES)) == repr(float(value) if result == "f32" else int(value))


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "tanh", "erf", "sigmoid", "sin", "cos"])
def test_each_elementary_function_is_the_one_named(name):
    function = getattr(math, name, lambda v: 1 / (1 + math.exp(-v)))
    assert lists(f"op f(a: i8) -> (y: f32) {{ y = {name}(a) }}", 2) == pytest.approx(function(2), rel=1e-6)


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("i8", "bf16", "-128", -128),
        ("u8", "i16", "255", 255),
        ("u16", "f32", "65535", 65535),
        ("bool", "i8", "1", 1),
        ("i4", "e4m3", "-8", -8),
        ("e2m1", "e4m3", "6", 6),
        ("e5m2", "f16", "57344", 57344),
        ("u32", "i64", "u32.max", 2**32 - 1),
    ],
)
def test_a_result_takes_a_type_that_it_can_hold(source, target, value, expected):
    text = f"op f(zero: i32) -> (y: {target}) {{ y = {source}(zero + {value}) }}"
    assert float(run(text, 0)) == expected


def test_a_literal_needs_only_its_own_value_to_fit():
    text = """op f() -> (a: i8, b: f32, c: f16, d: e5m2, e: bool) {
        a = -128
        b = 16777216
        c = 0.5
        d = -inf
        e = 1
    }"""
    assert [float(value) for value in run(text)] == [-128, 2**24, 0.5, -INF, 1]


def test_formats_and_code_books():
    text = """
        format tiny = float(exp = 3, man = 4, bias = 3, special = ieee)
        format finite = float(exp = 2, man = 1, bias = 1, special = fn)
        format book = table(-1, 0.0, 1 / 4, sqrt(4.0))
        op f(x: f32[N]) -> (a: f32[N], b: f32[N], c: f32[N], codes: u8[N]) {
            a[i] = tiny(x[i])
            b[i] = finite(x[i])
            c[i] = book(x[i])
            codes[i] = bitcast(u2, book(x[i]))
        }"""
    assert lists(text, np.float32([100, 1.1, 0.125, -7])) == [
        [15.5, 1.125, 0.125, -7],
        [4, 1, 0, -4],
        [2, 0.25, 0, -1],
        [3, 2, 1, 0],
    ]


def test_constants():
    text = """
        const powers: i32[SIZE] = [1, 3, 9]
        const SIZE = 1 + 2
        const grid: f16[2, 2] = [[0.1, -1], [powers[2], inf],]
        const third: bf16 = 1 / 3
        op f(x: i32[SIZE]) -> (y: i32, corner: f16[2], z: bf16) {
            y = dot[k](x[k], powers[k])
            corner[i] = grid[i, 0]
            z = third
        }"""
    y, corner, z = run(text, np.int32([2, 1, 1]))
    assert (y, corner.tolist(), z) == (14, [float(np.float16(0.1)), 9], ml_dtypes.bfloat16(1 / 3))


def test_constants_that_are_not_finite():
    text = """
        const ends: f16[3] = [f16(nan), 1e9, bf16(-inf)]
        const none: f16[0] = []
        op f(top: bf16 = f16(nan)) -> (y: f32[3], z: f32) {
            y[i] = ends[i] + sum[k](none[k])
            z = top
        }"""
    assert repr(lists(text)) == "[[nan, inf, -inf], nan]"


def test_only_keywords_and_types_are_reserved():
    text = """op f(int: f32[N], max: f32, round: f32) -> (mean: f32, table: f32) {
        mean = mean[block](max(int[block], max))
        table = i8(round, round = floor)
    }"""
    assert lists(text, np.float32([1, 5]), 3, 2.75) == [4, 2]


def test_a_comparison_is_not_taken_for_compile_time_parameters():
    text = "op f(a: i32, b: i32) -> (y: bool, z: bool) {\n y = a < b and b > (a)\n z = a<b }"
    assert lists(text, 1, 2) == [True, True]
