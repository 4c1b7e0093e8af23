op conv(x: i8[N, H, W, C], w: i8[O, 3, 3, C]) -> (y: f32[N, H - 2, W - 2, O]) {
    y[n, i, j, o] = f32(sum[r, s](dot[c](x[n, i + r, j + s, c], w[o, r, s, c])))
}
