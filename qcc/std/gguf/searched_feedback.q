# Error feedback for Q4_0, Q4_1, Q5_0 and Q5_1. Their plain encoders take the scales from a block's extremes, as ggml's do.
# These search for them, so that the columns that count most get the least error.

use "../feedback.q"
use "fields.q"
use "integers.q"
use "search.q"

# Byte i of a block's codes, of which 5-bit ones have their top bits first.
fn _code_byte(q, n, b, i, BITS) = where(i < 4 * (BITS - 4), bits_byte(q, n, b, i, bits = 1, run = 1, low = 4),
    bits_byte(q, n, b, i - 4 * (BITS - 4), bits = 4, run = 16, low = 0))

op _scaled_pack<CODE, BITS, X>(x: X[N, 32 * B], d: f16[N, B]) -> (w: u8[N, B, 2 + 4 * BITS]) {
    q = scaled_codes<CODE = CODE>(x, d)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i), _code_byte(q, n, b, i - 2, BITS)))
}

fn _q4_0_value(a) = clamp(round(a), -8, 7)
fn _q4_0_code(a) = _q4_0_value(a) + 8
const _q4_0_peaks: f32[12] = [-9.4, -8.9, -8.5, -8.1, -7.7, -7.3, -6.8, 6.6, 7.1, 7.6, -10.5, -13]

op _q4_0_search<X>(x: X[N, K], importance: f32[K]) -> (d: f16[N, K // 32]) {
    d = scaled_search<NEAREST = _q4_0_value>(x, importance, _q4_0_peaks)
}
op _q4_0_pack = _scaled_pack<CODE = _q4_0_code, BITS = 4>
# Rows of floats as Q4_0, with error feedback.
op q4_0_feedback = search_feedback<SEARCH = _q4_0_search, PACK = _q4_0_pack, DECODE = q4_0_decode, BYTES = 18>

fn _q5_0_value(a) = clamp(round(a), -16, 15)
fn _q5_0_code(a) = _q5_0_value(a) + 16
const _q5_0_peaks: f32[12] = [-17.5, -16.9, -16.4, -16, -15.6, -15.1, -14.6, -14, 14.7, 15.3, -19, -23]

op _q5_0_search<X>(x: X[N, K], importance: f32[K]) -> (d: f16[N, K // 32]) {
    d = scaled_search<NEAREST = _q5_0_value>(x, importance, _q5_0_peaks)
}
op _q5_0_pack = _scaled_pack<CODE = _q5_0_code, BITS = 5>
# Rows of floats as Q5_0, with error feedback.
op q5_0_feedback = search_feedback<SEARCH = _q5_0_search, PACK = _q5_0_pack, DECODE = q5_0_decode, BYTES = 22>

const _margins: f32[5] = [-1.2, -0.5, -0.1, 0.3, 0.7]

op _affine_search<NEAREST, X>(x: X[N, K], importance: f32[K]) -> (s: f16[N, K // 32, 2]) {
    s = affine_search<NEAREST = NEAREST>(x, importance, _margins)
}

op _affine_pack<CODE, BITS, X>(x: X[N, 32 * B], s: f16[N, B, 2]) -> (w: u8[N, B, 4 + 4 * BITS]) {
    q = affine_codes<CODE = CODE>(x, s)
    w[n, b, i] = u8(where(i < 4, half_byte(s[n, b, i // 2], i % 2), _code_byte(q, n, b, i - 4, BITS)))
}

fn _four_bits(a) = clamp(round(a), 0, 15)
op _q4_1_search = _affine_search<NEAREST = _four_bits>
op _q4_1_pack = _affine_pack<CODE = _four_bits, BITS = 4>
# Rows of floats as Q4_1, with error feedback.
op q4_1_feedback = search_feedback<SEARCH = _q4_1_search, PACK = _q4_1_pack, DECODE = q4_1_decode, BYTES = 20>

fn _five_bits(a) = clamp(round(a), 0, 31)
op _q5_1_search = _affine_search<NEAREST = _five_bits>
op _q5_1_pack = _affine_pack<CODE = _five_bits, BITS = 5>
# Rows of floats as Q5_1, with error feedback.
op q5_1_feedback = search_feedback<SEARCH = _q5_1_search, PACK = _q5_1_pack, DECODE = q5_1_decode, BYTES = 24>
