# Whisper's second layer: three taps, a stride of 2 and a padding of 1.
op audio_conv(x: f32[B, C, L], w: f32[O, C, 3], bias: f32[O]) -> (y: f32[B, O, L // 2]) {
    y[b, o, t] = bias[o] + dot[c, s](w[o, c, s], where(2 * t + s >= 1, x[b, c, 2 * t + s - 1], 0))
}

# A vision transformer's first layer.
op patch_embedding(image: f32[B, C, H, W], w: f32[D, C, 16, 16]) -> (y: f32[B, H // 16, W // 16, D]) {
    y[b, i, j, d] = dot[c, r, s](image[b, c, 16 * i + r, 16 * j + s], w[d, c, r, s])
}
