use std
format sign = table(-1, 1)
op linear(x: f32[M, K], code: sign[N, K], d: f16[N, cdiv(K, 128)]) -> (y: f32[M, N]) {
    y = linear_int8<G = 128>(x, code, d)
}
