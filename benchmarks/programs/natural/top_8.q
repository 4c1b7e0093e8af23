op top(x: f32[T, E]) -> (ids: i64[T, 8]) {
    ids[t, r] = argmax[e](x[t, e], rank = r)
}
