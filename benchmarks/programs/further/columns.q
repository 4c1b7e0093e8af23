# SmoothQuant's statistic.
op channel_peaks(x: f16[T, C]) -> (peak: f32[C]) {
    peak[c] = max[t](abs(x[t, c]))
}

# Batch normalization's statistics, channels last.
op channel_moments(x: f32[B, H, W, C]) -> (centre: f32[C], variance: f32[C]) {
    centre[c] = mean[b, i, j](x[b, i, j, c])
    variance[c] = mean[b, i, j]((x[b, i, j, c] - centre[c]) * (x[b, i, j, c] - centre[c]))
}
