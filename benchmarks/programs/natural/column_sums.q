op column_sums(x: f32[M, N]) -> (y: f32[N]) {
    y[n] = sum[m](x[m, n])
}
