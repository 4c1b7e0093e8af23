# Activation functions.

# The value itself.
fn identity(v) = v

# The value, or zero if it is negative.
fn relu(v) = max(v, 0.0)

# v * sigmoid(v).
fn silu(v) = v / (1 + exp(-f32(v)))

# v * sigmoid(alpha * v).
fn swish(v, alpha) = v / (1 + exp(-(alpha * f32(v))))

# GELU, approximated with tanh.
fn gelu_tanh(v) = 0.5 * v * (1 + tanh(0.7978845608 * (v + 0.044715 * v * v * v)))
