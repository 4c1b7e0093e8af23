# qcc fuzz case {"version": 1, "seed": 803027, "build": ["generic", "gcc", "-O0", false], "unit_axes": {"sized": null}, "omitted": [], "bound": ["w"], "disabled": [], "large": false}
# The tasks of a GEMM filled the bytes of a packed result in any order.
format book = table(-1.322, -0.845, -0.716, -0.564, 0.155, 0.774, 2.42)
op fuzzed(x: e4m3[I + S, C], w: e4m3[C, S], sized: i32[2 * I]) -> (y: book[I, C]) {
    p[i in 0..I, c] = dot[s in 0..S](x[i + s, c], w[c, s])
    y[i, c] = book(p[i, c])
}
