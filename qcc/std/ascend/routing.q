# Routing tokens to experts and back. Pair t * K + j stands for token t and its j-th expert.

use "../quantize.q"
use "../ranks.q"
use "../scans.q"

# The softmax of each row, or with SIGMOID = 1 the sigmoid of each element.
op expert_scores<X, SIGMOID = 0>(x: X[*T, E]) -> (score: f32[*T, E]) {
    peak[t] = max[e](x[t, e])
    power[t, e] = exp(f32(x[t, e]) - peak[t])
    total[t] = sum[e](power[t, e])
    score[t, e] = where(SIGMOID, sigmoid(x[t, e]), power[t, e] / total[t])
}

# The K largest of each row's softmax, and their experts, which for a finished row are E.
# `place` numbers the pairs with the tokens innermost.
op top_experts<X, K = 8>(x: X[*T, E], finished: bool[*T] = false)
    -> (y: X[*T, K], expert: i32[*T, K], place: i32[*T, K]) {
    score = expert_scores(x)
    rounded[t, e] = X(score[t, e])
    y, best = top_k<K = K>(rounded)
    expert[t, j] = i32(where(finished[t], E, best[t, j]))
    place[t, j] = i32(j * T + t)
}

# The K experts with the largest score + bias, from the `kept` best of `groups` equal groups. A group's merit is its
# largest such value, or with TWO = 1 the sum of its two largest. Sigmoid scores are divided by their sum + eps.
op top_experts_in_groups<X, K = 8, SIGMOID = 0, TWO = 0>(
    x: X[T, E], groups: i64, kept: i64, factor: f32, eps: f32, bias: X[E] = -0.0
) -> (y: X[T, K], expert: i32[T, K], score: f32[T, E]) {
    require groups > 0 and E % groups == 0
    size = E // groups
    score = expert_scores<SIGMOID = SIGMOID>(x)
    biased[t, g in 0..groups, i in 0..size] = score[t, g * size + i] + bias[g * size + i]
    first[t, g] = argmax[i](biased[t, g, i])
    merit[t, g] = max[i](biased[t, g, i]) + where(TWO, max[i](where(i == first[t, g], -inf, biased[t, g, i])), 0.0)
    better[t, g] = sum[h](merit[t, h] > merit[t, g] or (merit[t, h] == merit[t, g] and h < g))
    open[t, e in 0..E] = where(better[t, e // size] < kept, score[t, e] + bias[e], -inf)
    values, best = top_k<K = K>(open)
    chosen[t, j] = score[t, best[t, j]]
    total[t] = sum[j](chosen[t, j]) + eps
    y[t, j] = X(where(SIGMOID, chosen[t, j] / total[t], chosen[t, j]) * factor)
    expert[t, j] = i32(best[t, j])
}

# Sorts the pairs stably by expert. Pair order[r] takes row r, and pair p takes row place[p].
op sort_pairs<I>(expert: I[P]) -> (order: i32[P], place: i32[P]) {
    sorted = argsort(expert)
    order[r] = i32(sorted[r])
    place[p] = 0
    place[sorted[r]] = i32(r)
}

# Gives a row to each pair whose expert is one of the `experts` from `low` on; `order` is as in `sort_pairs`.
# With a `capacity`, each expert has that many rows, and drops its later pairs. Row r holds token[r] for the
# expert low + owner[r]. A dropped pair's place is -1, and so is an empty row's token.
# `ends` holds the running totals of `count`, which includes the pairs that a capacity drops.
op route(expert: i32[P], k: i64, low: i64, experts: i64, capacity: i64, rows: i64)
    -> (order: i32[P], place: i32[P], count: i64[experts], ends: i64[experts], token: i32[rows], owner: i32[rows]) {
    key[p] = i32(where(expert[p] < low, i32.max, expert[p] - low))
    order, rank = sort_pairs(key)
    count[e] = 0
    count[key[p]] += 1 if key[p] < experts
    ends = cumsum<Y = i64>(count)
    turn[p] = where(key[p] < experts, rank[p] - ends[key[p]] + count[key[p]], 0)
    place[p] = i32(where(key[p] >= experts or (capacity > 0 and turn[p] >= capacity), -1,
        where(capacity > 0, key[p] * capacity + turn[p], rank[p])))
    token[r] = -1
    token[place[p]] = i32(p // k) if place[p] >= 0 and place[p] < rows
    owner[r] = 0
    owner[place[p]] = key[p] if place[p] >= 0 and place[p] < rows
}

# (expert, count) for each expert from `low` on that has any rows, and then zeros.
op tally_in_pairs(count: i64[E], low: i64, rows: i64) -> (y: i64[rows, 2]) {
    used[e] = i32(count[e] > 0)
    after = cumsum<Y = i32>(used)
    y[r, i] = 0
    y[after[e] - 1, i in 0..2] = where(i == 0, low + e, count[e]) if used[e]
}

# Row pair[r] // k of x, as bytes, or zeros if pair[r] is negative.
op gather_rows(x: u8[T, H], pair: i32[R], k: i64 = 1) -> (y: u8[R, H]) {
    y[r, h] = where(pair[r] >= 0, x[pair[r] // k, h], u8(0))
}

# `dynamic_quantize` of the rows that `route` names. Each token is quantized once, and then copied.
op quantize_then_gather<X>(x: X[T, H], token: i32[R]) -> (y: i8[R, H], scale: f32[R]) {
    q, s = dynamic_quantize(x)
    y[r, h] = where(token[r] >= 0, q[token[r], h], i8(0))
    scale[r] = where(token[r] >= 0, s[token[r]], 0.0)
}

# The same, with the smoothing factors of each row's expert.
op gather_then_quantize<X>(x: X[T, H], token: i32[R], owner: i32[R], smooth: f32[E, H])
    -> (y: i8[R, H], scale: f32[R]) {
    v[r, h] = where(token[r] >= 0, x[token[r], h] * smooth[owner[r], h], 0.0)
    y, scale = dynamic_quantize(v)
}

fn _row(rows, r, h, R) = where(r >= 0 and r < R, f32(rows[r, h]), 0.0)

# skip1 + skip2 + the weighted sum of each token's rows. A place from `least` to `most` that is no row gives zeros.
op combine<X, W = f32>(
    rows: X[R, H], place: i32[T, K], least: i64, most: i64,
    weight: W[T, K] = 1, skip1: X[T, H] = -0.0, skip2: X[T, H] = -0.0
) -> (y: X[T, H]) {
    require sum[t, j](place[t, j] < least or place[t, j] > most) == 0, "the index of a row is out of range"
    y[t, h] = X(f32(skip1[t, h]) + skip2[t, h] + dot[j](weight[t, j], _row(rows, place[t, j], h, R)))
}

# `combine`, with each pair's expert's bias added to its row.
op combine_biased<X, W = f32>(
    rows: X[R, H], place: i32[T, K], least: i64, most: i64, bias: X[E, H], expert: i32[T, K],
    weight: W[T, K] = 1, skip1: X[T, H] = -0.0, skip2: X[T, H] = -0.0
) -> (y: X[T, H]) {
    require sum[t, j](place[t, j] < least or place[t, j] > most) == 0, "the index of a row is out of range"
    require sum[t, j](expert[t, j] < 0 or expert[t, j] >= E) == 0, "an expert has no bias"
    y[t, h] = X(f32(skip1[t, h]) + skip2[t, h]
        + dot[j](weight[t, j], _row(rows, place[t, j], h, R) + bias[expert[t, j], h]))
}

# Adds each of the first `used` rows, times its weight, to its token. From token `first` on, `shared` times `share`
# is added too.
op scatter_combine<I, S>(
    rows: f32[R, H], token: I[R], weight: f32[R], used: i64, shared: S[U, H], share: f32, first: i64, tokens: i64
) -> (y: f32[tokens, H]) {
    require sum[r](r < used and (token[r] < 0 or token[r] >= tokens)) == 0, "row_index is out of range"
    y[t, h] = where(t >= first and t < first + U, share * shared[t - first, h], 0.0)
    y[token[r], h] += rows[r, h] * weight[r] if r < used
}
