# qcc fuzz case {"version": 1, "seed": 100230, "build": ["avx512", "", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"]}
# argmax gives the index's value, wherever its range starts.
op fuzzed(x: i32[M, K], starts: i32[K + 1], x_2: i8[J, K, M]) -> (t: i64[M, K]) {
    t[m, k] = x[m, k] * argmax[j in starts[k + 0]..starts[k + 1]](x_2[j, k, m])
}
