op linear(x: f32[M, 8 * G], code: u8[N, G, 2], book: f16[2, 256, 8], scale: f32[N]) -> (y: f32[M, N]) {
    w[n, k in 0..8 * G] = book[0, code[n, k // 8, 0], k % 8] + book[1, code[n, k // 8, 1], k % 8]
    y[m, n] = dot[k](x[m, k], w[n, k]) * scale[n]
}
