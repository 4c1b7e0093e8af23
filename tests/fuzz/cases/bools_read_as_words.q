# qcc fuzz case {"version": 1, "seed": 7069, "build": ["avx512vnni", "gcc", "", false], "unit_axes": {}, "omitted": [], "bound": ["s", "w"], "disabled": ["grain"]}
# A byte of a bool may hold more than 1, so its word is no four fields.
format custom = float(exp = 3, man = 12, bias = 3, special = ieee)
op fuzzed(x: i8[*M, K], w: bool[N, K], s: custom[N]) -> (p: f32[*M, N]) {
    p[m, n] = dot[k in 0..K](w[n, k], x[m, k]) + s[n]
}
