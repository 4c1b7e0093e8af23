# Rotations of activations: by position, and to spread outliers before quantizing.

op _turns<I>(position: I[T], frequency: f32[R]) -> (c: f32[T, R], s: f32[T, R]) {
    c[t, i] = cos(position[t] * frequency[i])
    s[t, i] = sin(position[t] * frequency[i])
}

# Rotary position embedding: elements i and R + i of each head turn by position * frequency[i].
# Those from 2 * R on stay as they are.
op rope<X, I, Y = X>(x: X[*T, H, D], position: I[*T], frequency: f32[R]) -> (y: Y[*T, H, D]) {
    require 2 * R <= D
    c, s = _turns(position, frequency)
    y[t, h, d in 0..D] = Y(
        where(d < R, x[t, h, d] * c[t, d] - x[t, h, d + R] * s[t, d],
        where(d < 2 * R, x[t, h, d] * c[t, d - R] + x[t, h, d - R] * s[t, d - R], x[t, h, d])))
}

# `rope` with neighbours as pairs: elements 2 * i and 2 * i + 1.
op rope_interleaved<X, I, Y = X>(x: X[*T, H, D], position: I[*T], frequency: f32[R]) -> (y: Y[*T, H, D]) {
    require 2 * R <= D
    c, s = _turns(position, frequency)
    y[t, h, d in 0..D] = Y(where(d < 2 * R,
        x[t, h, d] * c[t, d // 2] + x[t, h, d + 1 - d % 2 * 2] * (s[t, d // 2] * (d % 2 * 2 - 1)), x[t, h, d]))
}

# The orthonormal Walsh-Hadamard transform of each G elements of a row, by butterflies. It is its own inverse.
op hadamard<X, Y = X, G = 32>(x: X[*T, K]) -> (y: Y[*T, K]) {
    require G > 0 and G & G - 1 == 0 and G <= 1 << 20, "G must be a power of two, up to 2^20"
    require K % G == 0, "the rows must be whole blocks"
    v[t, k] = f32(x[t, k])
    for stage in 0..popcount(G - 1) {
        h = 1 << stage
        v[t, k] = where(k & h, v[t, k ^ h] - v[t, k], v[t, k] + v[t, k ^ h])
    }
    y[t, k] = Y(v[t, k] * rsqrt(G))
}
