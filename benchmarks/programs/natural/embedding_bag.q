op bag(ids: i32[B, L], table: f32[V, D]) -> (y: f32[B, D]) {
    y[b, d] = sum[l](table[ids[b, l], d])
}
