# Encoders for the GGUF formats whose scales are searched for.

use "../feedback.q"
use "code_books.q"
use "fields.q"
use "k_quants.q"
use "search.q"

fn _two_bits(a) = clamp(round(a), 0, 3)
const _q2_k_margins: f32[5] = [-1, -0.6, -0.2, 0.2, 0.6]

op _q2_k_search<X>(x: X[N, K], importance: f32[K]) -> (s: f16[N, K // 256, 2, 17]) {
    s = k_affine_search<NEAREST = _two_bits, G = 16, BITS = 4>(x, importance, _q2_k_margins)
}

op _q2_k_pack<X>(x: X[N, 256 * B], s: f16[N, B, 2, 17]) -> (w: u8[N, B, 84]) {
    q = k_affine_codes<CODE = _two_bits, G = 16>(x, s)
    w[n, b, i] = u8(where(i < 16, i32(s[n, b, 0, i % 16]) | i32(s[n, b, 1, i % 16]) << 4,
        where(i < 80, bits_byte(q, n, b, i - 16, bits = 2, run = 32, low = 0),
        half_byte(where(i < 82, s[n, b, 0, 16], s[n, b, 1, 16]), i % 2))))
}

# Rows of floats as Q2_K.
op q2_k_encode = encode_by_search<SEARCH = _q2_k_search, PACK = _q2_k_pack, BYTES = 84, G = 256>
# `q2_k_encode`, with error feedback.
op q2_k_feedback = search_feedback<SEARCH = _q2_k_search, PACK = _q2_k_pack, DECODE = q2_k_decode, BYTES = 84, G = 256>

fn _three_bits(a) = clamp(round(a), -4, 3)
fn _q3_k_code(a) = _three_bits(a) + 4
# The last two clip most of a group, for the sake of a small weight that outweighs the rest.
const _q3_k_peaks: f32[9] = [-4.6, -4.1, -3.6, -3.1, 2.7, 3.2, 3.8, -6, -14]

op _q3_k_search<X>(x: X[N, K], importance: f32[K]) -> (s: f16[N, K // 256, 17]) {
    s = k_scaled_search<NEAREST = _three_bits, G = 16, BITS = 6>(x, importance, _q3_k_peaks)
}

op _q3_k_pack<X>(x: X[N, 256 * B], s: f16[N, B, 17]) -> (w: u8[N, B, 110]) {
    sc[n, b, j in 0..16] = u8(s[n, b, j] + 32)
    q = k_scaled_codes<CODE = _q3_k_code, G = 16>(x, s)
    w[n, b, i] = u8(where(i < 32, bits_byte(q, n, b, i, bits = 1, run = 32, low = 2),
        where(i < 96, bits_byte(q, n, b, i - 32, bits = 2, run = 32, low = 0),
        where(i < 104, bits_byte(sc, n, b, i - 96, bits = 4, run = 8, low = 0),
        where(i < 108, bits_byte(sc, n, b, i - 104, bits = 2, run = 4, low = 4), half_byte(s[n, b, 16], i - 108))))))
}

# Rows of floats as Q3_K.
op q3_k_encode = encode_by_search<SEARCH = _q3_k_search, PACK = _q3_k_pack, BYTES = 110, G = 256>
# `q3_k_encode`, with error feedback.
op q3_k_feedback = search_feedback<SEARCH = _q3_k_search, PACK = _q3_k_pack, DECODE = q3_k_decode, BYTES = 110, G = 256>

fn _four_bits(a) = clamp(round(a), 0, 15)
fn _five_bits(a) = clamp(round(a), 0, 31)
const _margins: f32[4] = [-0.5, -0.1, 0.3, 0.7]

op _q4_k_search<X, NEAREST = _four_bits>(x: X[N, K], importance: f32[K]) -> (s: f16[N, K // 256, 2, 9]) {
    s = k_affine_search<NEAREST = NEAREST, G = 32, BITS = 6>(x, importance, _margins)
}
op _q5_k_search = _q4_k_search<NEAREST = _five_bits>

# Byte i of the 16 that start a block of Q4_K or Q5_K. The last four scales and minimums keep their top bits in the
# bytes of the first four.
fn _header(s, n, b, i) = where(i < 4, half_byte(s[n, b, i // 2, 8], i % 2),
    where(i < 12, i32(s[n, b, i // 4 - 1, i % 4]) | i32(s[n, b, i // 4 - 1, i % 4 + 4]) >> 4 << 6,
    i32(s[n, b, 0, i - 8]) & 15 | (i32(s[n, b, 1, i - 8]) & 15) << 4))

op _q4_k_pack<X>(x: X[N, 256 * B], s: f16[N, B, 2, 9]) -> (w: u8[N, B, 144]) {
    q = k_affine_codes<CODE = _four_bits, G = 32>(x, s)
    w[n, b, i] = u8(where(i < 16, _header(s, n, b, i), bits_byte(q, n, b, i - 16, bits = 4, run = 32, low = 0)))
}

# Rows of floats as Q4_K.
op q4_k_encode = encode_by_search<SEARCH = _q4_k_search, PACK = _q4_k_pack, BYTES = 144, G = 256>
# `q4_k_encode`, with error feedback.
op q4_k_feedback = search_feedback<SEARCH = _q4_k_search, PACK = _q4_k_pack, DECODE = q4_k_decode, BYTES = 144, G = 256>

op _q5_k_pack<X>(x: X[N, 256 * B], s: f16[N, B, 2, 9]) -> (w: u8[N, B, 176]) {
    q = k_affine_codes<CODE = _five_bits, G = 32>(x, s)
    w[n, b, i] = u8(where(i < 16, _header(s, n, b, i),
        where(i < 48, bits_byte(q, n, b, i - 16, bits = 1, run = 32, low = 4),
        bits_byte(q, n, b, i - 48, bits = 4, run = 32, low = 0))))
}

# Rows of floats as Q5_K.
op q5_k_encode = encode_by_search<SEARCH = _q5_k_search, PACK = _q5_k_pack, BYTES = 176, G = 256>
# `q5_k_encode`, with error feedback.
op q5_k_feedback = search_feedback<SEARCH = _q5_k_search, PACK = _q5_k_pack, DECODE = q5_k_decode, BYTES = 176, G = 256>

fn _six_bits(a) = clamp(round(a), -32, 31)
fn _q6_k_code(a) = _six_bits(a) + 32
const _q6_k_peaks: f32[16] = [
    -32.4, -31.9, -31.4, -30.9, -30.4, -29.9, -29.3, -28.7, -28.1, -27.5, -26.9, -26.2, -25.5, -35, -41, -50,
]

op _q6_k_search<X>(x: X[N, K], importance: f32[K]) -> (s: f16[N, K // 256, 17]) {
    s = k_scaled_search<NEAREST = _six_bits, G = 16, BITS = 8>(x, importance, _q6_k_peaks)
}

op _q6_k_pack<X>(x: X[N, 256 * B], s: f16[N, B, 17]) -> (w: u8[N, B, 210]) {
    q = k_scaled_codes<CODE = _q6_k_code, G = 16>(x, s)
    w[n, b, i] = u8(where(i < 128, bits_byte(q, n, b, i, bits = 4, run = 64, low = 0),
        where(i < 192, bits_byte(q, n, b, i - 128, bits = 2, run = 32, low = 4),
        where(i < 208, i32(s[n, b, i - 192]) & 255, half_byte(s[n, b, 16], i - 208)))))
}

# Rows of floats as Q6_K.
op q6_k_encode = encode_by_search<SEARCH = _q6_k_search, PACK = _q6_k_pack, BYTES = 210, G = 256>
# `q6_k_encode`, with error feedback.
op q6_k_feedback = search_feedback<SEARCH = _q6_k_search, PACK = _q6_k_pack, DECODE = q6_k_decode, BYTES = 210, G = 256>

format _iq4 = table(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
fn _iq4_entry(a) = f32(_iq4(a))
fn _iq4_code(a) = bitcast(u4, _iq4(a))
const _iq4_peaks: f32[8] = [-137, -127, -117, -107, 96, 105, 114, 123]

op _iq4_nl_search<X>(x: X[N, K], importance: f32[K]) -> (d: f16[N, K // 32]) {
    d = scaled_search<NEAREST = _iq4_entry>(x, importance, _iq4_peaks)
}

op _iq4_nl_pack<X>(x: X[N, 32 * B], d: f16[N, B]) -> (w: u8[N, B, 18]) {
    q = scaled_codes<CODE = _iq4_code>(x, d)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i), bits_byte(q, n, b, i - 2, bits = 4, run = 16, low = 0)))
}

# Rows of floats as IQ4_NL.
op iq4_nl_encode = encode_by_search<SEARCH = _iq4_nl_search, PACK = _iq4_nl_pack, BYTES = 18>

# Beside the feedback, a wider search costs little.
const _iq4_more_peaks: f32[20] = [
    -175, -158, -146, -138, -132, -127, -122, -116, -110, -104, -97, 89, 96, 102, 108, 113, 118, 124, 132, 145,
]
op _iq4_nl_wide_search<X>(x: X[N, K], importance: f32[K]) -> (d: f16[N, K // 32]) {
    d = scaled_search<NEAREST = _iq4_entry>(x, importance, _iq4_more_peaks)
}
# Rows of floats as IQ4_NL, with error feedback.
op iq4_nl_feedback = search_feedback<
    SEARCH = _iq4_nl_wide_search, PACK = _iq4_nl_pack, DECODE = iq4_nl_decode, BYTES = 18>

op _iq4_xs_search<X>(x: X[N, K], importance: f32[K]) -> (s: f16[N, K // 256, 9]) {
    s = k_scaled_search<NEAREST = _iq4_entry, G = 32, BITS = 6>(x, importance, _iq4_peaks)
}

op _iq4_xs_pack<X>(x: X[N, 256 * B], s: f16[N, B, 9]) -> (w: u8[N, B, 136]) {
    sc[n, b, j in 0..8] = u8(s[n, b, j] + 32)
    q = k_scaled_codes<CODE = _iq4_code, G = 32>(x, s)
    w[n, b, i] = u8(where(i < 2, half_byte(s[n, b, 8], i),
        where(i < 4, bits_byte(sc, n, b, i - 2, bits = 2, run = 1, low = 4),
        where(i < 8, bits_byte(sc, n, b, i - 4, bits = 4, run = 1, low = 0),
        bits_byte(q, n, b, i - 8, bits = 4, run = 16, low = 0)))))
}

# Rows of floats as IQ4_XS.
op iq4_xs_encode = encode_by_search<SEARCH = _iq4_xs_search, PACK = _iq4_xs_pack, BYTES = 136, G = 256>
# `iq4_xs_encode`, with error feedback.
op iq4_xs_feedback = search_feedback<
    SEARCH = _iq4_xs_search, PACK = _iq4_xs_pack, DECODE = iq4_xs_decode, BYTES = 136, G = 256>
