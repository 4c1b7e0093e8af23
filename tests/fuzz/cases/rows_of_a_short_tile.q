# qcc fuzz case {"version": 1, "seed": 611940, "build": ["generic", "gcc", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"], "large": false}
# A GEMM's A had the strides of a whole tile, also in a short one whose axis was not the first of its rows.
op fuzzed(inout state: f32[B, M, K], w: f32[K, K]) {
    for round in 0..2 {
        t[b in 0..B, m, k] = state[B - 1 - b, m, k]
        u[b, m, k] = dot[j](t[b, m, j] + 1, w[j, k])
        state[b, m, k] = u[b, m, k]
    }
}
