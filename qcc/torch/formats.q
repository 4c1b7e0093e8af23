# The library's formats that take more than a name to make a pair for `quantize_`.

use std

export mxfp8_encode = mx_encode<Q = e4m3>
export mxfp8_linear = mx_linear<Q = e4m3>
export mxfp6_encode = mx_encode<Q = e2m3>
export mxfp6_linear = mx_linear<Q = e2m3>

# NVFP4, with the tensor's scale taken from the weights themselves.
op nvfp4_scaled_encode<X>(x: X[N, K]) -> (code: e2m1[N, K], scale: e4m3[N, K // 16], tensor_scale: f32) {
    tensor_scale = nvfp4_tensor_scale(x)
    code, scale = nvfp4_encode(x, tensor_scale)
}

export mxfp8_decode = mx_decode<Q = e4m3>
export mxfp6_decode = mx_decode<Q = e2m3>

# Q8_0's codes and scales, for rows of any length.
op int8_encode<X>(x: X[N, K]) -> (code: i8[N, K], scale: f16[N, cdiv(K, 32)]) {
    scale[n, b] = f16(max[k in block(b, 32)](abs(f32(x[n, k]))) / 127)
    check_scales(x, scale)
    code[n, k] = i8(f32(x[n, k]) / scale[n, k // 32])
}

op int8_decode(code: i8[N, K], scale: f16[N, cdiv(K, 32)]) -> (y: f32[N, K]) {
    y[n, k] = f32(scale[n, k // 32]) * code[n, k]
}

op int8_linear<X, Y = f32>(x: X[*M, K], code: i8[N, K], scale: f16[N, cdiv(K, 32)], bias: f32[N] = -0.0)
    -> (y: Y[*M, N]) {
    y = linear_int8(x, code, scale, bias)
}

op f16_encode<X>(x: X[N, K]) -> (w: f16[N, K]) {
    require max[n, k](abs(f32(x[n, k]))) <= f16.max, "a weight overflows f16"
    w[n, k] = f16(x[n, k])
}

op f16_decode(w: f16[N, K]) -> (y: f32[N, K]) {
    y[n, k] = f32(w[n, k])
}

export f16_linear = linear<W = f16>
