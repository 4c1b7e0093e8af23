# Lays keys out for a product, with time last.
op turn_keys(k: f16[T, H, D]) -> (y: f16[H, D, T]) {
    y[h, d, t] = k[t, h, d]
}

# Super-resolution's last step, which trades channels for pixels.
op pixel_shuffle(x: f32[B, C, H, W]) -> (y: f32[B, C // 4, 2 * H, 2 * W]) {
    y[b, c, i, j] = x[b, 4 * c + 2 * (i % 2) + j % 2, i // 2, j // 2]
}
