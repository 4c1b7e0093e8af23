# The layouts in other tools' checkpoints that the library has no ops for. Each is read as it lies in its file.

use std

# Codes of one byte, with a scale for each tile of R rows and C columns. -1 stands for all of them.
op tiled_decode<Q, S, R, C>(code: Q[N, K], scale: S[group_count(N, R), group_count(K, C)]) -> (y: f32[N, K]) {
    y[n, k] = code[n, k] * scale[group_number(n, R), group_number(k, C)]
}

op tiled_linear<X, Q, S, R, C, Y = f32>(
    x: X[*M, K], code: Q[N, K], scale: S[group_count(N, R), group_count(K, C)], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    v = tiled_decode<R = R, C = C>(code, scale)
    y = linear(x, v, bias)
}

# Codes of int8 with a scale for each row or for all, and x quantized to int8 with a scale for each row.
op tiled_linear_int8<X, S, R, Y = f32>(
    x: X[*M, K], code: i8[N, K], scale: S[group_count(N, R), 1], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    s[m] = max[k](abs(f32(x[m, k]))) / 127
    q[m, k] = i8(x[m, k] / s[m])
    y[m, n] = Y(s[m] * scale[group_number(n, R), 0] * dot[k](q[m, k], code[n, k]) + bias[n])
}

# GGUF's blocks, where row n of the file's matrix is row `order[n]` of the model's.
op reordered_rows_decode<DECODE, BYTES, G>(w: u8[N, B, BYTES], order: i32[N]) -> (y: f32[N, G * B]) {
    v = DECODE(w)
    y[n, k] = 0
    y[order[n], k] = v[n, k]
}

# The outputs are moved, and not the weights, so that `bind` packs those as they lie.
op reordered_rows_linear<LINEAR, BYTES, G, X, Y = f32>(
    x: X[*M, G * B], w: u8[N, B, BYTES], order: i32[N], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    outputs = LINEAR<Y = f32>(x, w)
    y[m, n] = Y(0)
    y[m, order[n]] = Y(outputs[m, n] + bias[order[n]])
}

# GGUF's blocks, where column k of the file's matrix is column `order[k]` of the model's.
op reordered_columns_decode<DECODE, BYTES, G>(w: u8[N, B, BYTES], order: i32[G * B]) -> (y: f32[N, G * B]) {
    v = DECODE(w)
    y[n, k] = 0
    y[n, order[k]] = v[n, k]
}

op reordered_columns_linear<LINEAR, BYTES, G, X, Y = f32>(
    x: X[*M, G * B], w: u8[N, B, BYTES], order: i32[G * B], bias: f32[N] = -0.0
) -> (y: Y[*M, N]) {
    inputs[m, k] = x[m, order[k]]
    y = LINEAR(inputs, w, bias)
}
