# Weights of -1, 0 and 1 at 1.69 bits each: a byte is five base-3 digits, and 52 bytes and an f16 scale are 256 weights.

use std

const _powers: i32[5] = [1, 3, 9, 27, 81]

fn _digit(w, n, b, i) = w[n, b, i // 5] // _powers[i % 5] % 3

op _unpack(w: u8[N, B, 54]) -> (code: i8[N, 256 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 52)
    code[n, k] = i8(_digit(w, n, k // 256, k % 256) - 1)
}

op ternary_decode = scaled_decode<UNPACK = _unpack, BYTES = 54, G = 256>
op ternary_linear = decoded_linear<DECODE = ternary_decode, BYTES = 54, G = 256>
op ternary_linear_int8 = scaled_linear_int8<UNPACK = _unpack, BYTES = 54, G = 256>

# The scale is the mean magnitude, as in BitNet.
op ternary_encode<X>(x: X[N, K]) -> (w: u8[N, K // 256, 54]) {
    require K % 256 == 0
    d[n, b in 0..K // 256] = f16(mean[k in block(b, 256)](abs(x[n, k])))
    digit[n, b, i in 0..260] = where(i < 256, clamp(i8(x[n, 256 * b + i] / d[n, b]), -1, 1) + 1, 0)
    w[n, b, i] = u8(where(i < 52, dot[p](digit[n, b, 5 * i + p], _powers[p]), half_byte(d[n, b], i - 52)))
}
