# Mixtures of experts: the rows of x come in groups, and each group has its own weights.

use "activation.q"
use "wide.q"

# The group that row m is in. `ends` holds the row after each group's last, in rising order.
fn group_of(ends, m) = sum[g](ends[g] <= m)

fn _in_turn(v, w_scale, x_scale) = v * w_scale * x_scale

# `scaled_matmul` with the weights of each row's group, then the activation F.
op expert_matmul<X, W, I, S, Y = f32, A = i32, B = f32, SCALE = _in_turn, F = identity>(
    x: X[M, K], w: W[E, K, N], ends: I[E], w_scale: S[E, N], x_scale: f32[M] = 1,
    inner_bias: A[E, N] = 0, bias: B[E, N] = -0.0
) -> (y: Y[M, N]) {
    expert[m in 0..M] = group_of(ends, m)
    total[m, n] = where(
        is_byte(X) and is_byte(W),
        dot[k](x[m, k], w[expert[m], k, n]),
        dot[k](widen(x[m, k]), w[expert[m], k, n])) + inner_bias[expert[m], n]
    y[m, n] = Y(F(SCALE(total[m, n], w_scale[expert[m], n], x_scale[m]) + bias[expert[m], n]))
}
