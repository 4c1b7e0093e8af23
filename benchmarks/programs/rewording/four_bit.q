# A layer of 4-bit weights, with a scale for each 32, on activations that it quantizes.

use std

op named(x: f32[M, K], code: u4[N, K], d: f16[N, cdiv(K, 32)]) -> (y: f32[M, N]) {
    q, s = quantize_groups(x)
    w[n, k] = code[n, k] - 8
    part[m, n, b] = dot[k in block(b, 32)](q[m, k], w[n, k])
    scale[m, n, b] = s[m, b] * d[n, b]
    y[m, n] = dot[b](scale[m, n, b], part[m, n, b])
}

op inlined(x: f32[M, K], code: u4[N, K], d: f16[N, cdiv(K, 32)]) -> (y: f32[M, N]) {
    q, s = quantize_groups(x)
    y[m, n] = dot[b](s[m, b] * d[n, b], dot[k in block(b, 32)](q[m, k], code[n, k] - 8))
}

op swapped(x: f32[M, K], code: u4[N, K], d: f16[N, cdiv(K, 32)]) -> (y: f32[M, N]) {
    q, s = quantize_groups(x)
    y[m, n] = dot[b](dot[k in block(b, 32)](code[n, k] - 8, q[m, k]), d[n, b] * s[m, b])
}

op other_sizes(x: f32[M, 32 * B], code: u4[N, 32 * B], d: f16[N, B]) -> (y: f32[M, N]) {
    q, s = quantize_groups(x)
    y[m, n] = dot[b](s[m, b] * d[n, b], dot[i in 0..32](q[m, 32 * b + i], code[n, 32 * b + i] - 8))
}
