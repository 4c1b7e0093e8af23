# A 3-bit format that the library lacks, at 3.5 bits a weight: an f16 scale, then 32 codes that stand for -4 to 3.
# Eight codes fill three bytes, so some of them straddle two.

use std

fn _three_bytes(w, n, b, at) = w[n, b, at] | w[n, b, at + 1] << 8 | w[n, b, at + 2] << 16

op _unpack(w: u8[N, B, 14]) -> (code: i8[N, 32 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    code[n, k] = i8((_three_bytes(w, n, k // 32, 2 + k % 32 // 8 * 3) >> k % 8 * 3 & 7) - 4)
}

op three_bit_decode = scaled_decode<UNPACK = _unpack, BYTES = 14>
op three_bit_linear = decoded_linear<DECODE = three_bit_decode, BYTES = 14>
op three_bit_linear_int8 = scaled_linear_int8<UNPACK = _unpack, BYTES = 14>

op three_bit_encode<X>(x: X[N, K]) -> (w: u8[N, K // 32, 14]) {
    require K % 32 == 0
    d[n, b in 0..K // 32] = f16(x[n, argmax[k in block(b, 32)](abs(x[n, k]))] / -4)
    code[n, k] = clamp(i8(x[n, k] / d[n, k // 32]), -4, 3) + 4
    eight[n, j in 0..K // 8] = sum[i in 0..8](code[n, 8 * j + i] << 3 * i)
    w[n, b, i] = u8(where(i < 2, half_byte(d[n, b], i), eight[n, 4 * b + (i - 2) // 3] >> (i - 2) % 3 * 8 & 255))
}
