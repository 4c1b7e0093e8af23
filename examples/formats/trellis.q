# A trellis code of 2.09 bits a weight. A block is a stream of bits and an f16 scale. Weight i is a fixed function of
# the 8 bits from bit 2 * i, its state, so neighbours share 6 bits. Choosing all 256 together brings the error well
# below that of any four levels.

use std

# A state's level: the sum of four bytes of a hash, which is close to normal, with a deviation of about 37.
fn _hash(state) = (state + 1) * (state + 77) * 0x2545F491 ^ state * 0x61C88647 >> 7
fn _level(state) = i8(sum[j in 0..4](_hash(state) >> 8 * j & 63) - 126)

fn _state(w, n, b, i) = (w[n, b, i // 4] | w[n, b, i // 4 + 1] << 8) >> i % 4 * 2 & 255

op _unpack(w: u8[N, B, 67]) -> (code: i8[N, 256 * B], d: f16[N, B]) {
    d[n, b] = read_half(w, n, b, 65)
    code[n, k] = _level(_state(w, n, k // 256, k % 256))
}

op trellis_decode = scaled_decode<UNPACK = _unpack, BYTES = 67, G = 256>
op trellis_linear = decoded_linear<DECODE = trellis_decode, BYTES = 67, G = 256>
op trellis_linear_int8 = scaled_linear_int8<UNPACK = _unpack, BYTES = 67, G = 256>

# Viterbi's algorithm: the states whose levels are nearest to each row of v.
# The state s follows the four states 4 * (s % 64) + p.
op _viterbi(v: f32[R, 256]) -> (path: u8[R, 256]) {
    level[s in 0..256] = f32(_level(i32(s)))
    cost[r in 0..R, s in 0..256] = 0.0    # of the best path that ends in s
    choice[r in 0..R, i in 0..256, u in 0..64] = u2(0)
    for i in 0..256 {
        least[r, u in 0..64] = min[p in 0..4](cost[r, 4 * u + p])
        choice[r, i, u] = u2(argmin[p in 0..4](cost[r, 4 * u + p]))
        cost[r, s] = least[r, s % 64] + (v[r, i] - level[s]) * (v[r, i] - level[s])
    }
    state[r] = u8(argmin[s](cost[r, s]))
    path[r, i] = 0
    for back in 0..256 {
        path[r, 255 - back] = state[r]
        state[r] = u8(4 * (state[r] % 64) + choice[r, 255 - back, state[r] % 64])
    }
}

# The scale gives the levels the weights' own deviation.
op trellis_encode<X>(x: X[N, K]) -> (w: u8[N, K // 256, 67]) {
    require K % 256 == 0, "the rows must be whole blocks"
    blocks[r in 0..N * (K // 256), i in 0..256] = f32(x[r // (K // 256), r % (K // 256) * 256 + i])
    d[r] = f16(sqrt(mean[i](blocks[r, i] * blocks[r, i])) / 37)
    v[r, i] = where(d[r] > 0, blocks[r, i] / d[r], 0.0)
    path = _viterbi(v)
    bytes[r, i in 0..67] = where(i < 64, path[r, 4 * i], where(i < 65, path[r, 255] >> 2, half_byte(d[r], i - 65)))
    w[n, b, i] = u8(bytes[n * (K // 256) + b, i])
}
