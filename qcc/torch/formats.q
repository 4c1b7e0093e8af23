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
