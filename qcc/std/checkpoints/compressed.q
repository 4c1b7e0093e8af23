# compressed-tensors' pack-quantized int4: eight codes to an i32 along the inputs, and (code - zero) * scale for
# each G inputs. The zero points are packed along the outputs; left out, the weights are symmetric.

use "../linear.q"
use "groups.q"

const _EIGHTS = bitcast(i32, u32(0x88888888))

fn _nibble(word, i) = word >> i % 8 * 4 & 15

fn _code(packed, zero, n, k, G) = _nibble(packed[n, k // 8], k) - _nibble(zero[n // 8, group_number(k, G)], n)

# compressed-tensors weights, with the padding of their last word.
op compressed_int4_decode<S, G = 128>(
    packed: i32[N, W], scale: S[N, group_count(8 * W, G)], zero: i32[cdiv(N, 8), group_count(8 * W, G)] = _EIGHTS
) -> (y: f32[N, 8 * W]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    y[n, k] = _code(packed, zero, n, k, G) * scale[n, group_number(k, G)]
}

# x @ w.T + bias for compressed-tensors weights.
op compressed_int4_linear<X, S, Y = f32, G = 128, T = f32>(
    x: X[*M, K], packed: i32[N, W], scale: S[N, group_count(8 * W, G)],
    zero: i32[cdiv(N, 8), group_count(8 * W, G)] = _EIGHTS, bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require cdiv(K, 8) == W
    padded[m, k in 0..8 * W] = where(k < K, x[m, k], 0)
    v = compressed_int4_decode<G = G>(packed, scale, zero)
    wide[n] = f32(bias[n])
    y = linear(padded, v, wide)
}

# `compressed_int4_linear`, with x quantized to int8 in blocks of G.
op compressed_int4_linear_int8<X, S, Y = f32, G = 128, T = f32>(
    x: X[*M, K], packed: i32[N, W], scale: S[N, group_count(8 * W, G)],
    zero: i32[cdiv(N, 8), group_count(8 * W, G)] = _EIGHTS, bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require G > 0 or G == -1, "G must be positive, or -1 for one group in a row"
    require cdiv(K, 8) == W
    padded[m, k in 0..8 * W] = where(k < K, x[m, k], 0)
    code[n, k in 0..8 * W] = _code(packed, zero, n, k, G)
    wide[n] = f32(bias[n])
    y = linear_int8<G = group_length(8 * W, G)>(padded, code, scale, wide)
}
