op cumsum(x: f32[T, N]) -> (y: f32[T, N]) {
    y[t, n] = x[t, n]
    for i in 1..N {
        y[t, i] = y[t, i - 1] + y[t, i]
    }
}

op decay(x: f32[N, T], a: f32[T]) -> (y: f32[N, T]) {
    y[n, t] = x[n, t]
    for i in 1..N {
        y[i, t] = y[i - 1, t] * a[t] + y[i, t]
    }
}

op horner(c: f32[N], x: f32[T]) -> (y: f32[T], total: f32) {
    y[t] = 0
    total = 0
    for i in 0..N {
        total += c[i]
        y[t] = y[t] * x[t] + total
    }
}

op butterflies(x: f32[T, 32]) -> (y: f32[T, 32]) {
    y[t, k] = x[t, k]
    for s in 0..5 {
        h = 1 << s
        y[t, k] = where(k & h, y[t, k ^ h] - y[t, k], y[t, k] + y[t, k ^ h])
    }
}

op feedback(inout w: f32[T, N], h: f32[N, N]) -> (q: i4[T, N]) {
    q[t, n] = 0
    for b in 0..cdiv(N, 16) {
        end = min(16 * b + 16, N)
        for j in 16 * b..end {
            pivot = h[j, j]
            q[t, j] = i4(w[t, j])
            w[t, j] = (w[t, j] - q[t, j]) / pivot
            w[t, k in j + 1..end] = w[t, k] - w[t, j] * h[j, k]
        }
        w[t, k in end..N] = w[t, k] - dot[j in 16 * b..end](w[t, j], h[j, k])
    }
}

op recurrent(x: f32[5, T, N], w: f32[N, N]) -> (y: f32[T, N]) {
    y[t, n] = 0
    for i in 0..5 {
        y[t, n] = tanh(dot[k](y[t, k], w[k, n]) + x[i, t, n])
    }
}

op batched(x: f32[3, T, N, 5]) -> (y: f32[3, T, 5]) {
    y[b, t, d] = 1
    for i in 0..N {
        peak[b, t] = max[d](abs(y[b, t, d]))
        y[b, t, d] = y[b, t, d] / peak[b, t] + x[b, t, i, d]
    }
}

op growing(x: f32[T, N]) -> (y: f32[T, N]) {
    y[t, n] = 0
    for i in 0..N {
        e[t, j in 0..i + 1] = exp(x[t, j] - x[t, i])
        y[t, i] = max[j](e[t, j]) / sum[j](e[t, j])
    }
}

op lengths_from_state(x: f32[T, N]) -> (y: f32[T]) {
    y[t] = 0
    count = 0
    for i in 0..N {
        count += i32(sum[t](x[t, i]) > 0)
        e[t, j in 0..min(count, N)] = exp(x[t, j])
        y[t] += max[j](e[t, j]) / sum[j](e[t, j])
    }
}

op select(x: f32[T, N]) -> (order: i64[T, N]) {
    left[t, n] = x[t, n]
    order[t, n] = 0
    for r in 0..N {
        order[t, r] = argmax[n](left[t, n])
        left[t, order[t, r]] = -inf
    }
}

op histogram(x: u8[N]) -> (count: i32[256]) {
    count[b] = 0
    count[x[i]] += 1
}

op binned(x: f32[N, T], bin: i8[N], inout total: f32[128, T]) {
    total[bin[i], t] += x[i, t] if bin[i] >= 0
}

op folded(inout x: f32[T, N]) {
    x[t, n // 3] += x[t, n]
}

op one_cell(x: f32[N], inout total: f32[T + 1], y: f32[T]) {
    total[0 * n] += x[n]
}

export cumsum_in_c = cumsum
export histogram_in_c = histogram

op ranked(x: f32[T, N], n: i8[T]) -> (y: f32[T, N]) {
    y[t, k] = x[t, k]
    for i in 0..min(N, 6) {
        y[t, i] = f32(argmax[k](y[t, k], rank = i % 3))
    }
    for i in 0..min(N, 6) {
        y[t, i] += argmin[k in 0..min(n[t] + i, N)](y[t, k], rank = 1)
    }
}
