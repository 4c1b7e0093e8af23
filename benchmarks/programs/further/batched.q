# Moves each point by a matrix of its own.
op move_points(matrix: f32[P, 4, 4], point: f32[P, 4]) -> (y: f32[P, 4]) {
    y[p, i] = sum[j](matrix[p, i, j] * point[p, j])
}

# DLRM's products of each pair of a sample's features.
op interactions(feature: f32[B, F, D]) -> (y: f32[B, F, F]) {
    y[b, i, j] = dot[d](feature[b, i, d], feature[b, j, d])
}
