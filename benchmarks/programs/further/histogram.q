# Counts activations by size, to calibrate a quantizer.
op magnitudes(x: f32[T, C], limit: f32) -> (count: i64[2048]) {
    count[b] = 0
    count[min(i32(floor(abs(x[t, c]) * (2048 / limit))), 2047)] += 1
}

# The sums from which k-means makes its next centres.
op cluster_sums(x: f32[T, D], cluster: i64[T], clusters: i64) -> (total: f32[clusters, D]) {
    total[c, d] = 0
    total[cluster[t], d] += x[t, d]
}
