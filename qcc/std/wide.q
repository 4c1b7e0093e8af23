# Integer products that do not fit 32 bits.

# An integer as an i64, so that what it is added to or multiplied by does not wrap. A float stays as it is.
fn widen(v) = v * i64(1)

# Whether the type's values are as small as a byte's. Tens of thousands of their products fit an i32.
fn is_byte(T) = T.max <= 255
