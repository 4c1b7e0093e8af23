op cumsum(x: f32[T, N]) -> (y: f32[T, N]) {
    y[t, i] = sum[j](where(j <= i, x[t, j], 0))
}
