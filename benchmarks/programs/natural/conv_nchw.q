op conv(x: f32[N, C, H, W], w: f32[O, C, 3, 3]) -> (y: f32[N, O, H, W]) {
    p[n, c, i in 0..H + 2, j in 0..W + 2] = where(
        i >= 1 and i <= H and j >= 1 and j <= W, x[n, c, i - 1, j - 1], 0)
    y[n, o, i, j] = sum[c, r](dot[s](p[n, c, i + r, j + s], w[o, c, r, s]))
}
