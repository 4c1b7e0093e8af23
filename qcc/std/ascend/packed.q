# fp19 is the top 19 bits of an f32. A packed scale is an i64 with an fp19 scale in bits 13 to 31,
# a 9-bit signed offset in bits 37 to 45, and bit 46 set.

# v cut to fp19.
fn fp19_trunc(v) = bitcast(f32, bitcast(i32, v) & ~0x1FFF)

fn _fp19_nearest(bits) = bitcast(f32, bits + 0xFFF + (bits >> 13 & 1) & ~0x1FFF)

# v rounded to fp19, ties to even. Subnormals become zero.
fn fp19_round(v) = where(isnan(v), fp19_trunc(v),
    where(abs(v) < 1.17549435e-38, v * 0.0, _fp19_nearest(bitcast(i32, v))))

# v rounded to a 9-bit signed integer.
fn int9(v) = clamp(i32(v), -256, 255)

# The scale in a packed scale.
fn packed_scale(word) = bitcast(f32, u32(word & 0xFFFFE000))

# The offset in a packed scale.
fn packed_offset(word) = i32(word << 18 >> 55)

# Packs scales and offsets.
op pack_scales<FP19 = fp19_trunc>(scale: f32[*T], offset: f32[*T] = 0) -> (packed: i64[*T]) {
    packed[t] = i64(1) << 46 | i64(int9(offset[t]) & 511) << 37 | bitcast(u32, FP19(scale[t]))
}

# The scales and offsets in packed scales.
op unpack_scales(packed: i64[*T]) -> (scale: f32[*T], offset: f32[*T]) {
    scale[t] = packed_scale(packed[t])
    offset[t] = f32(packed_offset(packed[t]))
}

# For UNPACK, with PACK = 1: the element is the value.
fn unpack_whole(element, i) = element

# For UNPACK: the i-th signed nibble of an integer, lowest first.
fn unpack_i4(element, i) = i4(element << 28 - 4 * i >> 28)

# For UNPACK: the i-th nibble of an integer, lowest first, as an e2m1.
fn unpack_e2m1(element, i) = bitcast(e2m1, u4(element >> 4 * i & 15))
