# qcc fuzz case {"version": 1, "seed": 1600, "build": ["avx512bf16", "gcc", "-O0", false], "unit_axes": {}, "omitted": ["x_2"], "bound": [], "disabled": ["grain"]}
# A subscript of a tensor that was left to its default was not checked.
format custom = float(exp = 4, man = 3, bias = 7, special = fnuz)
op fuzzed<X = i16>(x: i32[M, K], at: X[K], x_2: i8[M + V] = i8(-2147483647), V: i64) -> (r: i32[M], y: custom[M // 2]) {
    r[m] = dot[k in max(m - 5, 0)..min(m + 1, K)](x_2[at[k] + m], x[m, k]) + 3
    t[h in 0..M // 2] = e2m1(r[h + 0]) * r[M // 2 + h]
    y[h] = custom(t[h])
}
