# Products with packed scales, paired MX scales, or scales for groups of the weight's rows.
# PACK and UNPACK are as in ../matmul.q.

use "../experts.q"
use "../matmul.q"
use "packed.q"

# For SCALE: the product of both scales, cut to fp19.
fn scale_by_fp19(v, w_scale, x_scale) = v * fp19_trunc(w_scale * x_scale)

# For SCALE: the column's scale is a packed one.
fn scale_by_packed(v, w_scale, x_scale) = v * packed_scale(w_scale) * x_scale

# For F: GELU, approximated with a sigmoid.
fn gelu_sigmoid(v) = swish(v, 1.702)

# For F: GELU.
fn gelu(v) = 0.5 * v * (1 + erf(v * 0.7071067812))

# F of each element, as a Y.
op elementwise<X, Y = f32, F = identity>(x: X[*T, K]) -> (y: Y[*T, K]) {
    y[t, k] = Y(F(x[t, k]))
}

# Adds x @ w * (w_scale * x_scale) to y.
op scaled_matmul_add<X, W>(inout y: f32[M, N], x: X[M, K], w: W[K, N], w_scale: f32[1], x_scale: f32[1]) {
    y[m, n] = y[m, n] + dot[k](x[m, k], w[k, n]) * (w_scale[0] * x_scale[0])
}

# (x @ w + bias) * fp19(scale) and the offset, each rounded to 9 bits, then added.
op requantized_matmul<X, W>(x: X[*M, K], w: W[K, N], scale: f32[N], offset: f32[N] = 0, bias: i32[N] = 0)
    -> (y: i8[*M, N]) {
    y[m, n] = i8(int9((dot[k](x[m, k], w[k, n]) + i64(bias[n])) * fp19_trunc(scale[n])) + int9(offset[n]))
}

# `requantized_matmul`, with each scale and offset in a packed scale.
op packed_requantized_matmul<X, W>(x: X[*M, K], w: W[K, N], packed: i64[N], bias: i32[N] = 0) -> (y: i8[*M, N]) {
    scale, offset = unpack_scales(packed)
    y = requantized_matmul(x, w, scale, offset, bias)
}

