# Products of x[M, K] and w[K, N] whose scales change along K. The last block may be short.
# PACK and UNPACK are as in matmul.q.

use "activation.q"
use "fp19.q"
use "matmul.q"

# MX operands, with a power-of-two scale for each 32 values along K; block j's is at [j // 2, j % 2].
# The result is (x @ w + bias) times the packed scale `y_scale`, which is 1 by default.
op mx_matmul<X, W, Y = f32, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], x_scale: e8m0[*M, cdiv(K, 64), 2], w_scale: e8m0[cdiv(K, 64), N, 2],
    bias: f32[N] = -0.0, y_scale: i64[N] = 0x3F800000
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    total[m, n] = dot[j](
        x_scale[m, j // 2, j % 2] * w_scale[j // 2, n, j % 2],
        dot[k in block(j, 32)](x[m, k], UNPACK(w[k // PACK, n], k % PACK)))
    y[m, n] = Y((total[m, n] + bias[n]) * packed_scale(y_scale[n]))
}

# Adds the product of two MX operands to y.
op mx_matmul_add<X, W>(
    inout y: f32[M, N], x: X[M, K], w: W[K, N], x_scale: e8m0[M, cdiv(K, 64), 2], w_scale: e8m0[cdiv(K, 64), N, 2]
) {
    product = mx_matmul(x, w, x_scale, w_scale)
    y[m, n] = y[m, n] + product[m, n]
}

# An f32 scale for each BM x BK block of x, and for each BK x BN block of w.
op block_scaled_matmul<X, W, Y = f32, BM = 1, BN = 128, BK = 128>(
    x: X[M, K], w: W[K, N], x_scale: f32[cdiv(M, BM), cdiv(K, BK)], w_scale: f32[cdiv(K, BK), cdiv(N, BN)]
) -> (y: Y[M, N]) {
    y[m, n] = Y(dot[j](x_scale[m // BM, j] * w_scale[j, n // BN], dot[k in block(j, BK)](x[m, k], w[k, n])))
}

# ((x - X_ZERO) @ (w * DECODE(w_scale)) + bias) * x_scale * y_scale, where GROUP rows of w share their scales.
# `y_scale` is a packed scale, 1 by default.
op group_scaled_matmul<X, W, S, Y = f32, GROUP = 128, X_ZERO = 0, DECODE = identity, PACK = 1, UNPACK = unpack_whole>(
    x: X[*M, K], w: W[K // PACK, N], w_scale: S[cdiv(K, GROUP), N], x_scale: f32[*M] = 1,
    bias: f32[N] = -0.0, y_scale: i64[N] = 0x3F800000
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    total[m, n] = dot[g](
        DECODE(w_scale[g, n]),
        dot[k in block(g, GROUP)](x[m, k] - X_ZERO, UNPACK(w[k // PACK, n], k % PACK)))
    y[m, n] = Y((total[m, n] + bias[n]) * x_scale[m] * packed_scale(y_scale[n]))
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
