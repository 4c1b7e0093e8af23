# What the encoders refuse.

# Fails unless each scale in d is finite as an f16. The weights x are read only to tell why one is not.
op check_scales<X, D>(x: X[N, K], d: D[N, B]) {
    largest[n] = max[b](abs(d[n, b]))
    fits = f16(max[n](max(largest[n], 0))) < inf
    is_finite = max[n in 0..where(fits, 0, N), k](abs(x[n, k])) < inf
    require is_finite, "a weight is not finite"
    require fits or not is_finite, "the weights are too large: a block's scale overflows f16"
}
