op signed_rows(x: i8[M, K], w: i8[K, N]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[k, n])
}

op unsigned_rows(x: u8[M, K], w: i8[K, N]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[k, n])
}

# Two dots in each block, of which one has a zero point. The last block may be short.
op in_blocks<G = 128>(x: i8[M, K], w: i8[K, N]) -> (y: f32[M, N]) {
    y[m, n] = dot[b in 0..cdiv(K, G)](f32(w[G * b, n]), dot[k in block(b, G)](x[m, k], (w[k, n] & 15) - (w[G * b, n] >> 4))
        + dot[k in block(b, G)](x[m, k] >> 1, w[k, n] >> 4))
}
