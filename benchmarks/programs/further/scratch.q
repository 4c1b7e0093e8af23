# A batch of queries on an encoder's output, with tokens before heads.
op cross_attention(q: f32[B, T, H, D], k: f32[B, S, H, D], v: f32[B, S, H, D]) -> (y: f32[B, T, H, D]) {
    s[b, h, t, j] = dot[d](q[b, t, h, d], k[b, j, h, d]) / sqrt(D)
    top[b, h, t] = max[j](s[b, h, t, j])
    e[b, h, t, j] = exp(s[b, h, t, j] - top[b, h, t])
    total[b, h, t] = sum[j](e[b, h, t, j])
    y[b, t, h, d] = dot[j](e[b, h, t, j] / total[b, h, t], v[b, j, h, d])
}

# A 5 x 5 convolution, a ReLU and a 2 x 2 pool, channels first.
op conv_and_pool(x: f32[B, C, H, W], w: f32[O, C, 5, 5]) -> (y: f32[B, O, (H - 4) // 2, (W - 4) // 2]) {
    h[b, o, i in 0..H - 4, j in 0..W - 4] = max(dot[c, r, s](x[b, c, i + r, j + s], w[o, c, r, s]), 0)
    y[b, o, i, j] = max[r in 0..2, s in 0..2](h[b, o, 2 * i + r, 2 * j + s])
}
