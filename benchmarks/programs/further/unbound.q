# One token's logits, from an embedding table that is passed in each call.
op tied_logits(h: bf16[D], table: bf16[V, D]) -> (logit: bf16[V]) {
    logit[v] = bf16(dot[d](table[v, d], h[d]))
}

# Two tokens on 4-bit weights with a scale for each 64.
op four_bit_groups(x: f32[M, K], code: i4[N, K], scale: f16[N, K // 64]) -> (y: f32[M, N]) {
    require K % 64 == 0
    y[m, n] = dot[k](x[m, k], code[n, k] * scale[n, k // 64])
}
