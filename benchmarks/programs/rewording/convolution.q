# A convolution whose window and channels are one axis of the weights.

op named(x: f32[N, H, W, C], w: f32[O, 9 * C]) -> (y: f32[N, H - 2, W - 2, O]) {
    patch[n, i in 0..H - 2, j in 0..W - 2, k in 0..9 * C] = x[n, i + k // (3 * C), j + k // C % 3, k % C]
    y[n, i, j, o] = dot[k](patch[n, i, j, k], w[o, k])
}

op inlined(x: f32[N, H, W, C], w: f32[O, 9 * C]) -> (y: f32[N, H - 2, W - 2, O]) {
    y[n, i, j, o] = dot[k](x[n, i + k // (3 * C), j + k // C % 3, k % C], w[o, k])
}

op swapped(x: f32[N, H, W, C], w: f32[O, 9 * C]) -> (y: f32[N, H - 2, W - 2, O]) {
    y[n, i, j, o] = dot[k](w[o, k], x[n, k // (C * 3) + i, k // C % 3 + j, k % C])
}

op other_sizes(x: f32[N, H, W, 64], w: f32[O, 576]) -> (y: f32[N, H - 2, W - 2, O]) {
    y[n, i, j, o] = dot[k](x[n, i + k // 192, j + k // 64 % 3, k % 64], w[o, k])
}
