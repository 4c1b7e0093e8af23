# The passage with the greatest cosine to each query.
op best_cosine(query: f32[Q, D], passage: f16[P, D]) -> (best: i64[Q]) {
    length[p] = sqrt(sum[d](passage[p, d] * passage[p, d]))
    best[q] = argmax[p](dot[d](passage[p, d], query[q, d]) / length[p])
}

fn square(v) = v * v

# Product quantization's encoder: the nearest centre for each piece of a vector.
op product_codes(x: f32[T, S * D], centre: f32[S, 256, D]) -> (code: u8[T, S]) {
    code[t, s] = u8(argmin[c](sum[d](square(x[t, s * D + d] - centre[s, c, d]))))
}
