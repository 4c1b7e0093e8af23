# qcc fuzz case {"version": 1, "seed": 1189, "build": ["avxvnni", "clang", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"], "large": false}
# The copy of the last word started before its scratch.
op fuzzed(x: u8[M, K], w: i16[N, K]) -> (p: i32[M, N]) {
    p[m, n] = dot[k in 0..K](x[m, k], w[n, k])
}
