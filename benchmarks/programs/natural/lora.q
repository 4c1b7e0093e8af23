op lora(x: f32[T, K], w: f32[N, K], a: f32[R, K], b: f32[N, R]) -> (y: f32[T, N]) {
    h[t, r] = dot[k](x[t, k], a[r, k])
    y[t, n] = dot[k](x[t, k], w[n, k]) + 2 * dot[r](h[t, r], b[n, r])
}
