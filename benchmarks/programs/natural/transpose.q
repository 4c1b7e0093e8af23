op transpose(x: f32[M, N]) -> (y: f32[N, M]) {
    y[n, m] = x[m, n]
}
