# Weights whose codes and scales are only bits of their files, moved about.

op in_blocks(x: i8[M, 32 * B], w: u8[N, B, 21]) -> (y: f32[M, N]) {
    code[n, b, i in 0..32] = (w[n, b, 5 + i % 16] >> i // 16 * 4 & 15) + 16 * (w[n, b, 1 + i // 8] >> i % 8 & 1)
    y[m, n] = dot[b](bitcast(e5m2, u8(w[n, b, 0] & 63)), dot[i](x[m, 32 * b + i], code[n, b, i]))
}

op signed_nibbles(x: u8[M, K], w: i4[N, K]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k])
}

op words_of_each_column(x: i8[M, 16 * W], w: u32[N, W]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], i8(w[n, k // 16] >> k % 16 * 2 & 3))
}

op words_side_by_side(x: i8[M, 8 * W], w: i32[W, N]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[k // 8, n] >> k % 8 * 4 & 15)
}

op words_that_columns_share(x: i8[M, K], w: i32[K, W]) -> (y: i32[M, 8 * W]) {
    y[m, n] = dot[k](x[m, k], w[k, n // 8] >> n % 8 * 4 & 15)
}
