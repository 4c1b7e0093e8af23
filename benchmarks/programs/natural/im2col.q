op conv(x: f32[N, H, W, C], w: f32[O, 9 * C]) -> (y: f32[N, H - 2, W - 2, O]) {
    patch[n, i in 0..H - 2, j in 0..W - 2, k in 0..9 * C] = x[n, i + k // (3 * C), j + k // C % 3, k % C]
    y[n, i, j, o] = dot[k](patch[n, i, j, k], w[o, k])
}
