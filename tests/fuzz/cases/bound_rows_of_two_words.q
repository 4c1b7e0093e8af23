# qcc fuzz case {"version": 1, "seed": 48, "build": ["avx512", "gcc", "-O0", false], "unit_axes": {}, "omitted": [], "bound": ["x"], "disabled": ["grain"], "large": false}
# The index of a bound operand's words was unknown where its sum was emitted.
op fuzzed(x: i8[I, 8], keys: i8[J, 8]) -> (t: i32[I, J]) {
    t[i, j] = dot[d](x[i, d], keys[j, d])
}
