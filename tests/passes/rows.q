# Ops whose work is not a tiled contraction.

op softmax_rows(x: f32[T, K]) -> (y: f32[T, K]) {
    top[t] = max[k](x[t, k])
    e[t, k] = exp(x[t, k] - top[t])
    total[t] = sum[k](e[t, k])
    y[t, k] = e[t, k] / total[t]
}

op gate(a: bf16[T, K], b: bf16[T, K]) -> (y: bf16[T, K]) {
    y[t, k] = bf16(a[t, k] / (1 + exp(-a[t, k])) * b[t, k])
}

op block_sums(x: f32[T, K]) -> (y: f32[T, cdiv(K, 96)], low: f32[T, cdiv(K, 96)]) {
    y[t, b] = sum[k in block(b, 96)](x[t, k])
    low[t, b] = min[k in block(b, 96)](x[t, k])
}

op powers_of_two(x: bf16[T, K]) -> (y: e5m2[T, K], scale: e8m0[T, cdiv(K, 32)]) {
    scale[t, b] = e8m0(max[k in block(b, 32)](abs(x[t, k])) / 1024)
    y[t, k] = e5m2(where(isnan(x[t, k] / scale[t, k // 32]), 0.0, x[t, k] / scale[t, k // 32]))
}

op swap_pairs(x: f32[T, K], n: i64) -> (y: f32[T, K]) {
    y[t, k] = where(k < n, x[t, k + 1 - k % 2 * 2], 0.0)
}

op narrow(x: f32[K]) -> (bytes: i8[K], shorts: i16[K], floors: i8[K], firsts: e5m2[K]) {
    firsts[k] = e5m2(x[0])
    bytes[k] = i8(x[k])
    shorts[k] = i16(where(isnan(x[k]), 0.0, x[k]))
    floors[k] = i8(x[k], round = floor)
}

# The keys do not depend on g, whose range may be empty, so their reads are guarded.
op grouped_scores(q: f32[H, G, D], k: f16[P, H, 24, D], pages: i32[L], n: i32[1]) -> (top: f32[H, G]) {
    score[t in 0..1, h, g, j in 0..n[t]] = dot[d](q[h, g, d], k[pages[j // 24], h, j % 24, d])
    top[h, g] = sum[j in 0..n[0]](score[0, h, g, j])
}

op attend<X, SHARE>(q: X[T, A, D], k: i8[H, L, D], v: f16[H, L, D], length: i32[T]) -> (y: f32[T, A, D]) {
    require A == H * SHARE
    score[t, a, j in 0..length[t]] = dot[d](q[t, a, d], k[a // SHARE, j, d]) * 0.001
    e[t, a, j] = exp(score[t, a, j] - max[i](score[t, a, i]))
    y[t, a, d] = dot[j in 0..length[t]](e[t, a, j], v[a // SHARE, j, d]) / sum[j](e[t, a, j])
}

op add_and_quantize(x: bf16[T, K], other: bf16[T, K]) -> (y: i8[T, K], total: bf16[T, K], half: f16[T, K]) {
    exact[t, k] = x[t, k] + other[t, k]
    total[t, k] = bf16(exact[t, k])
    squares[t] = sum[k](exact[t, k] * exact[t, k])
    normal[t, k] = tanh(exact[t, k] / sqrt(squares[t]))
    half[t, k] = f16(normal[t, k])
    scale[t] = max[k](abs(normal[t, k])) / 127
    y[t, k] = i8(normal[t, k] / scale[t])
}

op row_absmax(x: bf16[T, K]) -> (absmax: f32[T]) {
    absmax[t] = max[k](abs(x[t, k]))
}

# The second stage reads ahead of the first, so they cannot share a loop.
op reversed_squares(x: f32[T, K]) -> (squares: f32[T, K], y: f32[T, K]) {
    squares[t, k] = x[t, k] * x[t, k]
    y[t, k] = squares[t, k] - squares[t, K - 1 - k]
}

# The last stage reads both rows of scratch.
op centred_twice(x: f32[T, K]) -> (y: f32[T, K]) {
    e[t, k] = exp(x[t, k])
    f[t, k] = exp(e[t, k] - max[j](e[t, j]))
    y[t, k] = f[t, k] / sum[j](f[t, j]) + e[t, k]
}

op shares<BACK = 0>(x: f32[T, K]) -> (y: f32[T, K]) {
    e[t, k] = tanh(x[t, k])
    total[t] = sum[k](e[t, k])
    y[t, k] = e[t, max(k - BACK, 0)] / total[t]
}
