# Each token sees the last 128, with tokens before heads.
op local_window(q: f32[T, H, D], k: f32[T, H, D], v: f32[T, H, D]) -> (y: f32[T, H, D]) {
    s[h, i, j] = where(j > i or i - j >= 128, -inf, dot[d](q[i, h, d], k[j, h, d]) / sqrt(D))
    top[h, i] = max[j](s[h, i, j])
    e[h, i, j] = exp(s[h, i, j] - top[h, i])
    total[h, i] = sum[j](e[h, i, j])
    p[h, i, j] = e[h, i, j] / total[h, i]
    y[i, h, d] = dot[j](p[h, i, j], v[j, h, d])
}

# An encoder's batch, where the keys past each sentence's length are padding.
op padded_keys(q: f32[B, H, T, D], k: f32[B, H, T, D], v: f32[B, H, T, D], length: i32[B])
    -> (y: f32[B, H, T, D]) {
    s[b, h, i, j] = dot[d](q[b, h, i, d], k[b, h, j, d]) * rsqrt(D) + where(j < length[b], 0, -inf)
    top[b, h, i] = max[j](s[b, h, i, j])
    e[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
    y[b, h, i, d] = dot[j](e[b, h, i, j], v[b, h, j, d]) / sum[j](e[b, h, i, j])
}
