use std

# The four levels that suit a normal distribution best.
format lloyd_max = table(-1.51, -0.4528, 0.4528, 1.51)

op two_bit_levels(x: f32[M, K], code: lloyd_max[N, K], scale: f16[N, cdiv(K, 64)]) -> (y: f32[M, N]) {
    y = linear_int8<G = 64>(x, code, scale)
}

# Sixteen levels that were learned for the layer.
op learned_levels(x: f32[M, K], code: u4[N, K], level: f32[16], scale: f32[N]) -> (y: f32[M, N]) {
    y[m, n] = scale[n] * dot[k](level[code[n, k]], x[m, k])
}
