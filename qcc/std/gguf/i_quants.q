# GGUF's IQ formats of 1 to 3 bits: 256 weights a block, of which each 8 or 4 are an entry of a code book.
# ggml's fractions are moved into d, so that the codes and the groups' scales are integers. No product rounds.

use "families.q"
use "fields.q"
use "grids.q"

const _iq2_levels: i8[4] = [8, 25, 43, 43]
const _iq3_levels: i8[8] = [4, 12, 20, 28, 36, 44, 52, 62]

fn _pair(w, n, b, at) = w[n, b, at] | w[n, b, at + 1] << 8

# Weight k's digit of an entry.
fn _of_eight(entry, k) = entry >> k % 8 * 2 & 3
fn _of_four(entry, k) = entry >> k % 4 * 3 & 7

# Field i of the four of 7 bits that start at byte `at`.
fn _seven_bits(w, n, b, i, at) = (_pair(w, n, b, at) | _pair(w, n, b, at + 2) << 16) >> 7 * i & 127

# Seven signs and an eighth, which makes the number of negative weights even.
fn _with_parity(signs) = signs | (popcount(signs) & 1) << 7

fn _signed(level, signs, k) = i8(level * (1 - 2 * (signs >> k % 8 & 1)))

# 8 times a digit of -1, 0 or 1 that is moved by an eighth, up or down.
fn _shifted(digit, is_down) = i8(where(is_down, 8 * digit - 9, 8 * digit - 7))

