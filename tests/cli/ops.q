use "parts/scaling.q"

# A layer. This comment has */ and /* and ??/ and "é" in it \
op layer<X>(x: X[*M, K], w: i8[N, K], w_scale: f32[N] = 0.5, bias: f32[N] = -1.5, gain: bf16[N] = 3)
    -> (y: f32[*M, N]) {
    y[m, n] = scaled(dot[k](i8(x[m, k]), w[n, k]), w_scale[n]) * gain[n] + bias[n]
}

op pick(new: f32[class], options: i32[errno], this: f16) -> (int: f32[errno], bound: f32) {
    int[i] = new[options[i]] * this
    bound = sum[j](new[j])
}

op halve(x: i32[*T, K], group: i32, fill: i4[K] = -3) -> (y: i4[*T, K], firsts: i32[*T, cdiv(K, group) - 1]) {
    require group > 0
    y[t, k] = i4(x[t, k] // 2 + fill[k])
    firsts[t, g] = x[t, g * group]
}

op reverse(x: i32[N], inout count: i64[C]) -> (y: i32[N]) {
    y[n] = x[N - 1 - n]
    count[c] = count[c] + 1
}

export dense = layer<X = f32> bind(w, w_scale)
export gather = pick
export nibbles = halve
export flip = reverse
