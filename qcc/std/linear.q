# Linear layers, x @ w.T + bias, on weights that are already unpacked. Each format's layers end in these.

use "wide.q"

# Float activations as they are.
op linear<X, W, Y = f32>(x: X[*M, K], w: W[N, K], bias: f32[N] = -0.0) -> (y: Y[*M, N]) {
    y[m, n] = Y(
        where(is_byte(X) and is_byte(W), dot[k](x[m, k], w[n, k]), dot[k](widen(x[m, k]), w[n, k])) + bias[n])
}

# Activations as int8, with a scale for each G of them.
op quantize_groups<X, G = 32>(x: X[*M, K]) -> (q: i8[*M, K], s: f32[*M, cdiv(K, G)]) {
    s[m, b] = max[k in block(b, G)](abs(f32(x[m, k]))) / 127
    q[m, k] = i8(x[m, k] / s[m, k // G])
}

# Weights d * code, with a d for each G codes. The activations are quantized in the same groups.
op linear_int8<X, C, D = f32, Y = f32, G = 32>(
    x: X[*M, K], code: C[N, K], d: D[N, cdiv(K, G)] = 1, bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    q, s = quantize_groups<G = G>(x)
    y[m, n] = Y(dot[b](s[m, b] * d[n, b], where(
        is_byte(C),
        dot[k in block(b, G)](q[m, k], code[n, k]),
        dot[k in block(b, G)](widen(q[m, k]), code[n, k]))) + bias[n])
}
