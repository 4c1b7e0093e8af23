# Products of x[M, K] and w[K, N], with scales for whole rows and columns.
#
# Either axis of w may be the contiguous one. A 4-bit w that is packed along N is simply W = i4 or e2m1. For
# one that is packed along K, each element of w holds PACK values, and UNPACK(element, i) gives the i-th.

use "fp19.q"

# For UNPACK, with PACK = 1: the element is the value.
fn unpack_whole(element, i) = element

# For UNPACK: the i-th signed nibble of an integer, lowest first.
fn unpack_i4(element, i) = i4(element << 28 - 4 * i >> 28)

# For UNPACK: the i-th nibble of an integer, lowest first, as an e2m1.
fn unpack_e2m1(element, i) = bitcast(e2m1, u4(element >> 4 * i & 15))

# For SCALE: the column's scale, then the row's.
fn scale_in_turn(v, w_scale, x_scale) = v * w_scale * x_scale

# For SCALE: the product of both scales, cut to fp19.
fn scale_by_fp19(v, w_scale, x_scale) = v * fp19_trunc(w_scale * x_scale)

# For SCALE: `scale_in_turn`, where the column's is a packed scale.
fn scale_by_packed(v, w_scale, x_scale) = v * packed_scale(w_scale) * x_scale

# x @ w + bias. With integers throughout it is exact.
op matmul<X, W, Y = f32, B = i32, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], bias: B[N] = 0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    y[m, n] = Y(dot[k](x[m, k], UNPACK(w[k // PACK, n], k % PACK)) + bias[n])
}

# (x @ w + inner_bias) * w_scale * x_scale + bias.
op scaled_matmul<X, W, S, Y = f32, A = i32, B = f32, SCALE = scale_in_turn, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], w_scale: S[N], x_scale: f32[*M] = 1, inner_bias: A[N] = 0, bias: B[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    total[m, n] = dot[k](x[m, k], UNPACK(w[k // PACK, n], k % PACK)) + inner_bias[n]
    y[m, n] = Y(SCALE(total[m, n], w_scale[n], x_scale[m]) + bias[n])
}

# Adds x @ w * (w_scale * x_scale) to y.
op scaled_matmul_add<X, W>(inout y: f32[M, N], x: X[M, K], w: W[K, N], w_scale: f32, x_scale: f32) {
    y[m, n] = y[m, n] + dot[k](x[m, k], w[k, n]) * (w_scale * x_scale)
}

# (x @ w + bias) * scale, rounded to 9 bits, plus an offset, as an i8. `packed` is from `pack_scales`.
op requantized_matmul<X, W>(x: X[*M, K], w: W[K, N], packed: i64[N], bias: i32[N] = 0) -> (y: i8[*M, N]) {
    total[m, n] = dot[k](x[m, k], w[k, n]) + bias[n]
    y[m, n] = i8(int9(total[m, n] * packed_scale(packed[n])) + packed_offset(packed[n]))
}

# x @ ((w + offset) * scale) + bias, where each step of restoring w rounds to X.
# GROUP rows of w share a row of scales; with GROUP = 0 they all do.
op weight_only_matmul<X, W, Y = f32, B = f32, GROUP = 0, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], scale: X[(K - 1) // GROUP + 1, N],
    offset: X[(K - 1) // GROUP + 1, N] = -0.0, bias: B[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    shifted[k in 0..K, n] = X(UNPACK(w[k // PACK, n], k % PACK) + offset[k // GROUP, n])
    y[m, n] = Y(dot[k](x[m, k], X(shifted[k, n] * scale[k // GROUP, n])) + bias[n])
}
