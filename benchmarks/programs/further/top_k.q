# The 50 likeliest tokens, for sampling.
op top_50(logit: f32[B, V]) -> (value: f32[B, 50], token: i64[B, 50]) {
    token[b, r] = argmax[v](logit[b, v], rank = r)
    value[b, r] = logit[b, token[b, r]]
}

# Each point's 16 nearest in a cloud.
op neighbours(point: f32[P, 3]) -> (near: i64[P, 16]) {
    distance[i, j] = sum[a]((point[i, a] - point[j, a]) * (point[i, a] - point[j, a]))
    near[i, r] = argmin[j](distance[i, j], rank = r)
}
