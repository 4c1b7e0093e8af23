# qcc fuzz case {"version": 1, "seed": 1406, "build": ["neon:emulated", "clang", "-O0", false], "unit_axes": {}, "omitted": [], "bound": ["s", "w", "zero"], "disabled": ["grain"]}
# The prefetch took the address of a load inside the sum that a zero point needs.
op fuzzed(x: i8[*M, K], zero: i8[*M], w: u8[cdiv(K, 2), N], s: f32[cdiv(K, 32), N], step: e8m0[*M, cdiv(K, 32)]) -> (p: f32[*M, N]) {
    require K % 32 == 0
    p[m, n] = dot[c in 0..cdiv(K, 32)](step[m, c] * s[c, n], dot[k in block(c, 32)](x[m, k] - 128, (w[k // 2, n] >> (k % 2 * 4)) & 15))
}
