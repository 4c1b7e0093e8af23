op softmax(x: f32[T, N]) -> (y: f32[T, N]) {
    peak[t] = max[n](x[t, n])
    e[t, n] = exp(x[t, n] - peak[t])
    total[t] = sum[n](e[t, n])
    y[t, n] = e[t, n] / total[t]
}
