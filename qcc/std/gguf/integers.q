# GGUF's formats of plain integers with one scale a block.

use "../experts.q"
use "families.q"
use "fields.q"

op _q8_0(w: u8[N, B, 34]) -> (code: i8[N, 32 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    code[n, k] = bitcast(i8, w[n, k // 32, 2 + k % 32])
}

# Q8_0: an f16 scale and 32 signed bytes.
op q8_0_decode = scaled_decode<UNPACK = _q8_0, BYTES = 34>
# x @ w.T + bias for Q8_0 weights.
op q8_0_linear = decoded_linear<DECODE = q8_0_decode, BYTES = 34>
# `q8_0_linear`, with x quantized to int8 in blocks of 32.
op q8_0_linear_int8 = scaled_linear_int8<UNPACK = _q8_0, BYTES = 34>
# The rows of a Q8_0 table that `ids` names.
op q8_0_embedding = decoded_embedding<DECODE = q8_0_decode, BYTES = 34>

op _q4_0(w: u8[N, B, 18]) -> (code: i8[N, 32 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    code[n, k] = i8(read_bits(w, n, k // 32, k % 32, at = 2, bits = 4, run = 16) - 8)
}

# Q4_0: an f16 scale and 32 codes of 4 bits, which stand for -8 to 7.
op q4_0_decode = scaled_decode<UNPACK = _q4_0, BYTES = 18>
# x @ w.T + bias for Q4_0 weights.
op q4_0_linear = decoded_linear<DECODE = q4_0_decode, BYTES = 18>
# `q4_0_linear`, with x quantized to int8 in blocks of 32.
op q4_0_linear_int8 = scaled_linear_int8<UNPACK = _q4_0, BYTES = 18>
# The rows of a Q4_0 table that `ids` names.
op q4_0_embedding = decoded_embedding<DECODE = q4_0_decode, BYTES = 18>
# `routed_experts` for Q4_0 weights.
op q4_0_experts = decoded_experts<DECODE = q4_0_decode, BYTES = 18>
# `q4_0_experts`, with x quantized to int8 in blocks of 32.
op q4_0_experts_int8 = scaled_experts_int8<UNPACK = _q4_0, BYTES = 18>

op _q4_1(w: u8[N, B, 20]) -> (code: i8[N, 32 * B], d: f16[N, B], low: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    low[n, b] = read_half(w, n, b, 2)
    code[n, k] = i8(read_bits(w, n, k // 32, k % 32, at = 4, bits = 4, run = 16))
}

# Q4_1: an f16 scale, an f16 minimum and 32 codes of 4 bits.
op q4_1_decode = affine_decode<UNPACK = _q4_1, BYTES = 20>
# x @ w.T + bias for Q4_1 weights.
op q4_1_linear = decoded_linear<DECODE = q4_1_decode, BYTES = 20>
# `q4_1_linear`, with x quantized to int8 in blocks of 32.
op q4_1_linear_int8 = affine_linear_int8<UNPACK = _q4_1, BYTES = 20>
# The rows of a Q4_1 table that `ids` names.
op q4_1_embedding = decoded_embedding<DECODE = q4_1_decode, BYTES = 20>

op _q5_0(w: u8[N, B, 22]) -> (code: i8[N, 32 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    code[n, k] = i8(
        read_bits(w, n, k // 32, k % 32, at = 6, bits = 4, run = 16)
        + 16 * read_bits(w, n, k // 32, k % 32, at = 2, bits = 1, run = 1) - 16)
}

# Q5_0: an f16 scale and 32 codes of 5 bits, which stand for -16 to 15.
op q5_0_decode = scaled_decode<UNPACK = _q5_0, BYTES = 22>
# x @ w.T + bias for Q5_0 weights.
op q5_0_linear = decoded_linear<DECODE = q5_0_decode, BYTES = 22>
# `q5_0_linear`, with x quantized to int8 in blocks of 32.
op q5_0_linear_int8 = scaled_linear_int8<UNPACK = _q5_0, BYTES = 22>
# The rows of a Q5_0 table that `ids` names.
op q5_0_embedding = decoded_embedding<DECODE = q5_0_decode, BYTES = 22>

op _q5_1(w: u8[N, B, 24]) -> (code: i8[N, 32 * B], d: f16[N, B], low: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    low[n, b] = read_half(w, n, b, 2)
    code[n, k] = i8(
        read_bits(w, n, k // 32, k % 32, at = 8, bits = 4, run = 16)
        + 16 * read_bits(w, n, k // 32, k % 32, at = 4, bits = 1, run = 1))
}

# Q5_1: an f16 scale, an f16 minimum and 32 codes of 5 bits.
op q5_1_decode = affine_decode<UNPACK = _q5_1, BYTES = 24>
# x @ w.T + bias for Q5_1 weights.
op q5_1_linear = decoded_linear<DECODE = q5_1_decode, BYTES = 24>
# `q5_1_linear`, with x quantized to int8 in blocks of 32.
op q5_1_linear_int8 = affine_linear_int8<UNPACK = _q5_1, BYTES = 24>
# The rows of a Q5_1 table that `ids` names.
op q5_1_embedding = decoded_embedding<DECODE = q5_1_decode, BYTES = 24>

op _tq2_0(w: u8[N, B, 66]) -> (code: i8[N, 256 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 64)
    code[n, k] = i8(read_bits(w, n, k // 256, k % 256, at = 0, bits = 2, run = 32) - 1)
}

# TQ2_0: 256 codes of 2 bits, which stand for -1, 0 and 1, and an f16 scale.
op tq2_0_decode = scaled_decode<UNPACK = _tq2_0, BYTES = 66, G = 256>
# x @ w.T + bias for TQ2_0 weights.
op tq2_0_linear = decoded_linear<DECODE = tq2_0_decode, BYTES = 66, G = 256>
# `tq2_0_linear`, with x quantized to int8 in blocks of 256.
op tq2_0_linear_int8 = scaled_linear_int8<UNPACK = _tq2_0, BYTES = 66, G = 256>
# The rows of a TQ2_0 table that `ids` names.
op tq2_0_embedding = decoded_embedding<DECODE = tq2_0_decode, BYTES = 66, G = 256>
