# Error feedback (GPTQ): quantize the columns of a layer's weights in turn, and move the later ones to make up for each
# error. u is the upper Cholesky factor of the inverse of the layer's Hessian.

const _PANEL = 64

# The u of a small matrix, from its last row up: each row regresses its column on the later ones.
op _inverse_factor(h: f32[P, P]) -> (u: f32[P, P]) {
    u[i, j] = 0
    for back in 0..P {
        k = P - 1 - back
        y[m] = dot[j](u[m, j], h[k, j])
        u[k, j] = where(j == k, 1, -dot[m](y[m], u[m, j])) * rsqrt(h[k, k] - dot[m](y[m], y[m]))
    }
}

# The u of a Hessian, which is x.T @ x for a layer's inputs x, in any unit. First each element of the diagonal grows by
# `damping` times their mean, and by `shrinkage` times itself. That weakens the correlations, which few inputs overstate.
op inverse_hessian_factor(hessian: f32[K, K], damping: f32 = 0.01, shrinkage: f32 = 0) -> (u: f32[K, K]) {
    require damping >= 0 and damping < inf, "damping must be finite, and not negative"
    require shrinkage >= 0 and shrinkage < inf, "shrinkage must be finite, and not negative"
    require max[i, j](abs(hessian[i, j])) < inf, "the Hessian is not finite"
    average = mean[k](hessian[k, k])
    added[k] = damping * average + shrinkage * hessian[k, k]
    u[i, j] = 0
    # `_inverse_factor`'s steps, on a panel of rows at a time.
    for back in 0..cdiv(K, _PANEL) {
        end = K - _PANEL * back
        first = max(end - _PANEL, 0)
        y[p in 0..end - first, m in 0..K - end] = dot[j in end..K](hessian[first + p, j], u[end + m, j])
        left[p, q] = hessian[first + p, first + q] + where(p == q, added[first + p], 0) - dot[m](y[p, m], y[q, m])
        corner = _inverse_factor(left)
        z[p, m] = dot[q](corner[p, q], y[q, m])
        rest[p, j in 0..K - end] = -dot[m](z[p, m], u[end + m, end + j])
        u[first + p, first + q] = corner[p, q]
        u[first + p, end + j] = rest[p, j]
    }
    require max[k](u[k, k]) < inf, "the Hessian is not positive definite, even with damping"
}

# GPTQ's quantizer for given scales, a column at a time. A code stands for (code - zero) * scale.
op error_feedback<X, Q = i4, G = 128>(
    w: X[N, K], u: f32[K, K], scale: f32[N, cdiv(K, G)], zero: f32[N, cdiv(K, G)] = 0,
) -> (code: Q[N, K]) {
    require G > 0
    error[k in 0..K, n in 0..N] = 0.0
    code[n, k] = Q(0)
    for group in 0..cdiv(K, G) {
        first = G * group
        count = min(G, K - first)
        # The earlier groups' errors arrive as one product.
        v[k in 0..count, n] = w[n, first + k] - dot[j in 0..first](u[j, first + k], error[j, n])
        chosen[k in 0..count, n in 0..N] = 0.0
        step[n] = where(scale[n, group] == 0, inf, scale[n, group])
        offset[n] = zero[n, group]
        for j in 0..count {
            chosen[j, n] = f32(Q(v[j, n] / step[n] + offset[n]))
            rounded[n] = where(step[n] == inf, 0, (chosen[j, n] - offset[n]) * step[n])
            error[first + j, n] = (v[j, n] - rounded[n]) / u[first + j, first + j]
            v[k in j + 1..count, n] = fma(-u[first + j, first + k], error[first + j, n], v[k, n])
        }
        code[n, k in first..first + count] = Q(chosen[k - first, n])
    }
}

# The inverses of the S x S blocks on the diagonal of u, which turn the errors of S columns into independent ones.
op _inverse_corners<S, X>(x: X[N, K], u: f32[K, K]) -> (inverse: f32[K // S, S, S]) {
    require max[n, k](abs(x[n, k])) < inf, "a weight is not finite"
    is_factor = min[i, j](abs(u[i, j]) < inf and where(j < i, u[i, j] == 0, j > i or u[i, j] > 0))
    require is_factor, "u must be finite and upper triangular, with a positive diagonal"
    inverse[c, i, j] = 0
    for back in 0..S {
        i = S - 1 - back
        row[c, j] = ((j == i) - dot[m](u[S * c + i, S * c + m], inverse[c, m, j])) / u[S * c + i, S * c + i]
        inverse[c, i, j] = row[c, j]
    }
}

# Weight k of row n, once the errors of the columns before `first` are fed back. They arrive as one product.
fn _corrected(x, u, error, n, k, first) = x[n, k] - dot[j in 0..first](error[n, j], u[j, k])

# x in any format of blocks of G weights in BYTES bytes, given its encoder and decoder. Each block's error is fed to
# the later blocks.
op block_feedback<ENCODE, DECODE, BYTES, X, G = 32>(x: X[N, K], u: f32[K, K]) -> (w: u8[N, K // G, BYTES]) {
    require K % G == 0, "the rows must be whole blocks"
    inverse = _inverse_corners<S = G>(x, u)
    error[n in 0..N, k in 0..K] = 0.0
    w[n, b, i] = 0
    for b in 0..K // G {
        v[n, k in 0..G] = _corrected(x, u, error, n, G * b + k, G * b)
        bytes = ENCODE(v)
        rounded = DECODE(bytes)
        miss[n, k] = v[n, k] - rounded[n, k]
        error[n, G * b + j] = dot[k](miss[n, k], inverse[b, k, j])
        w[n, b, i] = bytes[n, 0, i]
    }
}

# `block_feedback` for an encoder in two parts, scales = SEARCH(x, importance) and PACK(x, scales). That lets it also
# feed errors back within a block, STEP columns at a time.
op search_feedback<SEARCH, PACK, DECODE, BYTES, X, G = 32, STEP = 16>(x: X[N, K], u: f32[K, K])
    -> (w: u8[N, K // G, BYTES]) {
    require K % G == 0, "the rows must be whole blocks"
    require STEP > 0 and G % STEP == 0, "STEP must divide G"
    inverse = _inverse_corners<S = STEP>(x, u)
    weight[c, k] = dot[j](inverse[c, k, j], inverse[c, k, j])
    error[n in 0..N, k in 0..K] = 0.0
    w[n, b, i] = 0
    for b in 0..K // G {
        v[n, k in 0..G] = _corrected(x, u, error, n, G * b + k, G * b)
        importance[k in 0..G] = weight[G // STEP * b + k // STEP, k % STEP]
        scales = SEARCH(v, importance)
        for c in 0..G // STEP {
            # The columns that are done no longer move, so they get the same codes each time.
            bytes = PACK(v, scales)
            rounded = DECODE(bytes)
            miss[n, k in 0..STEP] = v[n, STEP * c + k] - rounded[n, STEP * c + k]
            own[n, j] = dot[k](miss[n, k], inverse[G // STEP * b + c, k, j])
            error[n, G * b + STEP * c + j] = own[n, j]
            v[n, k in STEP * (c + 1)..G] = v[n, k] - dot[j](own[n, j], u[G * b + STEP * c + j, G * b + k])
            w[n, b, i] = bytes[n, 0, i]
        }
    }
}
