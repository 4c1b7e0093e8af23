# Causal attention, whose query heads share those of the keys and values.

op named(q: f32[A, T, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[A, T, D]) {
    require H > 0 and A % H == 0
    head[a in 0..A] = a // (A // H)
    product[a, i, j] = dot[d](q[a, i, d], k[head[a], j, d])
    score[a, i, j] = where(j <= i, product[a, i, j] * rsqrt(D), -inf)
    peak[a, i] = max[j](score[a, i, j])
    e[a, i, j] = exp(score[a, i, j] - peak[a, i])
    total[a, i] = sum[j](e[a, i, j])
    mixed[a, i, d] = dot[j](e[a, i, j], v[head[a], j, d])
    y[a, i, d] = mixed[a, i, d] / total[a, i]
}

op inlined(q: f32[A, T, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[A, T, D]) {
    require H > 0 and A % H == 0
    score[a, i, j] = where(j <= i, dot[d](q[a, i, d], k[a // (A // H), j, d]) * rsqrt(D), -inf)
    e[a, i, j] = exp(score[a, i, j] - max[l](score[a, i, l]))
    y[a, i, d] = dot[j](e[a, i, j], v[a // (A // H), j, d]) / sum[j](e[a, i, j])
}

op swapped(q: f32[A, T, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[A, T, D]) {
    require H > 0 and A % H == 0
    score[a, i, j] = where(i < j, -inf, rsqrt(D) * dot[d](k[a // (A // H), j, d], q[a, i, d]))
    peak[a, i] = max[j](score[a, i, j])
    e[a, i, j] = exp(score[a, i, j] - peak[a, i])
    total[a, i] = sum[j](e[a, i, j])
    y[a, i, d] = dot[j](v[a // (A // H), j, d], e[a, i, j]) / total[a, i]
}

op other_sizes(q: f32[4 * H, T, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[4 * H, T, D]) {
    score[a, i, j in 0..i + 1] = dot[d](q[a, i, d], k[a // 4, j, d]) * rsqrt(D)
    peak[a, i] = max[j](score[a, i, j])
    e[a, i, j] = exp(score[a, i, j] - peak[a, i])
    total[a, i] = sum[j](e[a, i, j])
    y[a, i, d] = dot[j in 0..i + 1](e[a, i, j], v[a // 4, j, d]) / total[a, i]
}
