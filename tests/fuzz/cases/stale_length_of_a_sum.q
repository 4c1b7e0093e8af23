# qcc fuzz case {"version": 1, "seed": 803520, "build": ["avx512bf16", "clang", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": [], "large": false}
# A sum moved past an update of what its length is computed from.
op callee(x_4: f32[D], inout state_2: f16[D]) -> (y: u16[D]) {
    state_2[m] = f16(x_4[m], round = floor)
    y[m] = u16(x_4[m])
}
op fuzzed<X = i64>(x: i8[M, K], inout count: X, inout state: i4[4], x_2: f32, x_3: f32[M], inout v: f16[M]) -> (early: f32[M, K]) {
    require count == K - 1
    local = x_2
    early[m, k] = x[m, k] + local
    count = i64(count + local)
    state[2] = i4(local + count)
    count = i64(count - 1)
    length = count + 2
    r[m] = sum[j in 0..min(length, 70)](x_3[m] * j)
    count = i64(count * state[2])
    v_2 = callee(r, v)
}
