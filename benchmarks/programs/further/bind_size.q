# Product quantization: each run of four inputs has a book of its own.
op product_books(x: f32[M, 4 * S], code: u8[N, S], book: f16[S, 256, 4]) -> (y: f32[M, N]) {
    y[m, n] = dot[s, d](x[m, 4 * s + d], book[s, code[n, s], d])
}

# A sign for each weight, with a scale for each row and each column, as in OneBit.
op signs(x: f32[M, K], bit: u1[N, K], row: f32[N], column: f32[K]) -> (y: f32[M, N]) {
    y[m, n] = row[n] * dot[k](x[m, k] * column[k], where(bit[n, k], 1.0, -1.0))
}
