# Encoders for the GGUF formats that need no search. They multiply by 1 / d before d is rounded to f16, as ggml does.

use "../checkpoints/microscaling.q"
use "fields.q"

# e2m1 with no -0, so that a tie goes to the smaller magnitude.
format _fp4 = table(0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)

fn _inverse(d) = where(d == 0, 0.0, 1 / d)

op _blocks<X, G = 32>(x: X[N, K]) -> (v: f32[N, K // G, G]) {
    require K % G == 0, "the rows must be whole blocks"
    v[n, b, i] = f32(x[n, G * b + i])
}

# The largest magnitude becomes TOP.
op _symmetric<TOP>(v: f32[N, B, G]) -> (q: i8[N, B, G], d: f32[N, B]) {
    d[n, b] = max[i](abs(v[n, b, i])) / TOP
    q[n, b, i] = i8(v[n, b, i] * _inverse(d[n, b]), round = away)
}

# The value of the largest magnitude becomes the code 0, and zero the code ZERO.
op _centered<ZERO>(v: f32[N, B, 32]) -> (q: u8[N, B, 32], d: f32[N, B]) {
    d[n, b] = v[n, b, argmax[i](abs(v[n, b, i]))] / -ZERO
    q[n, b, i] = u8(min(v[n, b, i] * _inverse(d[n, b]) + (ZERO + 0.5), 2 * ZERO - 1), round = trunc)
}

# The least value becomes the code 0, and the greatest TOP.
op _affine<TOP>(v: f32[N, B, 32]) -> (q: u8[N, B, 32], d: f32[N, B], low: f32[N, B]) {
    low[n, b] = min[i](v[n, b, i])
    d[n, b] = (max[i](v[n, b, i]) - low[n, b]) / TOP
    q[n, b, i] = u8(min((v[n, b, i] - low[n, b]) * _inverse(d[n, b]) + 0.5, TOP), round = trunc)
}

fn _nibbles(q, n, b, i) = bits_byte(q, n, b, i, bits = 4, run = 16, low = 0)
fn _fifth_bits(q, n, b, i) = bits_byte(q, n, b, i, bits = 1, run = 1, low = 4)

# Rows of floats as Q8_0.
op q8_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 34]) {
    v = _blocks(x)
    q, d = _symmetric<TOP = 127>(v)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i), q[n, b, i - 2] & 255))
}

# Rows of floats as Q4_0.
op q4_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 18]) {
    v = _blocks(x)
    q, d = _centered<ZERO = 8>(v)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i), _nibbles(q, n, b, i - 2)))
}

# Rows of floats as Q4_1.
op q4_1_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 20]) {
    v = _blocks(x)
    q, d, low = _affine<TOP = 15>(v)
    w[n, b, i] = u8(where(i < 4, half_byte(where(i < 2, d[n, b], low[n, b]), i % 2), _nibbles(q, n, b, i - 4)))
}

# Rows of floats as Q5_0.
op q5_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 22]) {
    v = _blocks(x)
    q, d = _centered<ZERO = 16>(v)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i),
        where(i < 6, _fifth_bits(q, n, b, i - 2), _nibbles(q, n, b, i - 6))))
}

# Rows of floats as Q5_1.
op q5_1_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 32, 24]) {
    v = _blocks(x)
    q, d, low = _affine<TOP = 31>(v)
    w[n, b, i] = u8(where(i < 4, half_byte(where(i < 2, d[n, b], low[n, b]), i % 2),
        where(i < 8, _fifth_bits(q, n, b, i - 4), _nibbles(q, n, b, i - 8))))
}

# Rows of floats as TQ2_0.
op tq2_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 256, 66]) {
    v = _blocks<G = 256>(x)
    sign, d = _symmetric<TOP = 1>(v)
    q[n, b, i] = sign[n, b, i] + 1
    w[n, b, i] = u8(where(i < 64, bits_byte(q, n, b, i, bits = 2, run = 32, low = 0), half_byte(d[n, b], i - 64)))
}

# Rows of floats as GGUF's MXFP4. SCALE is one of `mx_encode`'s rules.
op mxfp4_encode<X, SCALE = mx_floor>(x: X[*N, K]) -> (w: u8[*N, K // 32, 17]) {
    v = _blocks(x)
    d[n, b] = SCALE(e2m1, max[i](abs(v[n, b, i])))
    q[n, b, i] = bitcast(u4, _fp4(v[n, b, i] / d[n, b]))
    w[n, b, i] = u8(where(i < 1, bitcast(u8, d[n, b]), _nibbles(q, n, b, i - 1)))
}
