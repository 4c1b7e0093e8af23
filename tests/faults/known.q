use std

op integer_dot<X>(x: X[M, K], w: i8[N, K]) -> (y: i32[M, N]) {
    y[m, n] = dot[k](x[m, k], w[n, k])
}

op convert<X, Q>(x: X[T, H]) -> (y: Q[T, H]) {
    y[t, h] = Q(x[t, h])
}

op plus_one(x: f32[T, H]) -> (y: u8[T, H]) {
    y[t, h] = u8(x[t, h] + 1)
}

op divide(x: f32[T, H], by: f32) -> (y: i8[T, H]) {
    y[t, h] = i8(x[t, h] / by)
}

op unsaturated(x: f32[T, H]) -> (y: e4m3[T, H]) {
    y[t, h] = e4m3(x[t, h], saturate = false)
}

op round_then_square(x: f32[T, H]) -> (y: f32[T, H]) {
    rounded[t, h] = bf16(x[t, h])
    y[t, h] = rounded[t, h] * rounded[t, h]
}

op there_and_back(x: f32[T, H]) -> (y: f32[T, H], z: f32[T, H]) {
    q, s = block_quantize<Q = i8>(x)
    y[t, h] = q[t, h] * s[t, h // 128]
    p, r = block_quantize<Q = e4m3>(x)
    z[t, h] = p[t, h] * r[t, h // 128]
}

op microscale(x: f32[T, H]) -> (y: e4m3[T, H], scale: e8m0[T, cdiv(H, 32)]) {
    y, scale = mx_quantize(x)
}

op float_dot(x: f32[M, K], w: f32[K, N]) -> (y: f32[M, N], total: f32[M]) {
    y[m, n] = dot[k](x[m, k], w[k, n])
    total[m] = sum[k](x[m, k])
}

op block_dot(x: f32[M, K], w: i8[N, K]) -> (y: f32[M, N], scale: f32[M, cdiv(K, 32)]) {
    scale[m, b] = max[k in block(b, 32)](abs(x[m, k]))
    q[m, k] = i8(x[m, k] / scale[m, k // 32])
    y[m, n] = dot[b](scale[m, b], dot[k in block(b, 32)](q[m, k], w[n, k]))
}

op row_max(x: f32[T, H]) -> (y: f32[T]) {
    y[t] = max[h](x[t, h])
}

op put(inout cache: f32[L, D], slot: i32[T], new: f32[T, D]) {
    cache[slot[t], d] = new[t, d]
}

op put_or_skip(inout cache: f32[L, D], slot: i32[T], new: f32[T, D]) {
    cache[slot[t], d] = new[t, d] if slot[t] >= 0
}

op nvfp4_and_back(x: f32[T, 32]) -> (y: f32[T, 32], scale: e4m3[T, 2]) {
    tensor_scale = nvfp4_tensor_scale(x)
    code, scale = nvfp4_encode(x, tensor_scale)
    y = nvfp4_decode(code, scale, tensor_scale)
}

op gptq_version_1 = gptq_decode<VERSION = 1>
