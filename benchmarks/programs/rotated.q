use std

op layer(x: f32[M, 32 * B], w: u8[N, B, 18]) -> (y: f32[M, N]) {
    turned = hadamard<G = 64>(x)
    y = q4_0_linear_int8(turned, w)
}
