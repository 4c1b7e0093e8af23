op depthwise(x: f32[N, C, H, W], w: f32[C, 3, 3]) -> (y: f32[N, C, H, W]) {
    p[n, c, i in 0..H + 2, j in 0..W + 2] = where(
        i >= 1 and i <= H and j >= 1 and j <= W, x[n, c, i - 1, j - 1], 0)
    y[n, c, i, j] = sum[r](dot[s](p[n, c, i + r, j + s], w[c, r, s]))
}
