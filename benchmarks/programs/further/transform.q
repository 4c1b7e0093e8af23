# JPEG's transform of each 8 x 8 block of an image.
op block_dct(image: f32[H, W], basis: f32[8, 8]) -> (y: f32[H, W]) {
    require H % 8 == 0 and W % 8 == 0
    across[i, j in 0..W] = dot[v](image[i, j // 8 * 8 + v], basis[j % 8, v])
    y[i, j] = dot[u](basis[i % 8, u], across[i // 8 * 8 + u, j])
}

# Multiplies each row by the Kronecker product of two matrices, as FlatQuant does.
op kronecker(x: f16[T, A * B], left: f32[A, A], right: f32[B, B]) -> (y: f32[T, A * B]) {
    h[t, a in 0..A, c] = dot[b](x[t, a * B + b], right[b, c])
    y[t, k] = dot[a](left[k // B, a], h[t, a, k % B])
}
