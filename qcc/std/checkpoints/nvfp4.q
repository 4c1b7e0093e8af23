# NVFP4: e2m1 codes, an e4m3 scale for each 16, and one f32 for the tensor.
# ModelOpt's weight_scale_2 is `tensor_scale`; compressed-tensors' weight_global_scale is its inverse,
# which INVERSE = 1 divides by.

use "../linear.q"

fn _scaled(v, tensor_scale, INVERSE) = where(INVERSE, v / tensor_scale, tensor_scale * v)

# NVFP4 weights.
op nvfp4_decode<INVERSE = 0>(code: e2m1[*N, 16 * B], scale: e4m3[*N, B], tensor_scale: f32 = 1)
    -> (y: f32[*N, 16 * B]) {
    y[n, k] = code[n, k] * _scaled(scale[n, k // 16], tensor_scale, INVERSE)
}

# The `tensor_scale` that takes the largest block's scale to 448; 1 if x is all zeros.
op nvfp4_tensor_scale<X>(x: X[*N, K]) -> (tensor_scale: f32) {
    t = max[n, k](abs(f32(x[n, k]))) / (e4m3.max * e2m1.max)
    tensor_scale = where(t <= 0, 1.0, t)
}

# Rows of floats as NVFP4. No block's scale is below e4m3's least normal value.
op nvfp4_encode<X>(x: X[*N, K], tensor_scale: f32 = 1) -> (code: e2m1[*N, K], scale: e4m3[*N, K // 16]) {
    require K % 16 == 0, "the rows must be whole blocks"
    scale[n, b] = e4m3(max(max[k in block(b, 16)](abs(f32(x[n, k]))) / e2m1.max / tensor_scale, 1 / 64))
    code[n, k] = e2m1(x[n, k] * (1 / tensor_scale / scale[n, k // 16]))
}

# x @ w.T + bias for NVFP4 weights.
op nvfp4_linear<X, Y = f32, INVERSE = 0, T = f32>(
    x: X[*M, 16 * B], code: e2m1[N, 16 * B], scale: e4m3[N, B], tensor_scale: f32 = 1, bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    v = nvfp4_decode<INVERSE = INVERSE>(code, scale, tensor_scale)
    wide[n] = f32(bias[n])
    y = linear(x, v, wide)
}

# `nvfp4_linear`, with x quantized to int8 in blocks of 16.
op nvfp4_linear_int8<X, Y = f32, INVERSE = 0, T = f32>(
    x: X[*M, 16 * B], code: e2m1[N, 16 * B], scale: e4m3[N, B], tensor_scale: f32 = 1, bias: T[N] = -0.0
) -> (y: Y[*M, N]) {
    total = linear_int8<G = 16>(x, code, scale)
    y[m, n] = Y(_scaled(total[m, n], tensor_scale, INVERSE) + bias[n])
}
