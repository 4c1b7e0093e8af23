op to_nhwc(x: f32[N, C, H, W]) -> (y: f32[N, H, W, C]) {
    y[n, i, j, c] = x[n, c, i, j]
}
