# Fields of the block w[n, b], a row of bytes. `at` is where a field starts.

# The f16 at a byte.
fn read_half(w, n, b, at) = bitcast(f16, u16(w[n, b, at] | w[n, b, at + 1] << 8))

# Element i of an array of 1, 2, 4 or 8 bits each. The first `run` elements lie in the lowest bits of `run` bytes,
# the next `run` above them, and so on until those bytes are full.
fn read_bits(w, n, b, i, at, bits, run) =
    w[n, b, at + i // (8 // bits * run) * run + i % run] >> i // run % (8 // bits) * bits & (1 << bits) - 1

# Byte i of v as an f16: the inverse of `read_half`.
fn half_byte(v, i) = bitcast(u16, f16(v)) >> 8 * i & 255

# Byte i of the array that holds `bits` bits of each q[n, b], from bit `low` up: the inverse of `read_bits`.
fn bits_byte(q, n, b, i, bits, run, low) = sum[p in 0..8 // bits](
    (q[n, b, (i // run * (8 // bits) + p) * run + i % run] >> low & (1 << bits) - 1) << p * bits)
