op attend(q: f32[A, T, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[A, T, D]) {
    require H > 0 and A % H == 0
    score[a, i, j] = where(j <= i, dot[d](q[a, i, d], k[a // (A // H), j, d]) * rsqrt(D), -inf)
    peak[a, i] = max[j](score[a, i, j])
    e[a, i, j] = exp(score[a, i, j] - peak[a, i])
    total[a, i] = sum[j](e[a, i, j])
    y[a, i, d] = dot[j](e[a, i, j], v[a // (A // H), j, d]) / total[a, i]
}
