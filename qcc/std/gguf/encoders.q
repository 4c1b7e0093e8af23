# Encoders for the GGUF formats that need no search. They multiply by 1 / d before d is rounded to f16, as ggml does.

use "../checkpoints/microscaling.q"
use "../feedback.q"
use "code_books.q"
use "fields.q"
use "integers.q"
use "scale_checks.q"
use "ternary.q"

# e2m1 with no -0, so that a tie goes to the smaller magnitude.
format _fp4 = table(0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)

fn _inverse(d) = where(d == 0, 0.0, 1 / d)

# The largest magnitude becomes TOP.
op _symmetric<TOP, X, G = 32>(x: X[N, K]) -> (q: i8[N, K // G, G], d: f32[N, K // G]) {
    require K % G == 0, "the rows must be whole blocks"
    d[n, b] = max[i in 0..G](abs(x[n, G * b + i])) / TOP
    check_scales(x, d)
    inverse[n, b] = _inverse(d[n, b])
    q[n, b, i] = i8(x[n, G * b + i] * inverse[n, b], round = away)
}

# The value of the largest magnitude becomes the code 0, and zero the code ZERO.
op _centered<ZERO, X>(x: X[N, K]) -> (q: u8[N, K // 32, 32], d: f32[N, K // 32]) {
    require K % 32 == 0, "the rows must be whole blocks"
    d[n, b] = x[n, 32 * b + argmax[i in 0..32](abs(x[n, 32 * b + i]))] / -ZERO
    check_scales(x, d)
    inverse[n, b] = _inverse(d[n, b])
    q[n, b, i] = u8(min(x[n, 32 * b + i] * inverse[n, b] + (ZERO + 0.5), 2 * ZERO - 1), round = trunc)
}

# The least value becomes the code 0, and the greatest TOP.
op _affine<TOP, X>(x: X[N, K]) -> (q: u8[N, K // 32, 32], d: f32[N, K // 32], low: f32[N, K // 32]) {
    require K % 32 == 0, "the rows must be whole blocks"
    low[n, b] = min[i in 0..32](x[n, 32 * b + i])
    d[n, b] = (max[i in 0..32](x[n, 32 * b + i]) - low[n, b]) / TOP
    larger[n, b] = max(d[n, b], abs(low[n, b]))
    check_scales(x, larger)
    inverse[n, b] = _inverse(d[n, b])
    q[n, b, i] = u8(min((x[n, 32 * b + i] - low[n, b]) * inverse[n, b] + 0.5, TOP), round = trunc)
}

fn _nibbles(q, n, b, i) = bits_byte(q, n, b, i, bits = 4, run = 16, low = 0)
fn _fifth_bits(q, n, b, i) = bits_byte(q, n, b, i, bits = 1, run = 1, low = 4)

# Rows of floats as Q8_0.
op q8_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 34]) {
    q, d = _symmetric<TOP = 127>(x)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i), q[n, b, i - 2] & 255))
}
# `q8_0_encode`, with error feedback.
op q8_0_feedback = block_feedback<ENCODE = q8_0_encode, DECODE = q8_0_decode, BYTES = 34>

# Rows of floats as Q4_0.
op q4_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 18]) {
    q, d = _centered<ZERO = 8>(x)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i), _nibbles(q, n, b, i - 2)))
}

# Rows of floats as Q4_1.
op q4_1_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 20]) {
    q, d, low = _affine<TOP = 15>(x)
    w[n, b, i] = u8(where(i < 4, half_byte(where(i < 2, d[n, b], low[n, b]), i % 2), _nibbles(q, n, b, i - 4)))
}

# Rows of floats as Q5_0.
op q5_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 22]) {
    q, d = _centered<ZERO = 16>(x)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i),
        where(i < 6, _fifth_bits(q, n, b, i - 2), _nibbles(q, n, b, i - 6))))
}

# Rows of floats as Q5_1.
op q5_1_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 24]) {
    q, d, low = _affine<TOP = 31>(x)
    w[n, b, i] = u8(where(i < 4, half_byte(where(i < 2, d[n, b], low[n, b]), i % 2),
        where(i < 8, _fifth_bits(q, n, b, i - 4), _nibbles(q, n, b, i - 8))))
}

# Rows of floats as TQ2_0.
op tq2_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 256, 66]) {
    sign, d = _symmetric<TOP = 1, G = 256>(x)
    q[n, b, i] = sign[n, b, i] + 1
    w[n, b, i] = u8(where(i < 64, bits_byte(q, n, b, i, bits = 2, run = 32, low = 0), half_byte(d[n, b], i - 64)))
}
# `tq2_0_encode`, with error feedback.
op tq2_0_feedback = block_feedback<ENCODE = tq2_0_encode, DECODE = tq2_0_decode, BYTES = 66, G = 256>
# `tq1_0_encode`, with error feedback.
op tq1_0_feedback = block_feedback<ENCODE = tq1_0_encode, DECODE = tq1_0_decode, BYTES = 54, G = 256>

# Rows of floats as GGUF's MXFP4. SCALE is one of `mx_encode`'s rules.
op mxfp4_encode<X, SCALE = mx_floor>(x: X[*N, K]) -> (w: u8[*N, K // 32, 17]) {
    require K % 32 == 0, "the rows must be whole blocks"
    peak[n, b in 0..K // 32] = max[i in 0..32](abs(x[n, 32 * b + i]))
    require max[n, b](peak[n, b]) < inf, "a weight is not finite"
    d[n, b] = SCALE(e2m1, peak[n, b])
    q[n, b, i in 0..32] = bitcast(u4, _fp4(x[n, 32 * b + i] / d[n, b]))
    w[n, b, i] = u8(where(i < 1, bitcast(u8, d[n, b]), _nibbles(q, n, b, i - 1)))
}
# `mxfp4_encode`, with error feedback.
op mxfp4_feedback = block_feedback<ENCODE = mxfp4_encode, DECODE = mxfp4_decode, BYTES = 17>
