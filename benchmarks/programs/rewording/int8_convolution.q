# A convolution of bytes, whose sums are the same in any order.

op named(x: u8[N, H, W, C], w: i8[O, R, S, C]) -> (y: i32[N, H - R + 1, W - S + 1, O]) {
    tap[n, i in 0..H - R + 1, j in 0..W - S + 1, o, r, s] = dot[c](x[n, i + r, j + s, c], w[o, r, s, c])
    y[n, i, j, o] = sum[r, s](tap[n, i, j, o, r, s])
}

op inlined(x: u8[N, H, W, C], w: i8[O, R, S, C]) -> (y: i32[N, H - R + 1, W - S + 1, O]) {
    y[n, i, j, o] = dot[r, s, c](x[n, i + r, j + s, c], w[o, r, s, c])
}

op swapped(x: u8[N, H, W, C], w: i8[O, R, S, C]) -> (y: i32[N, H - R + 1, W - S + 1, O]) {
    y[n, i, j, o] = sum[r, s](dot[c](w[o, r, s, c], x[n, i + r, j + s, c]))
}

op other_sizes(x: u8[N, H, W, C], w: i8[O, 3, 3, C]) -> (y: i32[N, H - 2, W - 2, O]) {
    y[n, i, j, o] = dot[r, s, c](x[n, i + r, j + s, c], w[o, r, s, c])
}
