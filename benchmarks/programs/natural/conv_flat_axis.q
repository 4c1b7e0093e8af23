op conv(x: f32[N, H, W, C], w: f32[O, 9 * C]) -> (y: f32[N, H - 2, W - 2, O]) {
    y[n, i, j, o] = dot[k](x[n, i + k // (3 * C), j + k // C % 3, k % C], w[o, k])
}
