# Mixtures of experts: the rows of x come in groups, and each group has its own weights. See groups.q.

use "activation.q"
use "dynamic.q"
use "groups.q"
use "matmul.q"

# `scaled_matmul` with each row's expert, then the activation F.
op expert_matmul<X, W, S, Y = f32, A = i32, B = f32, SCALE = scale_in_turn, F = identity>(
    x: X[M, K], w: W[E, K, N], ends: i64[E], w_scale: S[E, N], x_scale: f32[M] = 1,
    inner_bias: A[E, N] = 0, bias: B[E, N] = -0.0
) -> (y: Y[M, N]) {
    expert[m in 0..M] = group_of(ends, m)
    total[m, n] = dot[k](x[m, k], w[expert[m], k, n]) + inner_bias[expert[m], n]
    y[m, n] = Y(F(SCALE(total[m, n], w_scale[expert[m], n], x_scale[m]) + bias[expert[m], n]))
}

fn _scale_rows_first(v, w_scale, x_scale) = v * x_scale * w_scale

# x @ w * x_scale * w_scale with each row's expert; then silu of its first half times its second half;
# then `dynamic_quantize`.
op expert_swiglu_quantize<X, W, S, Q = i8, ROUND = round_even>(
    x: X[M, K], w: W[E, K, N], ends: i64[E], w_scale: S[E, N], x_scale: f32[M] = 1
) -> (y: Q[M, N // 2], scale: f32[M]) {
    require N % 2 == 0
    both = expert_matmul<SCALE = _scale_rows_first>(x, w, ends, w_scale, x_scale)
    gated[m, h in 0..N // 2] = silu(both[m, h]) * both[m, N // 2 + h]
    y, scale = dynamic_quantize<Q = Q, ROUND = ROUND>(gated)
}
