op matmul(x: f32[M, K], w: f32[K, N]) -> (y: f32[M, N]) {
    y[m, n] = sum[k](x[m, k] * w[k, n])
}
