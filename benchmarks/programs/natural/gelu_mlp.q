fn gelu(v) = 0.5 * v * (1 + erf(v * 0.70710678))
op mlp(x: f32[T, D], up: f32[H, D], down: f32[D, H]) -> (y: f32[T, D]) {
    h[t, j] = gelu(dot[d](x[t, d], up[j, d]))
    y[t, d] = dot[j](h[t, j], down[d, j])
}
