op cumsum(x: f32[T, N]) -> (y: f32[T, N]) {
    y[t, n] = x[t, n]
    for i in 1..N {
        y[t, i] = y[t, i - 1] + y[t, i]
    }
}
