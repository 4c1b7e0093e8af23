# RMSNorm, then quantization to int8.
op quant_rms_norm<X>(x: X[*T, H], gamma: X[H], beta: X[H], scale: f32, offset: i32, eps: f32 = 1e-5)
    -> (y: i8[*T, H]) {
    rms[t] = sqrt(mean[h](x[t, h] * x[t, h]) + eps)
    y[t, h] = i8((x[t, h] / rms[t] * gamma[h] + beta[h]) / scale + offset)
}

# A linear layer with int8 weights. It quantizes each row of x to int8, and multiplies integers.
op linear<X>(x: X[*M, K], w: i8[N, K], w_scale: f32[N], bias: f32[N] = 0) -> (y: X[*M, N]) {
    x_scale[m] = max[k](abs(x[m, k])) / 127
    q[m, k] = i8(x[m, k] / x_scale[m])
    y[m, n] = X(dot[k](q[m, k], w[n, k]) * w_scale[n] * x_scale[m] + bias[n])
}

export quant_rms_norm_f16 = quant_rms_norm<X = f16>
export linear_f32 = linear<X = f32> bind(w, w_scale)
