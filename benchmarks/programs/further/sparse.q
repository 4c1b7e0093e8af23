# A matrix in compressed rows, times a dense one.
op csr_matmul(x: f32[K, N], start: i32[R], column: i32[Z], value: f32[Z]) -> (y: f32[R - 1, N]) {
    y[r in 0..R - 1, n] = dot[p in start[r]..start[r + 1]](value[p], x[column[p], n])
}

# A pruned layer that keeps two weights of each eight.
op two_of_eight(x: f32[M, 8 * G], value: f16[N, G, 2], place: u8[N, G, 2]) -> (y: f32[M, N]) {
    y[m, n] = dot[g, j](value[n, g, j], x[m, 8 * g + place[n, g, j]])
}
