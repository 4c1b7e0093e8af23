# GGUF's formats whose 4-bit codes choose from a table of small integers.

use "families.q"
use "fields.q"

const _iq4: i8[16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
const _twice_e2m1: i8[16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]

op _iq4_nl(w: u8[N, B, 18]) -> (code: i8[N, 32 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    code[n, k] = _iq4[read_bits(w, n, k // 32, k % 32, at = 2, bits = 4, run = 16)]
}

# IQ4_NL: an f16 scale and 32 codes.
op iq4_nl_decode = scaled_decode<UNPACK = _iq4_nl, BYTES = 18>
# x @ w.T + bias for IQ4_NL weights.
op iq4_nl_linear = decoded_linear<DECODE = iq4_nl_decode, BYTES = 18>
# `iq4_nl_linear`, with x quantized to int8 in blocks of 32.
op iq4_nl_linear_int8 = scaled_linear_int8<UNPACK = _iq4_nl, BYTES = 18>
# The rows of an IQ4_NL table that `ids` names.
op iq4_nl_embedding = decoded_embedding<DECODE = iq4_nl_decode, BYTES = 18>

op _iq4_xs(w: u8[N, B, 136]) -> (code: i8[N, 256 * B], sc: i8[N, 8 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    sc[n, j] = i8(
        read_bits(w, n, j // 8, j % 8, at = 4, bits = 4, run = 1)
        + 16 * read_bits(w, n, j // 8, j % 8, at = 2, bits = 2, run = 1) - 32)
    code[n, k] = _iq4[read_bits(w, n, k // 256, k % 256, at = 8, bits = 4, run = 16)]
}

# IQ4_XS: an f16 scale and 256 codes, with a scale of 6 bits for each 32.
op iq4_xs_decode = k_scaled_decode<UNPACK = _iq4_xs, BYTES = 136, G = 32>
# x @ w.T + bias for IQ4_XS weights.
op iq4_xs_linear = decoded_linear<DECODE = iq4_xs_decode, BYTES = 136, G = 256>
# `iq4_xs_linear`, with x quantized to int8 in blocks of 256.
op iq4_xs_linear_int8 = k_scaled_linear_int8<UNPACK = _iq4_xs, BYTES = 136, G = 32>
# The rows of an IQ4_XS table that `ids` names.
op iq4_xs_embedding = decoded_embedding<DECODE = iq4_xs_decode, BYTES = 136, G = 256>

op _mxfp4(w: u8[N, B, 17]) -> (code: i8[N, 32 * B], d: f32[N, B]) {
    d[n, b] = bitcast(e8m0, w[n, b, 0]) * 0.5
    code[n, k] = _twice_e2m1[read_bits(w, n, k // 32, k % 32, at = 1, bits = 4, run = 16)]
}

# MXFP4: an e8m0 scale and 32 e2m1 codes. The scale 255 is NaN.
op mxfp4_decode = scaled_decode<UNPACK = _mxfp4, BYTES = 17>
# x @ w.T + bias for MXFP4 weights.
op mxfp4_linear = decoded_linear<DECODE = mxfp4_decode, BYTES = 17>
# `mxfp4_linear`, with x quantized to int8 in blocks of 32.
op mxfp4_linear_int8 = scaled_linear_int8<UNPACK = _mxfp4, BYTES = 17>
# The rows of an MXFP4 table that `ids` names.
op mxfp4_embedding = decoded_embedding<DECODE = mxfp4_decode, BYTES = 17>
