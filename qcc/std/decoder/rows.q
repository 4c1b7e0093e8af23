# The steps of a decoder layer that work on one token's row.

use "../activation.q"
use "../norm.q"
use "../quantize.q"

# The rows of a table that `ids` names. For a quantized table, look up its codes and scales, then decode those.
op embedding<W, I>(table: W[V, K], ids: I[*T]) -> (y: W[*T, K]) {
    y[t, k] = table[ids[t], k]
}

# `add_rms_norm`, then `dynamic_quantize`. `total` is the next residual.
op add_rms_norm_dynamic_quantize<X, W, Q = i8>(x: X[*T, H], residual: X[*T, H], gamma: W[H], eps: f32 = 1e-5)
    -> (y: Q[*T, H], scale: f32[*T], total: X[*T, H]) {
    v, total = add_rms_norm(x, residual, gamma, eps = eps)
    y, scale = dynamic_quantize<Q = Q>(v)
}

# silu(gate) * up.
op swiglu<X, Y = X>(gate: X[*T, H], up: X[*T, H]) -> (y: Y[*T, H]) {
    y[t, h] = Y(silu(gate[t, h]) * up[t, h])
}
