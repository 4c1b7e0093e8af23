# GGUF's K-quants: 256 weights a block, in groups whose scales are themselves quantized.

use "families.q"
use "fields.q"

op _q2_k(w: u8[N, B, 84])
    -> (code: i8[N, 256 * B], sc: i8[N, 16 * B], d: f16[N, B], mn: i8[N, 16 * B], dmin: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 80)
    dmin[n, b] = read_half(w, n, b, 82)
    sc[n, j] = i8(w[n, j // 16, j % 16] & 15)
    mn[n, j] = i8(w[n, j // 16, j % 16] >> 4)
    code[n, k] = i8(read_bits(w, n, k // 256, k % 256, at = 16, bits = 2, run = 32))
}

# Q2_K: codes of 2 bits, with a scale and a minimum of 4 bits for each 16.
op q2_k_decode = k_affine_decode<UNPACK = _q2_k, BYTES = 84, G = 16>
# x @ w.T + bias for Q2_K weights.
op q2_k_linear = decoded_linear<DECODE = q2_k_decode, BYTES = 84, G = 256>
# `q2_k_linear`, with x quantized to int8 in blocks of 256.
op q2_k_linear_int8 = k_affine_linear_int8<UNPACK = _q2_k, BYTES = 84, G = 16>
# The rows of a Q2_K table that `ids` names.
op q2_k_embedding = decoded_embedding<DECODE = q2_k_decode, BYTES = 84, G = 256>

op _q3_k(w: u8[N, B, 110]) -> (code: i8[N, 256 * B], sc: i8[N, 16 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 108)
    sc[n, j] = i8(
        read_bits(w, n, j // 16, j % 16, at = 96, bits = 4, run = 8)
        + 16 * read_bits(w, n, j // 16, j % 16, at = 104, bits = 2, run = 4) - 32)
    code[n, k] = i8(
        read_bits(w, n, k // 256, k % 256, at = 32, bits = 2, run = 32)
        + 4 * read_bits(w, n, k // 256, k % 256, at = 0, bits = 1, run = 32) - 4)
}

# Q3_K: codes of 3 bits, with a scale of 6 bits for each 16.
op q3_k_decode = k_scaled_decode<UNPACK = _q3_k, BYTES = 110, G = 16>
# x @ w.T + bias for Q3_K weights.
op q3_k_linear = decoded_linear<DECODE = q3_k_decode, BYTES = 110, G = 256>
# `q3_k_linear`, with x quantized to int8 in blocks of 256.
op q3_k_linear_int8 = k_scaled_linear_int8<UNPACK = _q3_k, BYTES = 110, G = 16>
# The rows of a Q3_K table that `ids` names.
op q3_k_embedding = decoded_embedding<DECODE = q3_k_decode, BYTES = 110, G = 256>

# Scale j (h = 0) or minimum j (h = 1). The last four keep their top bits in the bytes of the first four.
fn _six_bits(w, n, b, j, h) = i8(where(j < 4,
    w[n, b, 4 + 4 * h + j] & 63,
    w[n, b, 8 + j] >> 4 * h & 15 | w[n, b, 4 * h + j] >> 6 << 4))

op _q4_k(w: u8[N, B, 144])
    -> (code: i8[N, 256 * B], sc: i8[N, 8 * B], d: f16[N, B], mn: i8[N, 8 * B], dmin: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    dmin[n, b] = read_half(w, n, b, 2)
    sc[n, j] = _six_bits(w, n, j // 8, j % 8, 0)
    mn[n, j] = _six_bits(w, n, j // 8, j % 8, 1)
    code[n, k] = i8(read_bits(w, n, k // 256, k % 256, at = 16, bits = 4, run = 32))
}

# Q4_K: codes of 4 bits, with a scale and a minimum of 6 bits for each 32.
op q4_k_decode = k_affine_decode<UNPACK = _q4_k, BYTES = 144, G = 32>
# x @ w.T + bias for Q4_K weights.
op q4_k_linear = decoded_linear<DECODE = q4_k_decode, BYTES = 144, G = 256>
# `q4_k_linear`, with x quantized to int8 in blocks of 256.
op q4_k_linear_int8 = k_affine_linear_int8<UNPACK = _q4_k, BYTES = 144, G = 32>
# The rows of a Q4_K table that `ids` names.
op q4_k_embedding = decoded_embedding<DECODE = q4_k_decode, BYTES = 144, G = 256>

op _q5_k(w: u8[N, B, 176])
    -> (code: i8[N, 256 * B], sc: i8[N, 8 * B], d: f16[N, B], mn: i8[N, 8 * B], dmin: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    dmin[n, b] = read_half(w, n, b, 2)
    sc[n, j] = _six_bits(w, n, j // 8, j % 8, 0)
    mn[n, j] = _six_bits(w, n, j // 8, j % 8, 1)
    code[n, k] = i8(
        read_bits(w, n, k // 256, k % 256, at = 48, bits = 4, run = 32)
        + 16 * read_bits(w, n, k // 256, k % 256, at = 16, bits = 1, run = 32))
}

# Q5_K: codes of 5 bits, with a scale and a minimum of 6 bits for each 32.
op q5_k_decode = k_affine_decode<UNPACK = _q5_k, BYTES = 176, G = 32>
# x @ w.T + bias for Q5_K weights.
op q5_k_linear = decoded_linear<DECODE = q5_k_decode, BYTES = 176, G = 256>
# `q5_k_linear`, with x quantized to int8 in blocks of 256.
op q5_k_linear_int8 = k_affine_linear_int8<UNPACK = _q5_k, BYTES = 176, G = 32>
# The rows of a Q5_K table that `ids` names.
op q5_k_embedding = decoded_embedding<DECODE = q5_k_decode, BYTES = 176, G = 256>

op _q6_k(w: u8[N, B, 210]) -> (code: i8[N, 256 * B], sc: i8[N, 16 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 208)
    sc[n, j] = bitcast(i8, w[n, j // 16, 192 + j % 16])
    code[n, k] = i8(
        read_bits(w, n, k // 256, k % 256, at = 0, bits = 4, run = 64)
        + 16 * read_bits(w, n, k // 256, k % 256, at = 128, bits = 2, run = 32) - 32)
}

# Q6_K: codes of 6 bits, with a scale of 8 bits for each 16.
op q6_k_decode = k_scaled_decode<UNPACK = _q6_k, BYTES = 210, G = 16>
# x @ w.T + bias for Q6_K weights.
op q6_k_linear = decoded_linear<DECODE = q6_k_decode, BYTES = 210, G = 256>
# `q6_k_linear`, with x quantized to int8 in blocks of 256.
op q6_k_linear_int8 = k_scaled_linear_int8<UNPACK = _q6_k, BYTES = 210, G = 16>
# The rows of a Q6_K table that `ids` names.
op q6_k_embedding = decoded_embedding<DECODE = q6_k_decode, BYTES = 210, G = 256>
