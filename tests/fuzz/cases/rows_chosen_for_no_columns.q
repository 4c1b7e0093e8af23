# qcc fuzz case {"version": 1, "seed": 9076, "build": ["avx2", "clang", "", false], "unit_axes": {}, "omitted": [], "bound": ["at", "bias", "w", "x"], "disabled": ["grain"]}
# With no columns the check of at passed, and the rows that it chose were still read.
op fuzzed<X = f32>(w: u8[N, NB, 43], x: f32[M, 64 * NB], bias: f32[N], at: i32[H]) -> (t: X[H, N]) {
    step[m, b in 0..NB] = max[k in block(b, 64)](abs(x[m, k])) / 127
    q[m, k] = i8(x[m, k] / step[m, k // 64])
    code[n in 0..N, k in 0..64 * NB] = (w[n, k // 64, 1 + k % 64 // 2] >> k % 64 // 1 % 2 * 4 & 15) - (w[n, (k // 64) // 1, 0 + (k // 64) % 1 // 2] >> (k // 64) % 1 // 1 % 2 * 4 & 15)
    d[n, b] = bitcast(e8m0, w[n, b, 33])
    sub[n in 0..N, c in 0..cdiv(64 * NB, 8)] = where(c % 8 < 4, w[n, c // 8, 34 + c % 8] & 63, w[n, c // 8, 34 + c % 8] & 15 | w[n, c // 8, 34 + c % 8 - 4] >> 6 << 4)
    p[m, n] = dot[b in 0..NB](step[m, b] * d[n, b], dot[c in block(b, 8)](sub[n, c], dot[k in block(c, 8)](q[m, k], code[n, k]))) + bias[n]
    t[h, n] = p[at[h], n]
}
