# Rotary position embedding with given cosines and sines: x * cos + turned(x) * sin, where turning takes
# each pair (a, b) to (-b, a).

use "../matmul.q"

# Element d of each half makes a pair.
op rotate_halves<X, C, Y = X>(x: X[B, N, S, D], cos: C[B, N, S, D], sin: C[B, N, S, D]) -> (y: Y[B, N, S, D]) {
    require D % 2 == 0
    y[b, n, s, d] = Y(x[b, n, s, d] * cos[b, n, s, d]
        + where(d < D // 2, -x[b, n, s, d + D // 2], f32(x[b, n, s, d - D // 2])) * sin[b, n, s, d])
}

# Neighbours make a pair.
op rotate_neighbours<X, C>(x: X[B, N, S, D], cos: C[B, N, S, D], sin: C[B, N, S, D]) -> (y: X[B, N, S, D]) {
    require D % 2 == 0
    y[b, n, s, d] = X(x[b, n, s, d] * cos[b, n, s, d]
        + x[b, n, s, d + 1 - d % 2 * 2] * (d % 2 * 2 - 1) * sin[b, n, s, d])
}

# `rotate_halves` of the even elements followed by the odd ones.
op rotate_deinterleaved<X, Y = X>(x: X[B, N, S, D], cos: X[B, N, S, D], sin: X[B, N, S, D]) -> (y: Y[B, N, S, D]) {
    require D % 2 == 0
    apart[b, n, s, d in 0..D] = where(d < D // 2, x[b, n, s, 2 * d], x[b, n, s, 2 * d - D + 1])
    y = rotate_halves<Y = Y>(apart, cos, sin)
}

# The turned row is x @ turn.
op rotate_by_matrix<X, C, W>(x: X[B, N, S, D], cos: C[B, N, S, D], sin: C[B, N, S, D], turn: W[D, D])
    -> (y: X[B, N, S, D]) {
    turned = matmul(x, turn)
    y[b, n, s, d] = X(x[b, n, s, d] * cos[b, n, s, d] + turned[b, n, s, d] * sin[b, n, s, d])
}
