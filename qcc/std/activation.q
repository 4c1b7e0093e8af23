# Activation functions, and the op that applies one.

# The value itself: the default of many compile-time parameters.
fn identity(v) = v

# The value, or zero if it is negative.
fn relu(v) = max(v, 0.0)

# v * sigmoid(alpha * v).
fn swish(v, alpha) = v / (1 + exp(-(alpha * v)))

# v * sigmoid(v).
fn silu(v) = v / (1 + exp(-v))

# GELU, approximated with tanh.
fn gelu_tanh(v) = 0.5 * v * (1 + tanh(0.7978845608 * (v + 0.044715 * v * v * v)))

# GELU, approximated with a sigmoid.
fn gelu_sigmoid(v) = swish(v, 1.702)

# Applies F to each element, and casts the result to Y.
op elementwise<X, Y = f32, F = identity>(x: X[*T, K]) -> (y: Y[*T, K]) {
    y[t, k] = Y(F(x[t, k]))
}
