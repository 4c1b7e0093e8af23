op linear(x: f32[M, K], code: u4[N, K], table: f16[N, 16]) -> (y: f32[M, N]) {
    y[m, n] = dot[k](x[m, k], table[n, code[n, k]])
}
