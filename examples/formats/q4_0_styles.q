# The library's `q4_0_linear_int8`, as three other people might write it. All four give the same bits.

# As in a C kernel: a loop over a block's 16 bytes, each of which meets two activations. No tensor of codes exists.
op q4_0_bytewise<X>(x: X[*M, K], w: u8[N, B, 18]) -> (y: f32[*M, N]) {
    require K == 32 * B
    s[m, b in 0..B] = max[i in 0..32](abs(x[m, 32 * b + i])) / 127
    q[m, b, i in 0..32] = i8(x[m, 32 * b + i] / s[m, b])
    y[m, n] = dot[b](
        s[m, b] * bitcast(f16, u16(w[n, b, 0] + 256 * w[n, b, 1])),
        sum[i in 0..16](q[m, b, i] * ((w[n, b, 2 + i] & 15) - 8) + q[m, b, 16 + i] * ((w[n, b, 2 + i] >> 4) - 8)))
}

# As in a paper: whole tensors one after another, arithmetic in place of bit operators, unsigned codes, and the
# offset taken out of the sum.
op q4_0_stepwise<X>(x: X[*M, K], w: u8[N, B, 18]) -> (y: f32[*M, N]) {
    require K == 32 * B
    nibble[n, b, i in 0..32] = where(i < 16, w[n, b, i + 2] % 16, w[n, b, i - 14] // 16)
    d[n, b] = f32(bitcast(f16, u16(w[n, b, 1] * 256 + w[n, b, 0])))
    blocks[m, b in 0..B, i in 0..32] = x[m, b * 32 + i]
    s[m, b] = max[i](abs(blocks[m, b, i])) / 127
    q[m, b, i] = i8(blocks[m, b, i] / s[m, b])
    products[m, n, b] = sum[i](nibble[n, b, i] * q[m, b, i])
    offsets[m, b] = 8 * sum[i](q[m, b, i])
    y[m, n] = dot[b](products[m, n, b] - offsets[m, b], d[n, b] * s[m, b])
}

format _centered = table(-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7)

fn _bits(w, n, b, i) = bitcast(u4, w[n, b, i])

# By types: a block is 36 entries of a code book, of which the first four are really the scale. The activations are
# put into the order of the nibbles, and the inner dot is written in floats.
op q4_0_typed<X>(x: X[*M, K], w: _centered[N, B, 36]) -> (y: f32[*M, N]) {
    require K == 32 * B
    d[n, b] = bitcast(f16, u16(sum[i in 0..4](_bits(w, n, b, i) << 4 * i)))
    s[m, b in 0..B] = max[k in block(b, 32)](abs(x[m, k])) / 127
    q[m, b, i in 0..32] = i8(x[m, 32 * b + i // 2 + i % 2 * 16] / s[m, b])
    y[m, n] = dot[b](s[m, b] * d[n, b], dot[i](q[m, b, i], w[n, b, 4 + i]))
}
