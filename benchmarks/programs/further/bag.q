# The mean of each sentence's word vectors.
op ragged_mean(words: i64[Z], offset: i64[S], table: f32[V, D]) -> (y: f32[S - 1, D]) {
    y[s in 0..S - 1, d] = mean[p in offset[s]..offset[s + 1]](table[words[p], d])
}

# A recommender's weighted bag, on rows of bytes that each have a scale and a least value.
op weighted_bytes(ids: i32[B, L], weight: f32[B, L], code: u8[V, D], scale: f32[V], low: f32[V])
    -> (y: f32[B, D]) {
    y[b, d] = sum[l](weight[b, l] * (code[ids[b, l], d] * scale[ids[b, l]] + low[ids[b, l]]))
}
