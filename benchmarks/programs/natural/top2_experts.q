op experts(x: f32[T, K], ids: i64[T, S], gate: f32[T, S], w: f32[E, N, K]) -> (y: f32[T, N]) {
    h[t, s, n] = dot[k](x[t, k], w[ids[t, s], n, k])
    y[t, n] = dot[s](gate[t, s], h[t, s, n])
}
