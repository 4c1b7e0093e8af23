# Each token has a low-rank adapter of its own choice.
op adapters(x: f32[T, K], choice: i32[T], down: f32[A, R, K], up: f32[A, N, R]) -> (y: f32[T, N]) {
    h[t, r] = dot[k](down[choice[t], r, k], x[t, k])
    y[t, n] = dot[r](up[choice[t], n, r], h[t, r])
}

# A Switch Transformer's layer, where a token goes to one expert.
op switch_mlp(x: f32[T, D], choice: i32[T], up: f32[E, D, F], down: f32[E, F, D]) -> (y: f32[T, D]) {
    h[t, f] = max(dot[d](x[t, d], up[choice[t], d, f]), 0)
    y[t, d] = dot[f](h[t, f], down[choice[t], f, d])
}
