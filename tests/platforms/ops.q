# It has an integer product on bound weights, casts, a function and a check of bounds.
op layer(x: f32[M, K], w: i8[N, K], at: i32[M]) -> (y: f32[M, N]) {
    require K <= 65536
    s[m] = max[k](abs(x[at[m], k])) / 127
    q[m, k] = i8(x[at[m], k] / s[m])
    y[m, n] = tanh(f32(f16(dot[k](q[m, k], w[n, k]) * s[m] / 1048576)))
}

export bound = layer bind(w)
