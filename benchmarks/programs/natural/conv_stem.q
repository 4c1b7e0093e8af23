op stem(x: f32[N, H, W, C], w: f32[O, 7, 7, C]) -> (y: f32[N, H // 2, W // 2, O]) {
    p[n, i in 0..H + 6, j in 0..W + 6, c] = where(
        i >= 3 and i < H + 3 and j >= 3 and j < W + 3, x[n, i - 3, j - 3, c], 0)
    y[n, i, j, o] = sum[r, s](dot[c](p[n, 2 * i + r, 2 * j + s, c], w[o, r, s, c]))
}
