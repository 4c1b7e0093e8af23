# The entry of a code book that is nearest to each row.

op named(x: f32[T, D], book: f32[C, D]) -> (code: i64[T]) {
    norm[c] = dot[d](book[c, d], book[c, d])
    product[t, c] = dot[d](x[t, d], book[c, d])
    distance[t, c] = norm[c] - 2 * product[t, c]
    code[t] = argmin[c](distance[t, c])
}

op inlined(x: f32[T, D], book: f32[C, D]) -> (code: i64[T]) {
    code[t] = argmin[c](dot[d](book[c, d], book[c, d]) - 2 * dot[d](x[t, d], book[c, d]))
}

op swapped(x: f32[T, D], book: f32[C, D]) -> (code: i64[T]) {
    norm[c] = dot[d](book[c, d], book[c, d])
    distance[c, t] = norm[c] - dot[d](book[c, d], x[t, d]) * 2
    code[t] = argmin[c](distance[c, t])
}

op other_sizes(x: f32[*T, 64], book: f32[1024, 64]) -> (code: i64[*T]) {
    norm[c] = dot[d](book[c, d], book[c, d])
    distance[t, c] = norm[c] - 2 * dot[d](x[t, d], book[c, d])
    code[t] = argmin[c](distance[t, c])
}
