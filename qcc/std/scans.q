# Ops that go through an axis in order, and carry a state along it.

# The running sums of each row, added in order in the type Y: f32, i32 or i64. Integers wrap.
op cumsum<X, Y = f32>(x: X[*T, N]) -> (y: Y[*T, N]) {
    y[t, n] = Y(x[t, n])
    # Rows in turn hide each other's trips through memory. A few are faster alone, with the sum in a register.
    few = T < 5 and N > 0
    for i in 1..where(few, 0, N) {
        y[t, i] += y[t, i - 1]
    }
    for t in 0..where(few, T, 0) {
        total = y[t, 0]
        for i in 1..N {
            total += y[t, i]
            y[t, i] = total
        }
    }
}

# The gated delta rule, a recurrent layer over T tokens. For each token, each head's state decays by exp(gate),
# moves by the share beta toward giving v for k, and is then read by q. Normalize k and scale q beforehand.
op gated_delta_rule<X, Y = X>(
    q: X[T, H, D], k: X[T, H, D], v: X[T, H, E], gate: f32[T, H], beta: f32[T, H], inout state: f32[H, D, E],
) -> (y: Y[T, H, E]) {
    y[t, h, e] = Y(0)
    decay[t, h] = exp(gate[t, h])
    for t in 0..T {
        delta[h, e] = (v[t, h, e] - dot[d](k[t, h, d], state[h, d, e]) * decay[t, h]) * beta[t, h]
        state[h, d, e] = fma(k[t, h, d], delta[h, e], state[h, d, e] * decay[t, h])
        y[t, h, e] = Y(dot[d](q[t, h, d], state[h, d, e]))
    }
}

# GPTQ's quantizer. It rounds the columns of w in turn, and takes each one's error off the later ones. u is the upper
# Cholesky factor of the inverse Hessian, and a code stands for (code - zero) * scale.
op error_feedback<X, Q = i4, G = 128>(
    w: X[N, K], u: f32[K, K], scale: f32[N, cdiv(K, G)], zero: f32[N, cdiv(K, G)] = 0,
) -> (code: Q[N, K]) {
    require G > 0
    error[k in 0..K, n in 0..N] = 0.0
    code[n, k] = Q(0)
    for group in 0..cdiv(K, G) {
        first = G * group
        count = min(G, K - first)
        # The earlier groups' errors arrive as one product.
        v[k in 0..count, n] = w[n, first + k] - dot[j in 0..first](u[j, first + k], error[j, n])
        chosen[k in 0..count, n in 0..N] = 0.0
        step[n] = where(scale[n, group] == 0, inf, scale[n, group])
        offset[n] = zero[n, group]
        for j in 0..count {
            chosen[j, n] = f32(Q(v[j, n] / step[n] + offset[n]))
            rounded[n] = where(step[n] == inf, 0, (chosen[j, n] - offset[n]) * step[n])
            error[first + j, n] = (v[j, n] - rounded[n]) / u[first + j, first + j]
            v[k in j + 1..count, n] = fma(-u[first + j, first + k], error[first + j, n], v[k, n])
        }
        code[n, k in first..first + count] = Q(chosen[k - first, n])
    }
}
