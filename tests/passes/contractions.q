op bytes(x: i8[*M, K], w: i8[K, N], s: f32[N]) -> (y: bf16[*M, N]) {
    y[m, n] = bf16(dot[k](x[m, k], w[k, n]) * s[n])
}

op floats(x: f32[M, K], w: f32[K, N]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[k, n])
}

op small_floats<X = e4m3, W = e4m3>(x: X[M, K], w: W[K, N]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[k, n])
}

op small_floats_in_blocks(x: e4m3[M, K], w: e4m3[K, N], s: f32[N]) -> (y: f32[M, N]) {
    y[m, n] = dot[b in 0..cdiv(K, 14)](s[n] + b, dot[k in block(b, 14)](x[m, k], w[k, n]))
}

op small_float_weights(x: f32[M, K], w: e4m3[K, N], s: f32[N]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[k, n] * s[n])
}

# A zero point for each block, and an offset for each row.
op nibbles(x: i8[M, K], w: i8[K, N], s: f32[N]) -> (y: f32[M, N]) {
    y[m, n] = dot[b in 0..cdiv(K, 32)](
        s[n], dot[k in block(b, 32)](x[m, k], (w[k, n] & 15) - (w[32 * b, n] >> 4)) - 3 * x[m, 32 * b])
}

op two_nibbles(x: i8[M, K], w: i8[K, N], s: f32[N]) -> (y: f32[M, N]) {
    y[m, n] = dot[b in 0..cdiv(K, 16)](
        s[n], sum[k in block(b, 16)](x[m, k] * ((w[k, n] & 15) - 8) + (x[m, k] >> 1) * (w[k, n] >> 4)))
}

op block_sums_first(x: i8[M, B, 32], w: i8[N, B, 32], d: f16[N, B]) -> (y: f32[M, N]) {
    products[m, n, b] = sum[i](x[m, b, i] * w[n, b, i])
    y[m, n] = dot[b](products[m, n, b], d[n, b])
}

op largest_product(x: f32[M, K], w: f32[K, N]) -> (y: f32[M]) {
    products[m, n] = dot[k](x[m, k], w[k, n])
    y[m] = max[n](products[m, n])
}

op experts(x: i8[M, K], w: i8[E, K, N], expert: i32[M]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[expert[m], k, n])
}

op length_unknown_to_bind(x: i8[M, K], w: i8[N, cdiv(K, 32), 32]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k // 32, k % 32])
}

op triangle(x: f32[M, K], w: f32[K, M]) -> (y: f32[M, M]) {
    y[m, n] = dot[k in 0..min(m, K)](x[m, k], w[k, n])
}

op nearest(x: f32[M, K], w: f32[N, K]) -> (y: i64[M]) {
    y[m] = argmax[n](dot[k](x[m, k], w[n, k]))
}

op windows(x: u8[H, C], w: i8[N, 3, C]) -> (y: i32[H - 2, N]) {
    require C <= 1024
    y[i, n] = dot[r, c](x[i + r, c], w[n, r, c])
}

op padded_windows(x: u8[H, C], w: i8[N, 3, C]) -> (y: i32[H, N]) {
    y[i, n] = dot[r, c](where(i + r < H, x[i + r, c], 0), w[n, r, c])
}

op windows_of_words(x: u8[H, C], w: i8[N, 3, C]) -> (y: i32[H - 2, N]) {
    require C <= 1024
    q[h, c] = i32(x[h, c]) * 3 % 251
    y[i, n] = dot[r, c](q[i + r, c], w[n, r, c])
}

op repeated_window(x: e4m3[H], w: e4m3[N, C]) -> (y: f32[H - 2, 3, N]) {
    y[i, r, n] = dot[c](x[i + r], w[n, c])
}

op overlapping_rows(x: u8[H, C], w: i8[N, 3, C]) -> (y: i32[H - 2, 3, N]) {
    require C <= 1024
    y[i, r, n] = dot[c](x[i + r, c], w[n, 0, c] & 255)
}
