# GGUF's TQ1_0. A byte is a fraction of 256 whose first base-3 digits are weights: five in each of 32 bytes, five in
# each of the next 16, and four in each of the last 4. Neighbouring weights are in neighbouring bytes.

use "families.q"
use "fields.q"
use "scale_checks.q"

const _powers: i32[8] = [1, 3, 9, 27, 81, 0, 0, 0]

# The byte that holds weight i, and which of its digits that is.
fn _byte(i) = where(i < 160, i % 32, where(i < 240, 32 + i % 16, 48 + i % 4))
fn _place(i) = where(i < 160, i // 32, where(i < 240, (i // 16 - 10) % 8, i // 4 % 4))

# The weight that is digit p of byte i.
fn _weight(i, p) = where(i < 32, 32 * p + i, where(i < 48, 128 + 16 * p + i, 192 + 4 * p + i))

op _tq1_0(w: u8[N, B, 54]) -> (code: i8[N, 256 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 52)
    code[n, k] = i8(((w[n, k // 256, _byte(k % 256)] * _powers[_place(k % 256)] & 255) * 3 >> 8) - 1)
}

# TQ1_0: 256 weights of -1, 0 and 1 in 52 bytes, and an f16 scale.
op tq1_0_decode = scaled_decode<UNPACK = _tq1_0, BYTES = 54, G = 256>
# x @ w.T + bias for TQ1_0 weights.
op tq1_0_linear = decoded_linear<DECODE = tq1_0_decode, BYTES = 54, G = 256>
# `tq1_0_linear`, with x quantized to int8 in blocks of 256.
op tq1_0_linear_int8 = scaled_linear_int8<UNPACK = _tq1_0, BYTES = 54, G = 256>
# The rows of a TQ1_0 table that `ids` names.
op tq1_0_embedding = decoded_embedding<DECODE = tq1_0_decode, BYTES = 54, G = 256>

# Rows of floats as TQ1_0. The largest magnitude in a block becomes 1.
op tq1_0_encode<X>(x: X[*N, K]) -> (w: u8[*N, K // 256, 54]) {
    require K % 256 == 0, "the rows must be whole blocks"
    d[n, b in 0..K // 256] = max[k in block(b, 256)](abs(f32(x[n, k])))
    check_scales(x, d)
    r[n, b] = where(d[n, b] == 0, 0.0, 1 / d[n, b])
    digit[n, b, i in 0..260] = where(i < 256, i8(x[n, 256 * b + i] * r[n, b], round = away) + 1, 0)
    number[n, b, i in 0..52] = dot[p in 0..5](digit[n, b, _weight(i, p)], _powers[4 - p])
    w[n, b, i in 0..54] = u8(where(i < 52, cdiv(number[n, b, i] * 256, 243), half_byte(d[n, b], i - 52)))
}
