use "matmuls.q"

# Weights as int8, with a scale for each output.
op quantize_weights<X>(w: X[N, K]) -> (q: i8[N, K], scale: f32[N]) {
    q, scale = dynamic_quant(w)
}

# How a decoder layer starts: RMSNorm, int8 quantization of each token, and a W8A8 projection.
op project<X>(x: X[*T, H], gamma: X[H], eps: f32, w: i8[N, H], w_scale: f32[N], bias: f32[N] = 0)
    -> (y: f32[*T, N]) {
    rms[t] = sqrt(mean[h](x[t, h] * x[t, h]) + eps)
    normed[t, h] = x[t, h] / rms[t] * gamma[h]
    q, x_scale = dynamic_quant(normed)
    y = w8a8<Y = f32>(q, w, x_scale, w_scale, bias)
}
