# qcc fuzz case {"version": 1, "seed": 1005014, "build": ["avx512", "gcc", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"], "large": false}
# A prefetch looks nothing up at a place that the next block, which is short, lacks.
op fuzzed<X = i8, X_2 = i8>(x: X[*M, K], at: i32[cdiv(K, 4)], w: i2[V, 4, N], s: X_2[cdiv(K, 24), N], s_2: f32[*M, N], inout state: f32[*M, N]) {
    p[m, n] = dot[k in 0..K](x[m, k], k | (w[at[k // 4], k % 4, n] * s[k // 24, n])) * s_2[m, n]
    state[m, n] = p[m, n]
}