op _iq1_s(w: u8[N, B, 50]) -> (code: i8[N, 256 * B], sc: i8[N, 8 * B], d: f32[N, B]) {
    d[n, b] = read_half(w, n, b, 0) * 0.125
    high[n, j in 0..8 * B] = _pair(w, n, j // 8, 34 + j % 8 * 2)
    sc[n, j] = i8(2 * (high[n, j] >> 12 & 7) + 1)
    entry[n, e in 0..32 * B] = iq1_grid[w[n, e // 32, 2 + e % 32] | (high[n, e // 4] >> e % 4 * 3 & 7) << 8]
    code[n, k] = _shifted(_of_eight(entry[n, k // 8], k), high[n, k // 32] >> 15)
}

# IQ1_S: 11 bits for 8 ternary weights, with a scale of 3 bits and a shift for each 32.
op iq1_s_decode = k_scaled_decode<UNPACK = _iq1_s, BYTES = 50, G = 32>
# x @ w.T + bias for IQ1_S weights.
op iq1_s_linear = decoded_linear<DECODE = iq1_s_decode, BYTES = 50, G = 256>
# `iq1_s_linear`, with x quantized to int8 in blocks of 256.
op iq1_s_linear_int8 = k_scaled_linear_int8<UNPACK = _iq1_s, BYTES = 50, G = 32>
# The rows of an IQ1_S table that `ids` names.
op iq1_s_embedding = decoded_embedding<DECODE = iq1_s_decode, BYTES = 50, G = 256>

op _iq1_m(w: u8[N, B, 56]) -> (code: i8[N, 256 * B], sc: i8[N, 16 * B], d: f32[N, B]) {
    d[n, b] = 0.125 * bitcast(f16, u16(
        w[n, b, 49] >> 4 | w[n, b, 51] & 240 | w[n, b, 53] >> 4 << 8 | w[n, b, 55] >> 4 << 12))
    sc[n, j] = i8(2 * (_pair(w, n, j // 16, 48 + j % 16 // 4 * 2) >> j % 4 * 3 & 7) + 1)
    high[n, e in 0..32 * B] = read_bits(w, n, e // 32, e % 32, at = 32, bits = 4, run = 1)
    entry[n, e] = iq1_grid[w[n, e // 32, e % 32] | (high[n, e] & 7) << 8]
    code[n, k] = _shifted(_of_eight(entry[n, k // 8], k), high[n, k // 8] >> 3)
}

# IQ1_M: 11 bits and a shift for 8 ternary weights, with a scale of 3 bits for each 16.
op iq1_m_decode = k_scaled_decode<UNPACK = _iq1_m, BYTES = 56, G = 16>
# x @ w.T + bias for IQ1_M weights.
op iq1_m_linear = decoded_linear<DECODE = iq1_m_decode, BYTES = 56, G = 256>
# `iq1_m_linear`, with x quantized to int8 in blocks of 256.
op iq1_m_linear_int8 = k_scaled_linear_int8<UNPACK = _iq1_m, BYTES = 56, G = 16>
# The rows of an IQ1_M table that `ids` names.
op iq1_m_embedding = decoded_embedding<DECODE = iq1_m_decode, BYTES = 56, G = 256>

op _iq2_xxs(w: u8[N, B, 66]) -> (code: i8[N, 256 * B], sc: i8[N, 8 * B], d: f32[N, B]) {
    d[n, b] = read_half(w, n, b, 0) * 0.125
    sc[n, j] = i8(2 * (w[n, j // 8, 9 + j % 8 * 8] >> 4) + 1)
    entry[n, e in 0..32 * B] = iq2_xxs_grid[w[n, e // 32, 2 + e % 32 // 4 * 8 + e % 4]]
    signs[n, e in 0..32 * B] = _with_parity(_seven_bits(w, n, e // 32, e % 4, at = 6 + e % 32 // 4 * 8))
    code[n, k] = _signed(_iq2_levels[_of_eight(entry[n, k // 8], k)], signs[n, k // 8], k)
}

# IQ2_XXS: 8 bits and 7 signs for 8 weights, with a scale of 4 bits for each 32.
op iq2_xxs_decode = k_scaled_decode<UNPACK = _iq2_xxs, BYTES = 66, G = 32>
# x @ w.T + bias for IQ2_XXS weights.
op iq2_xxs_linear = decoded_linear<DECODE = iq2_xxs_decode, BYTES = 66, G = 256>
# `iq2_xxs_linear`, with x quantized to int8 in blocks of 256.
op iq2_xxs_linear_int8 = k_scaled_linear_int8<UNPACK = _iq2_xxs, BYTES = 66, G = 32>
# The rows of an IQ2_XXS table that `ids` names.
op iq2_xxs_embedding = decoded_embedding<DECODE = iq2_xxs_decode, BYTES = 66, G = 256>

op _iq2_xs(w: u8[N, B, 74]) -> (code: i8[N, 256 * B], sc: i8[N, 16 * B], d: f32[N, B]) {
    d[n, b] = read_half(w, n, b, 0) * 0.125
    sc[n, j] = i8(2 * read_bits(w, n, j // 16, j % 16, at = 66, bits = 4, run = 1) + 1)
    high[n, e in 0..32 * B] = w[n, e // 32, 3 + e % 32 * 2]
    entry[n, e] = iq2_xs_grid[w[n, e // 32, 2 + e % 32 * 2] | (high[n, e] & 1) << 8]
    code[n, k] = _signed(_iq2_levels[_of_eight(entry[n, k // 8], k)], _with_parity(high[n, k // 8] >> 1), k)
}

# IQ2_XS: 9 bits and 7 signs for 8 weights, with a scale of 4 bits for each 16.
op iq2_xs_decode = k_scaled_decode<UNPACK = _iq2_xs, BYTES = 74, G = 16>
# x @ w.T + bias for IQ2_XS weights.
op iq2_xs_linear = decoded_linear<DECODE = iq2_xs_decode, BYTES = 74, G = 256>
# `iq2_xs_linear`, with x quantized to int8 in blocks of 256.
op iq2_xs_linear_int8 = k_scaled_linear_int8<UNPACK = _iq2_xs, BYTES = 74, G = 16>
# The rows of an IQ2_XS table that `ids` names.
op iq2_xs_embedding = decoded_embedding<DECODE = iq2_xs_decode, BYTES = 74, G = 256>

op _iq2_s(w: u8[N, B, 82]) -> (code: i8[N, 256 * B], sc: i8[N, 16 * B], d: f32[N, B]) {
    d[n, b] = read_half(w, n, b, 0) * 0.125
    sc[n, j] = i8(2 * read_bits(w, n, j // 16, j % 16, at = 74, bits = 4, run = 1) + 1)
    entry[n, e in 0..32 * B] = iq2_s_grid[
        w[n, e // 32, 2 + e % 32] | read_bits(w, n, e // 32, e % 32, at = 66, bits = 2, run = 1) << 8]
    code[n, k] = _signed(_iq2_levels[_of_eight(entry[n, k // 8], k)], w[n, k // 256, 34 + k % 256 // 8], k)
}

# IQ2_S: 10 bits and 8 signs for 8 weights, with a scale of 4 bits for each 16.
op iq2_s_decode = k_scaled_decode<UNPACK = _iq2_s, BYTES = 82, G = 16>
# x @ w.T + bias for IQ2_S weights.
op iq2_s_linear = decoded_linear<DECODE = iq2_s_decode, BYTES = 82, G = 256>
# `iq2_s_linear`, with x quantized to int8 in blocks of 256.
op iq2_s_linear_int8 = k_scaled_linear_int8<UNPACK = _iq2_s, BYTES = 82, G = 16>
# The rows of an IQ2_S table that `ids` names.
op iq2_s_embedding = decoded_embedding<DECODE = iq2_s_decode, BYTES = 82, G = 256>

op _iq3_xxs(w: u8[N, B, 98]) -> (code: i8[N, 256 * B], sc: i8[N, 8 * B], d: f32[N, B]) {
    d[n, b] = read_half(w, n, b, 0) * 0.25
    sc[n, j] = i8(2 * (w[n, j // 8, 69 + j % 8 * 4] >> 4) + 1)
    entry[n, e in 0..64 * B] = iq3_xxs_grid[w[n, e // 64, 2 + e % 64]]
    signs[n, e in 0..32 * B] = _with_parity(_seven_bits(w, n, e // 32, e % 4, at = 66 + e % 32 // 4 * 4))
    code[n, k] = _signed(_iq3_levels[_of_four(entry[n, k // 4], k)], signs[n, k // 8], k)
}

# IQ3_XXS: 8 bits for 4 weights and 7 signs for 8, with a scale of 4 bits for each 32.
op iq3_xxs_decode = k_scaled_decode<UNPACK = _iq3_xxs, BYTES = 98, G = 32>
# x @ w.T + bias for IQ3_XXS weights.
op iq3_xxs_linear = decoded_linear<DECODE = iq3_xxs_decode, BYTES = 98, G = 256>
# `iq3_xxs_linear`, with x quantized to int8 in blocks of 256.
op iq3_xxs_linear_int8 = k_scaled_linear_int8<UNPACK = _iq3_xxs, BYTES = 98, G = 32>
# The rows of an IQ3_XXS table that `ids` names.
op iq3_xxs_embedding = decoded_embedding<DECODE = iq3_xxs_decode, BYTES = 98, G = 256>

op _iq3_s(w: u8[N, B, 110]) -> (code: i8[N, 256 * B], sc: i8[N, 8 * B], d: f32[N, B]) {
    d[n, b] = read_half(w, n, b, 0)
    sc[n, j] = i8(2 * read_bits(w, n, j // 8, j % 8, at = 106, bits = 4, run = 1) + 1)
    entry[n, e in 0..64 * B] = iq3_s_grid[
        w[n, e // 64, 2 + e % 64] | read_bits(w, n, e // 64, e % 64, at = 66, bits = 1, run = 1) << 8]
    code[n, k] = _signed(2 * _of_four(entry[n, k // 4], k) + 1, w[n, k // 256, 74 + k % 256 // 8], k)
}

# IQ3_S: 9 bits and 4 signs for 4 weights, with a scale of 4 bits for each 32.
op iq3_s_decode = k_scaled_decode<UNPACK = _iq3_s, BYTES = 110, G = 32>
# x @ w.T + bias for IQ3_S weights.
op iq3_s_linear = decoded_linear<DECODE = iq3_s_decode, BYTES = 110, G = 256>
# `iq3_s_linear`, with x quantized to int8 in blocks of 256.
op iq3_s_linear_int8 = k_scaled_linear_int8<UNPACK = _iq3_s, BYTES = 110, G = 32>
# The rows of an IQ3_S table that `ids` names.
op iq3_s_embedding = decoded_embedding<DECODE = iq3_s_decode, BYTES = 110, G = 256>
