# Mamba's short convolution over time.
op causal_taps(x: f32[T, C], w: f32[C, 4], bias: f32[C]) -> (y: f32[T, C]) {
    h[t in 0..T, c] = bias[c] + sum[s](where(t + s >= 3, x[t + s - 3, c], 0) * w[c, s])
    y[t, c] = h[t, c] * sigmoid(h[t, c])
}

# ConvNeXt's, channels last.
op depthwise_7x7(x: f32[B, H, W, C], w: f32[7, 7, C]) -> (y: f32[B, H, W, C]) {
    y[b, i, j, c] = dot[r, s](w[r, s, c], where(
        i + r >= 3 and i + r < H + 3 and j + s >= 3 and j + s < W + 3, x[b, i + r - 3, j + s - 3, c], 0))
}
