# Programs that need more than a plain GEMM or a fused row.

op by_sum(x: f32[M, K], w: f32[K, N]) -> (y: f32[M, N]) {
    y[m, n] = sum[k](x[m, k] * w[k, n])
}

op columns(x: f32[M, K]) -> (y: f32[K]) {
    y[k] = sum[m](x[m, k])
}

op bag(x: i32[M, 5], w: f32[7, N]) -> (y: f32[M, N]) {
    y[m, n] = sum[l](w[x[m, l] % 7, n])
}

op stencil(x: f32[M, K], w: f32[3, 3]) -> (y: f32[M, K]) {
    p[m in 0..M + 2, k in 0..K + 2] = where(m > 0 and m <= M and k > 0 and k <= K, x[m - 1, k - 1], 0)
    y[m, k] = sum[r](dot[s](p[m + r, k + s], w[r, s]))
}

op conv(x: f32[M, 6, K], w: f32[N, 2, 3, K]) -> (y: f32[M // 2, 4, N]) {
    y[i, j, n] = dot[r, s, k](x[2 * i + r, j + s, k], w[n, r, s, k])
}

op conv_int8(x: i8[M, 6, K], w: i8[N, 2, 3, K]) -> (y: i32[M // 2, 4, N]) {
    y[i, j, n] = dot[r, s, k](x[2 * i + r, j + s, k], w[n, r, s, k])
}

op channels_first(x: f32[K, 3, M], w: f32[N, K]) -> (y: f32[N, 3, M]) {
    y[n, i, m] = dot[k](x[k, i, m], w[n, k])
}

op transposed(x: bf16[M, K]) -> (y: f32[K, M]) {
    y[k, m] = x[m, k] * 2
}

op nearest(x: f32[M, K], w: f32[N, K]) -> (y: i64[M]) {
    y[m] = argmax[n](dot[k](x[m, k], w[n, k]))
}

op experts(x: f32[M, K], ids: i32[M, 2], w: f32[5, N, K]) -> (y: f32[M, N]) {
    h[m, s, n] = dot[k](x[m, k], w[ids[m, s] % 5, n, k])
    y[m, n] = sum[s](h[m, s, n])
}

op tiny(x: f32[M, 3, K], v: f32[M, K, 5]) -> (y: f32[M, 3, 5]) {
    y[b, m, n] = dot[k](x[b, m, k], v[b, k, n])
}

op sparse(x: f32[M, 4 * K], w: u8[N, K], v: f32[N, K]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, 4 * k + w[n, k] % 4], v[n, k])
}

op vector_book(x: f32[M, 4 * K], w: u8[N, K], book: f16[256, 4]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], book[w[n, k // 4], k % 4])
}

op row_tables(x: f32[M, K], w: u8[N, K], book: f16[N, 16]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], book[n, w[n, k] % 16])
}

op nibbles(x: i8[M, 32 * K], w: u8[N, K, 16]) -> (y: i32[M, N]) {
    y[m, n] = sum[b](dot[k in block(b, 32)](x[m, k], w[n, k // 32, k % 16] >> k % 32 // 16 * 4 & 15) * i32(b))
}

op scaled_codes(x: i8[M, K], w: u8[N, K], s: i8[N, cdiv(K, 32)]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], (w[n, k] % 16 - 8) * s[n, k // 32])
}

op short_blocks(x: i8[M, 6 * K], w: i4[N, 6 * K], s: i8[N, K]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k] * s[n, k // 6])
}

op kronecker(x: f32[M, 16 * N], w: f32[16, 16]) -> (y: f32[M, 16 * N]) {
    y[m, n] = dot[k](x[m, n // 16 * 16 + k], w[n % 16, k])
}

op short_transform(x: f32[M, 8 * N], w: f32[8, 8]) -> (y: f32[M, 8 * N]) {
    y[m, n] = dot[k](x[m, n // 8 * 8 + k], w[n % 8, k])
}

op taps_last(x: f32[M, N], w: f32[N, 3]) -> (y: f32[M, N]) {
    y[m, n] = sum[s](where(m + s >= 2, x[m + s - 2, n], 0) * w[n, s])
}

op levels(x: f32[M, K], w: u8[N, K], level: f32[16]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], level[w[n, k] & 15])
}

op float_nibbles(x: f32[M, 2 * K], w: u8[N, K]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], f32(w[n, k // 2] >> k % 2 * 4 & 15))
}

op nearest_pieces(x: f32[M, 3, K], w: f32[3, N, K]) -> (y: i64[M, 3]) {
    y[m, s] = argmin[n](dot[k](x[m, s, k], w[s, n, k]))
}

op turned_residual(x: f32[M, K], w: f32[N, K], v: f32[N, M]) -> (y: f32[M, N]) {
    y[m, n] = v[n, m] - dot[k](x[m, k], w[n, k])
}
