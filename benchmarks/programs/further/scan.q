# A gated linear recurrence, as in Griffin.
op recurrence(gate: f32[T, D], x: f32[T, D]) -> (h: f32[T, D]) {
    h[t, d] = x[t, d]
    for t in 1..T {
        h[t, d] = gate[t, d] * h[t - 1, d] + x[t, d]
    }
}

op integral_image(image: u8[H, W]) -> (total: i32[H, W]) {
    total[i, j] = image[i, j]
    for j in 1..W {
        total[i, j] += total[i, j - 1]
    }
    for i in 1..H {
        total[i, j] += total[i - 1, j]
    }
}
