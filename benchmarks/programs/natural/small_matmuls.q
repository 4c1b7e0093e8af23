op bmm(a: f32[B, M, K], b: f32[B, K, N]) -> (y: f32[B, M, N]) {
    y[i, m, n] = dot[k](a[i, m, k], b[i, k, n])
}
