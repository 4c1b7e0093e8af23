# Eight operators of ONNX. operators.py gives their arguments these shapes.
#
# A tensor that may have a type of 2 or 4 bits ends with an axis of size 1. Each row of a packed type starts on a
# byte, so every element then has a byte to itself, as it does in ONNX's NumPy arrays.

fn unrounded(v) = v

# A scale and a zero point serve `block` steps along D. ROUND is `round` for an integer Q, and P is the
# precision of the division.
op quantize_linear<X, S, Q, P, ROUND, CAST>(
    x: X[A, D, B], block: i64, saturate: bool,
    scale: S[A, cdiv(D, block), B], zero: Q[A, cdiv(D, block), B, 1] = -0.0,
) -> (y: Q[A, D, B, 1]) {
    require block > 0
    ratio[a, d, b] = P(P(x[a, d, b]) / P(scale[a, d // block, b]))
    y[a, d, b, e] = CAST(Q, ROUND(ratio[a, d, b]) + zero[a, d // block, b, e], saturate)
}

op dequantize_linear<Q, S, Y>(
    x: Q[A, D, B, 1], block: i64, scale: S[A, cdiv(D, block), B], zero: Q[A, cdiv(D, block), B, 1] = 0,
) -> (y: Y[A, D, B]) {
    require block > 0
    y[a, d, b] = Y(Y(x[a, d, b, 0] - zero[a, d // block, b, 0]) * Y(scale[a, d // block, b]))
}

op dynamic_quantize_linear(x: f32[N]) -> (y: u8[N], scale: f32, zero: u8) {
    low = min(min[i](x[i]), 0)
    high = max(max[i](x[i]), 0)
    scale = where(high == low, 1, (high - low) / u8.max)
    zero = u8(-low / scale)
    y[i] = u8(round(x[i] / scale) + zero)
}

op matmul_integer<A, B>(a: A[G, M, K], b: B[G, K, N], a_zero: A[G, M] = 0, b_zero: B[G, N] = 0)
    -> (y: i32[G, M, N]) {
    y[g, m, n] = dot[k](a[g, m, k] - a_zero[g, m], b[g, k, n] - b_zero[g, n])
}

op qlinear_matmul<A, B, S, Y>(
    a: A[G, M, K], a_scale: S[G, M], a_zero: A[G, M],
    b: B[G, K, N], b_scale: S[G, N], b_zero: B[G, N], y_scale: S, y_zero: Y,
) -> (y: Y[G, M, N]) {
    total = matmul_integer(a, b, a_zero, b_zero)
    y[g, m, n] = Y(round(total[g, m, n] * (a_scale[g, m] * b_scale[g, n] / y_scale)) + y_zero)
}

op rms_normalization<X, S>(x: X[T, H], scale: S[T, H], epsilon: f32) -> (y: S[T, H]) {
    rms[t] = sqrt(mean[h](x[t, h] * x[t, h]) + epsilon)
    y[t, h] = S(S(x[t, h] / rms[t]) * scale[t, h])
}

op tensor_scatter<X>(past: X[B, H, L, D], update: X[B, H, S, D], circular: bool, start: i64[B] = 0)
    -> (present: X[B, H, L, D]) {
    require S <= L
    place[b, s in 0..S] = where(circular, (start[b] + s) % L, start[b] + s)
    present[b, h, l, d] = past[b, h, l, d]
    present[b, h, place[b, s], d] = update[b, h, s, d]
}

# READ and CAST are among the functions below. Y is i64 for the bits of a double.
op cast<X, Y, READ, CAST>(x: X[N, 1], saturate: bool) -> (y: Y[N, 1]) {
    y[i, e] = CAST(Y, READ(x[i, e]), saturate)
}

fn plainly(Y, v, saturate) = Y(v)
fn to_float8(Y, v, saturate) = where(saturate, Y(v), Y(v, saturate = false))
fn wrapping(Y, v, saturate) = Y((i64(v) - Y.min & i64(Y.max) - Y.min) + Y.min)
# ONNX leaves open what a float beyond an integer type's range gives. Its own cases have 0.
fn truncating(Y, v, saturate) = Y(where(Y(v, round = trunc) == i64(v, round = trunc), v, 0), round = trunc)

fn _to_scale(v, rounded, saturate) = where(saturate or e8m0.min <= v and v <= e8m0.max, rounded, e8m0(nan))
fn scale_up(Y, v, saturate) = _to_scale(v, Y(v, round = ceil), saturate)
fn scale_down(Y, v, saturate) = _to_scale(v, Y(v, round = floor), saturate)
fn scale_nearest(Y, v, saturate) = _to_scale(v, Y(v), saturate)

# qcc has no double, so its bits are worked on as integers.
const REBIAS = 1023 - 127
const INFINITY = 0x7F800000

fn to_double(Y, v, saturate) = i64(bitcast(i32, f32(v)) < 0) << 63 | _double_magnitude(abs(f32(v)))
fn _double_magnitude(v) = where(v == 0, 0, where(v < 1e-30,
    _widened(v * 0x100000000, REBIAS - 32), _widened(v, where(v < inf, REBIAS, 2047 - 255))))
fn _widened(v, rebias) = (i64(bitcast(i32, v)) << 29) + (i64(rebias) << 52)

# A double as the nearest f32, or rounded to odd, after which a narrower cast rounds as if from the double.
fn double_to_nearest(bits) = _narrowed(bits, _nearest)
fn double_to_odd(bits) = _narrowed(bits, _odd)

fn _nearest(significand, shift) = (significand + (i64(1) << shift - 1) - 1 + (significand >> shift & 1)) >> shift
fn _odd(significand, shift) = significand >> shift | (significand << 64 - shift != 0)

fn _narrowed(bits, ROUND) = bitcast(f32, i32(bits < 0) << 31 | _float_magnitude(
    bits >> 52 & 2047, bits & (i64(1) << 52) - 1, ROUND))
fn _float_magnitude(exponent, fraction, ROUND) = i32(where(exponent == 2047 and fraction != 0, 0x7FC00000, min(
    INFINITY,
    (max(exponent - REBIAS - 1, 0) << 23)
    + ROUND(i64(exponent > 0) << 52 | fraction, clamp(30 + REBIAS - exponent, 29, 60)))))
