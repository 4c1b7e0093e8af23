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