# `mx_matmul` times the packed `y_scale`, which is 1 by default. Block j's scale is at [j // 2, j % 2].
op paired_mx_matmul<X, W, Y = f32, B = f32, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], x_scale: e8m0[*M, cdiv(K, 64), 2], w_scale: e8m0[cdiv(K, 64), N, 2],
    bias: B[N] = -0.0, y_scale: i64[N] = 0x3F800000
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    x_flat[m, j in 0..cdiv(K, 32)] = x_scale[m, j // 2, j % 2]
    w_flat[j in 0..cdiv(K, 32), n] = w_scale[j // 2, n, j % 2]
    total = flat_mx_matmul<PACK = PACK, UNPACK = UNPACK>(x, w, x_flat, w_flat, bias)
    y[m, n] = Y(total[m, n] * packed_scale(y_scale[n]))
}

# Adds `paired_mx_matmul` to y.
op paired_mx_matmul_add<X, W>(
    inout y: f32[M, N], x: X[M, K], w: W[K, N], x_scale: e8m0[M, cdiv(K, 64), 2], w_scale: e8m0[cdiv(K, 64), N, 2]
) {
    product = paired_mx_matmul(x, w, x_scale, w_scale)
    y[m, n] = y[m, n] + product[m, n]
}

# x @ (w * w_scale) times the packed `y_scale`, which is 1 by default. GROUP rows of w share their scales.
# Each restored weight rounds to S and then to X, where it does not saturate.
op restored_matmul<X, W, S, Y = f32, GROUP = 32, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], w_scale: S[cdiv(K, GROUP), N], y_scale: i64[N] = 0x3F800000
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    total[m, n] = dot[k](x[m, k], X(S(UNPACK(w[k // PACK, n], k % PACK) * w_scale[k // GROUP, n]), saturate = false))
    y[m, n] = Y(total[m, n] * packed_scale(y_scale[n]))
}

# ((x - X_ZERO) @ (w * DECODE(w_scale)) + bias) * x_scale, where GROUP rows of w share their scales.
op group_scaled_matmul<X, W, S, Y = f32, GROUP = 128, X_ZERO = 0, DECODE = identity, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], w_scale: S[cdiv(K, GROUP), N], x_scale: f32[*M] = 1, bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    total[m, n] = dot[g](
        DECODE(w_scale[g, n]),
        dot[k in block(g, GROUP)](x[m, k] - i32(X_ZERO), UNPACK(w[k // PACK, n], k % PACK)))
    y[m, n] = Y((total[m, n] + bias[n]) * x_scale[m])
}

# (x @ ((w - w_zero) * w_scale)) * x_scale, where GROUP rows of w share their scales and zero points.
# The zero point is taken off each group's sum, so the inner product stays in integers.
op group_affine_matmul<X, W, S, Z, Y = f32, GROUP = 128, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], w_scale: S[cdiv(K, GROUP), N], w_zero: Z[cdiv(K, GROUP), N],
    x_scale: f32[*M] = 1
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    x_sum[m, g] = sum[k in block(g, GROUP)](x[m, k])
    total[m, n] = dot[g](
        w_scale[g, n],
        dot[k in block(g, GROUP)](x[m, k], UNPACK(w[k // PACK, n], k % PACK)) - w_zero[g, n] * x_sum[m, g])
    y[m, n] = Y(total[m, n] * x_scale[m])
}

# `mx_matmul` with a bias of any type.
op flat_mx_matmul<X, W, Y = f32, B = f32, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], x_scale: e8m0[*M, cdiv(K, 32)], w_scale: e8m0[cdiv(K, 32), N], bias: B[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    wide[n] = f32(bias[n])
    y = mx_matmul<Y = Y, PACK = PACK, UNPACK = UNPACK>(x, w, x_scale, w_scale, wide)
}

# `mx_matmul` of activations that have no scales.
op mx_weight_matmul<X, W, Y = f32, B = f32, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], w_scale: e8m0[cdiv(K, 32), N], bias: B[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    one[m in 0..M, j in 0..cdiv(K, 32)] = e8m0(1)
    y = flat_mx_matmul<Y = Y, PACK = PACK, UNPACK = UNPACK>(x, w, one, w_scale, bias)
}

# x @ w.T + bias for MXFP4 operands that also have an f32 scale for each 512 values along K.
op dual_level_matmul<Y = f32>(
    x: e2m1[M, K], w: e2m1[N, K], x_outer: f32[M, cdiv(K, 512)], w_outer: f32[cdiv(K, 512), N],
    x_scale: e8m0[M, cdiv(K, 64), 2], w_scale: e8m0[N, cdiv(K, 64), 2], bias: f32[N] = -0.0
) -> (y: Y[M, N]) {
    both[m, n, j in 0..cdiv(K, 32)] = (
        x_scale[m, j // 2, j % 2] * w_scale[n, j // 2, j % 2] * (x_outer[m, j // 16] * w_outer[j // 16, n]))
    y[m, n] = Y(dot[j](both[m, n, j], dot[k in block(j, 32)](x[m, k], w[n, k])) + bias[n])
}

# A product for each b, with the rows outermost.
op batch_matmul<X, Y = X>(x: X[M, B, K], w: X[B, K, N]) -> (y: Y[M, B, N]) {
    y[m, b, n] = Y(dot[k](x[m, b, k], w[b, k, n]))
}

# left @ x[t] @ right, which is the product of the flattened x[t] and a Kronecker product.
op kronecker_transform<X>(x: X[T, M, N], left: X[M, M], right: X[N, N]) -> (y: f32[T, M, N]) {
    half = matmul(x, right)
    y[t, m, n] = dot[i](left[m, i], half[t, i, n])
}
