op conv(x: f32[N, H, W, C], w: f32[O, 3, 3, C]) -> (y: f32[N, H - 2, W - 2, O]) {
    y[n, i, j, o] = sum[r, s, c](x[n, i + r, j + s, c] * w[o, r, s, c])
}
