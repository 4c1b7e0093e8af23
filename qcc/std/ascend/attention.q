# Attention over sequences of any lengths. The caches are as in pages.q, with H heads; a plain tensor is a cache with
# one page for each sequence, or one for all.
#
# span[b] holds the first query of sequence b, its number of queries, its first key, and its number of keys.

fn _sequence_of(span, t) = max(sum[b](span[b, 0] <= t) - 1, 0)

# `paged_attention` with all that Ascend's operators add to it:
# - Query i of a sequence sees the keys from i - before to i + after. With `from_last`, the last query and the last
#   key count as equal instead of the first ones. With MASKED = 1 it sees none where the mask is set.
# - The product of q_rope and k_rope is added to each score. `sink` is the score of one more key, whose value is zero.
# - Keys and values have a scale for each channel, and scores one for each query and each head of the keys.
# A query that sees nothing gives zeros, and an infinite `lse`, which is otherwise peak + log(total).
op attend<X, K, R, Y = X, S1 = f32, S2 = f32, S3 = f32, MASKED = 0>(
    q: X[T, A, C, D], k: K[P, H, C, S, D], v: K[P, H, F, S, E], q_rope: R[T, A, G, W], k_rope: R[P, H, G, S, W],
    pages: i32[B, L], span: i64[B, 4], mask: u8[B, A, U, V], before: i64, after: i64, from_last: bool, scale: f32,
    k_scale: S1[H, C, D] = 1, v_scale: S2[H, F, E] = 1, q_scale: f32[T, A] = 1, head_scale: f32[H] = 1,
    sink: S3[A] = -inf
) -> (y: Y[T, A, F, E], lse: f32[T, A], peak: f32[T, A], total: f32[T, A]) {
    require H > 0 and A % H == 0 and S > 0 and B > 0
    missing = sum[b, l](l * S < span[b, 3] and (pages[b, l] < 0 or pages[b, l] >= P))
    require missing == 0, "block_table names a block that the cache lacks"
    share = A // H
    sequence[t in 0..T] = _sequence_of(span, t)
    row[t] = t - span[sequence[t], 0]
    length[t] = where(row[t] < span[sequence[t], 1], span[sequence[t], 3], 0)
    own[t] = row[t] + where(from_last, length[t] - span[sequence[t], 1], 0)
    skipped[t] = max(own[t] - before, 0)
    count[t] = clamp(min(own[t] + after + 1, length[t]) - skipped[t], 0, L * S)
    first[t] = span[sequence[t], 2] + skipped[t]
    page[t, j in 0..count[t]] = pages[sequence[t], (first[t] + j) // S]
    offset[t, j in 0..count[t]] = i32((first[t] + j) % S)

    scaled[t, a, c, d] = q[t, a, c, d] * f32(k_scale[a // share, c, d])
    score[t, a, j in 0..count[t]] = where(MASKED and mask[sequence[t], a, row[t], skipped[t] + j] != 0, -inf,
        (dot[c, d](scaled[t, a, c, d], k[page[t, j], a // share, c, offset[t, j], d])
            + dot[g, w](q_rope[t, a, g, w], k_rope[page[t, j], a // share, g, offset[t, j], w]))
        * (q_scale[t, a] * head_scale[a // share] * scale))
    peak[t, a] = max(max[j](score[t, a, j]), sink[a])
    base[t, a] = where(peak[t, a] > -inf, peak[t, a], 0.0)
    power[t, a, j] = exp(score[t, a, j] - base[t, a])
    total[t, a] = sum[j](power[t, a, j]) + exp(sink[a] - base[t, a])
    lse[t, a] = where(total[t, a] == 0, inf, base[t, a] + log(total[t, a]))
    y[t, a, f, e] = Y(dot[j](power[t, a, j], v[page[t, j], a // share, f, offset[t, j], e])
        / (total[t, a] + (total[t, a] == 0)) * v_scale[a // share, f, e])
}

# Each value 8 times, and within each sequence with the heads outermost.
op by_head(x: f32[T, A], span: i64[B, 4]) -> (y: f32[T * A, 8]) {
    require B > 0
    start[t in 0..T] = span[_sequence_of(span, t), 0]
    length[t in 0..T] = span[_sequence_of(span, t), 1]
    y[r, i] = 0
    y[start[t] * A + a * length[t] + t - start[t], i in 0..8] = x[t, a]
}
