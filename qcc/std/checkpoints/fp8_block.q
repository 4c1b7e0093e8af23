# Block FP8, as in DeepSeek-V3: a scale (weight_scale_inv) for each G x G tile. Tiles at an edge may be short.

use "../blocks.q"
use "../linear.q"

# Block FP8 weights.
op fp8_block_decode<Q, G = 128, S = f32>(code: Q[N, K], scale: S[cdiv(N, G), cdiv(K, G)]) -> (y: f32[N, K]) {
    require G > 0, "G must be positive"
    require S.max > 255, "the scales must be floats"
    y[n, k] = code[n, k] * scale[n // G, k // G]
}

# A matrix of floats as block FP8: each tile's peak becomes Q.max.
op fp8_block_encode<X, Q = e4m3, G = 128>(x: X[N, K]) -> (code: Q[N, K], scale: f32[cdiv(N, G), cdiv(K, G)]) {
    code, scale = tile_quantize<Q = Q, R = G, C = G>(x)
}

# x @ w.T + bias for block FP8 weights.
op fp8_block_linear<X, Q, Y = f32, G = 128, S = f32, T = f32>(
    x: X[*M, K], code: Q[N, K], scale: S[cdiv(N, G), cdiv(K, G)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    v = fp8_block_decode<G = G>(code, scale)
    wide[n] = f32(bias[n])
    y = linear(x, v, wide)
}

# `fp8_block_linear`, with x quantized to int8 in blocks of G. The products are still floats, so it is no faster.
op fp8_block_linear_int8<X, Q, Y = f32, G = 128, S = f32, T = f32>(
    x: X[*M, K], code: Q[N, K], scale: S[cdiv(N, G), cdiv(K, G)], bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    require S.max > 255, "the scales must be floats"
    d[n in 0..N, b] = scale[n // G, b]
    wide[n] = f32(bias[n])
    y = linear_int8<G = G>(x, code, d, wide)
}
