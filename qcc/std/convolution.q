# Convolutions with i8 weights, channels last. An element of x stands for (x - x_zero) * x_scale, and one of w
# for w * w_scale. Each side of an axis gets PAD zeros, and F is the activation.
#
# With i8 or u8 for X, the products add up exactly. For a quantized result, name its type as Y, divide x_scale
# and bias by its scale, and add its zero point to bias.

use "activation.q"
use "wide.q"

# With wider integers, taking off the zero point could wrap.
fn _is_byte_or_float(T) = is_byte(T) or T(0.5) != 0

fn _restore(total, w_sum, x_zero, scale, bias) = (total - x_zero * w_sum) * scale + bias

op _pad<X, ROWS, COLUMNS>(x: X[*N, H, W, C], fill: X) -> (p: X[*N, H + 2 * ROWS, W + 2 * COLUMNS, C]) {
    require ROWS >= 0 and COLUMNS >= 0, "PAD must not be negative"
    p[n, i, j, c] = where(
        i >= ROWS and i < H + ROWS and j >= COLUMNS and j < W + COLUMNS, x[n, i - ROWS, j - COLUMNS, c], fill)
}

# A dense convolution over two axes.
op conv2d_int8<X = i8, Y = f32, STRIDE = 1, PAD = 0, F = identity>(
    x: X[*N, H, W, C], w: i8[O, R, S, C], w_scale: f32[O], x_scale: f32 = 1, x_zero: X = 0, bias: f32[O] = -0.0
) -> (y: Y[*N, (H + 2 * PAD - R) // STRIDE + 1, (W + 2 * PAD - S) // STRIDE + 1, O]) {
    require STRIDE > 0, "STRIDE must be positive"
    require _is_byte_or_float(X), "x must be i8, u8 or a float"
    require R * S * C <= 65536, "a window's products must fit an i32"
    p = _pad<ROWS = PAD, COLUMNS = PAD>(x, x_zero)
    w_sum[o] = sum[r, s, c](w[o, r, s, c])
    y[n, i, j, o] = Y(F(_restore(
        sum[r, s](dot[c](p[n, STRIDE * i + r, STRIDE * j + s, c], w[o, r, s, c])),
        w_sum[o], x_zero, x_scale * w_scale[o], bias[o])))
}

# A convolution over two axes, of each channel with a window of its own.
op depthwise_conv2d_int8<X = i8, Y = f32, STRIDE = 1, PAD = 0, F = identity>(
    x: X[*N, H, W, C], w: i8[R, S, C], w_scale: f32[C], x_scale: f32 = 1, x_zero: X = 0, bias: f32[C] = -0.0
) -> (y: Y[*N, (H + 2 * PAD - R) // STRIDE + 1, (W + 2 * PAD - S) // STRIDE + 1, C]) {
    require STRIDE > 0, "STRIDE must be positive"
    require _is_byte_or_float(X), "x must be i8, u8 or a float"
    require R * S <= 65536, "a window's products must fit an i32"
    p = _pad<ROWS = PAD, COLUMNS = PAD>(x, x_zero)
    w_sum[c] = sum[r, s](w[r, s, c])
    y[n, i, j, c] = Y(F(_restore(
        dot[r, s](p[n, STRIDE * i + r, STRIDE * j + s, c], w[r, s, c]),
        w_sum[c], x_zero, x_scale * w_scale[c], bias[c])))
}

# A dense convolution over one axis.
op conv1d_int8<X = i8, Y = f32, STRIDE = 1, PAD = 0, F = identity>(
    x: X[*N, L, C], w: i8[O, S, C], w_scale: f32[O], x_scale: f32 = 1, x_zero: X = 0, bias: f32[O] = -0.0
) -> (y: Y[*N, (L + 2 * PAD - S) // STRIDE + 1, O]) {
    require STRIDE > 0, "STRIDE must be positive"
    require PAD >= 0, "PAD must not be negative"
    require _is_byte_or_float(X), "x must be i8, u8 or a float"
    require S * C <= 65536, "a window's products must fit an i32"
    p[n, j in 0..L + 2 * PAD, c] = where(j >= PAD and j < L + PAD, x[n, j - PAD, c], x_zero)
    w_sum[o] = sum[s, c](w[o, s, c])
    y[n, j, o] = Y(F(_restore(
        sum[s](dot[c](p[n, STRIDE * j + s, c], w[o, s, c])), w_sum[o], x_zero, x_scale * w_scale[o], bias[o])))
}
