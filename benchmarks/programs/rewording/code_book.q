# A layer whose weights are vectors of 4 from a code book.

op named(x: f32[*M, 4 * J], index: u8[N, J], book: f32[256, 4]) -> (y: f32[*M, N]) {
    w[n, k in 0..4 * J] = book[index[n, k // 4], k % 4]
    y[m, n] = dot[k](x[m, k], w[n, k])
}

op inlined(x: f32[*M, 4 * J], index: u8[N, J], book: f32[256, 4]) -> (y: f32[*M, N]) {
    y[m, n] = dot[k](x[m, k], book[index[n, k // 4], k % 4])
}

op swapped(x: f32[*M, 4 * J], index: u8[N, J], book: f32[256, 4]) -> (y: f32[*M, N]) {
    y[m, n] = dot[k](book[index[n, k // 4], k % 4], x[m, k])
}

op other_sizes(x: f32[*M, K], index: u8[N, K // 4], book: f32[256, 4]) -> (y: f32[*M, N]) {
    require K % 4 == 0
    w[n, k in 0..K] = book[index[n, k // 4], k % 4]
    y[m, n] = dot[k](x[m, k], w[n, k])
}
