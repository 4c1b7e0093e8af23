op top(x: f32[T, E]) -> (ids: i64[T, 8]) {
    rank[t, e] = sum[j](x[t, j] > x[t, e] or (x[t, j] == x[t, e] and j < e))
    ids[t, r] = 0
    ids[t, rank[t, e]] = e if rank[t, e] < 8
}
