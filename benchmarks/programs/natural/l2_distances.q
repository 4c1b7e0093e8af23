fn square(v) = v * v
op distances(q: f32[Q, D], base: f32[N, D]) -> (y: f32[Q, N]) {
    y[i, n] = sqrt(sum[d](square(q[i, d] - base[n, d])))
}
