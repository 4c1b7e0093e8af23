op nearest(x: f32[T, D], book: f32[C, D]) -> (code: i64[T]) {
    norm[c] = dot[d](book[c, d], book[c, d])
    code[t] = argmin[c](norm[c] - 2 * dot[d](x[t, d], book[c, d]))
}
