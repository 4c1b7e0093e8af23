# The Hessian of a layer's inputs, for calibration.
op hessian(x: f32[T, K]) -> (h: f32[K, K]) {
    h[i, j] = 2 * mean[t](x[t, i] * x[t, j])
}

op head_scores(q: f32[T, H, D], k: f32[S, H, D]) -> (score: f32[H, T, S]) {
    score[h, t, s] = sum[d](q[t, h, d] * k[s, h, d]) / sqrt(D)
}
