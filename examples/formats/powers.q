# A code book that the library lacks, written without the library: each entry is a sum of up to two powers of two.
# The codes and a bf16 scale for each 32 are separate tensors, at 4.5 bits a weight.

format powers = table(-24, -16, -12, -8, -6, -4, -2, -1, 0, 1, 2, 4, 6, 10, 16, 24)

op powers_encode<X>(x: X[N, K]) -> (code: powers[N, K], scale: bf16[N, cdiv(K, 32)]) {
    scale[n, b] = bf16(max[k in block(b, 32)](abs(x[n, k])) / powers.max)
    code[n, k] = powers(x[n, k] / scale[n, k // 32])
}

op powers_decode(code: powers[N, K], scale: bf16[N, cdiv(K, 32)]) -> (y: f32[N, K]) {
    y[n, k] = code[n, k] * scale[n, k // 32]
}

op powers_linear<X>(x: X[*M, K], code: powers[N, K], scale: bf16[N, cdiv(K, 32)]) -> (y: f32[*M, N]) {
    y[m, n] = dot[k](x[m, k], code[n, k] * scale[n, k // 32])
}

op powers_linear_int8<X>(x: X[*M, K], code: powers[N, K], scale: bf16[N, cdiv(K, 32)]) -> (y: f32[*M, N]) {
    s[m, b] = max[k in block(b, 32)](abs(x[m, k])) / 127
    q[m, k] = i8(x[m, k] / s[m, k // 32])
    y[m, n] = dot[b](s[m, b] * scale[n, b], dot[k in block(b, 32)](q[m, k], code[n, k]))
}
