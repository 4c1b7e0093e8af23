use std
op linear(x: f32[M, 8 * G], code: u8[N, G], sign: u8[N, G], grid: i8[256, 8], d: f16[N, cdiv(8 * G, 32)])
    -> (y: f32[M, N]) {
    w[n, k in 0..8 * G] = i8(grid[code[n, k // 8], k % 8] * (1 - 2 * (sign[n, k // 8] >> k % 8 & 1)))
    y = linear_int8(x, w, d)
}
