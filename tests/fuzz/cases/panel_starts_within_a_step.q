# qcc fuzz case {"version": 1, "seed": 101446, "build": ["avx512bf16", "clang", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"]}
# A dot inside a packed operand was unrolled over more columns than a panel has.
op fuzzed(x: u8[M, K], w: u8[K, N], x_2: u8[33, K, N], s: i8[N, cdiv(K, 4)]) -> (p: f32[M, N]) {
    p[m, n] = dot[d in 0..cdiv(cdiv(K, 4), 4)](1.0, dot[c in block(d, 4)](s[n, c], dot[k in block(c, 4)](x[m, k], sum[j in 0..33 // 2](x_2[j, k, n] * w[k, n]))))
}
