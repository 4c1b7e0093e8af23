# Rounding rules, for the ROUND parameter of the quantizers.
# Each casts v to the type Q, saturates, and takes NaN to zero, so that 0 / 0 in an all-zero block is zero.

# A 4-bit float whose values are the quarters from -1.75 to 1.75.
format e1m2 = float(exp = 1, man = 2, bias = 1, special = none)

fn _number(v) = where(isnan(v), 0.0, v)

# To the nearest value, ties to even (in hif8, away from zero).
fn round_even(Q, v) = Q(_number(v))

# To the nearest value, ties away from zero.
fn round_away(Q, v) = Q(_number(v), round = away)

# Toward minus infinity.
fn round_floor(Q, v) = Q(_number(v), round = floor)

# Toward plus infinity.
fn round_ceil(Q, v) = Q(_number(v), round = ceil)

# Toward zero.
fn round_trunc(Q, v) = Q(_number(v), round = trunc)

fn _exponent(bits) = (bits >> 23 & 255) - 127

# How many of an f32's fraction bits hif8 lacks at an exponent of magnitude 4 or more.
fn _dropped(e) = where(abs(e) < 8, 21, where(abs(e) < 16, 22, 23))

# The top 14 dropped bits are compared with the lowest 14, which stand in for a random number.
fn _dither(bits, n) = (bits >> n) + ((bits >> n - 14 & 0x3FFF) >= (bits & 0x3FFF)) << n

# Just under hif8's smallest value the leading one is among the dropped bits.
fn _dither_tiny(bits) = where((0x2000 | bits >> 10 & 0x1FFF) >= (bits & 0x3FFF), (bits >> 23) + 1 << 23, 0)

fn _hybrid(bits, e) = where(e < -23, 0, where(e == -23, _dither_tiny(bits),
    where(abs(e) < 4, bits, _dither(bits, _dropped(e)))))

fn _hybrid_value(bits) = bitcast(f32, _hybrid(bits, _exponent(bits)))

# HiFloat8's hybrid rounding, for Q = hif8: to nearest from 1/8 to 16, and dithered by v's own low bits outside.
fn round_hybrid(Q, v) = Q(_hybrid_value(bitcast(i32, clamp(_number(v), Q.min, Q.max))))
