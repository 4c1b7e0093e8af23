# Top-k and sorting, along the last axis. Equal values keep their order, NaNs come first, and -0 is below +0.

# The K largest of each row in falling order, and where they are.
op top_k<X, K = 8>(x: X[*T, N]) -> (values: X[*T, K], indices: i64[*T, K]) {
    require K <= N, "a row has fewer than K elements"
    best[t, r in 0..K] = argmax[n](x[t, n], rank = r)
    values[t, r] = x[t, clamp(best[t, r], 0, N - 1)]
    indices[t, r] = best[t, r]
}

# The indices that put each row in rising order, or with DESCENDING = 1 in falling order.
op argsort<X, DESCENDING = 0>(x: X[*T, N]) -> (indices: i64[*T, N]) {
    indices[t, r] = where(DESCENDING, argmax[n](x[t, n], rank = r), argmin[n](x[t, n], rank = r))
}

# Each row in rising order, or with DESCENDING = 1 in falling order, and where its values were.
op sort<X, DESCENDING = 0>(x: X[*T, N]) -> (values: X[*T, N], indices: i64[*T, N]) {
    order = argsort<DESCENDING = DESCENDING>(x)
    values[t, r] = x[t, clamp(order[t, r], 0, N - 1)]
    indices[t, r] = order[t, r]
}
