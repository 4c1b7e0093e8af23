# Products of x[M, K] and w[K, N]. Either axis of w may be the contiguous one, and a last block may be short.
#
# A 4-bit w that is packed along N is simply W = i4 or e2m1. For one that is packed along K, each element of w holds
# PACK values, and your UNPACK(element, i) gives the i-th.
#
# Integers wider than bytes are multiplied and summed in 64 bits.

use "wide.q"

fn _whole(element, i) = element

fn _in_turn(v, w_scale, x_scale) = v * w_scale * x_scale

# x @ w + bias. With integers throughout, and Y = i32, it is exact.
op matmul<X, W, Y = f32, B = i32>(x: X[*M, K], w: W[K, N], bias: B[N] = 0) -> (y: Y[*M, N]) {
    y[m, n] = Y(
        where(is_byte(X) and is_byte(W), dot[k](x[m, k], w[k, n]), dot[k](widen(x[m, k]), w[k, n])) + bias[n])
}

# (x @ w + inner_bias) * w_scale * x_scale + bias. A SCALE(v, w_scale, x_scale) of your own replaces the multiplying.
op scaled_matmul<X, W, S, Y = f32, A = i32, B = f32, SCALE = _in_turn, PACK = 1, UNPACK = _whole>(
    x: X[*M, K], w: W[K // PACK, N], w_scale: S[N], x_scale: f32[*M] = 1, inner_bias: A[N] = 0, bias: B[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    total[m, n] = where(
        is_byte(X) and (is_byte(W) or PACK > 1),
        dot[k](x[m, k], UNPACK(w[k // PACK, n], k % PACK)),
        dot[k](widen(x[m, k]), UNPACK(w[k // PACK, n], k % PACK))) + inner_bias[n]
    y[m, n] = Y(SCALE(total[m, n], w_scale[n], x_scale[m]) + bias[n])
}

# x @ w, with an f32 scale for each BM x BK block of x, and for each BK x BN block of w.
op block_scaled_matmul<X, W, Y = f32, BM = 1, BN = 128, BK = 128>(
    x: X[M, K], w: W[K, N], x_scale: f32[cdiv(M, BM), cdiv(K, BK)], w_scale: f32[cdiv(K, BK), cdiv(N, BN)]
) -> (y: Y[M, N]) {
    y[m, n] = Y(dot[j](
        x_scale[m // BM, j] * w_scale[j, n // BN],
        dot[k in block(j, BK)](widen(x[m, k]), w[k, n])))
}

# x @ w + bias for MX operands, which have a power-of-two scale for each 32 values along K.
op mx_matmul<X, W, Y = f32, PACK = 1, UNPACK = _whole>(
    x: X[*M, K], w: W[K // PACK, N], x_scale: e8m0[*M, cdiv(K, 32)], w_scale: e8m0[cdiv(K, 32), N],
    bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    total[m, n] = dot[j](
        x_scale[m, j] * w_scale[j, n],
        dot[k in block(j, 32)](widen(x[m, k]), UNPACK(w[k // PACK, n], k % PACK)))
    y[m, n] = Y(total[m, n] + bias[n])
}

# x @ ((w + offset) * scale) + bias, where each step of restoring w rounds to X.
# GROUP rows of w share a row of scales; with GROUP = 0 they all do.
op weight_only_matmul<X, W, Y = f32, B = f32, GROUP = 0, PACK = 1, UNPACK = _whole>(
    x: X[*M, K], w: W[K // PACK, N], scale: X[(K - 1) // GROUP + 1, N],
    offset: X[(K - 1) // GROUP + 1, N] = -0.0, bias: B[N] = -0.0
) -> (y: Y[*M, N]) {
    require K % PACK == 0
    y[m, n] = Y(bias[n] + dot[k](
        widen(x[m, k]),
        X(X(UNPACK(w[k // PACK, n], k % PACK) + offset[k // GROUP, n]) * scale[k // GROUP, n])))
}
