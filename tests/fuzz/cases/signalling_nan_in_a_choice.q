# qcc fuzz case {"version": 1, "seed": 600275, "build": ["neoni8mm", "clang", "", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"], "large": false}
# On Arm clang made an fmaxnm of a comparison and a choice, which is wrong for a signalling NaN.
op fuzzed<X = i32>(x: i4[B, M, K], x_2: X[B, M, K // 2]) -> (t: i32[B, M, K // 2], y: i8[B, M]) {
    require K % 2 == 0
    t[b, m, h] = (x[b, m, 2 * h] * x_2[b, m, h]) - x[b, m, 2 * h + 1]
    r[b, m] = u32(bitcast(f32, min[h](t[b, m, h])))
    y[b, m] = i8(r[b, m])
}
