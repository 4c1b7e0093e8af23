# Searches for the scales with the least squared error, in which importance[k] weighs column k. There is one for each
# family of families.q. NEAREST(a) gives the value of the code that is nearest to a.
#
# They work on tiles, v[tile, group, place in the group, row], so that rows are the lanes and an importance is a scalar.

use "scale_checks.q"

const _ROWS = 16
# Keeps a quotient of moments finite where all of a group's codes are equal.
const _TINY = 1e-10

# The last tile overlaps the one before it, so that all are whole.
fn _first_row(t, N) = min(_ROWS * t, N - min(N, _ROWS))
fn _lane(n, N) = n - _first_row(n // _ROWS, N)

# 1 / a, or 0 where a is far below any f16.
fn _inverse(a) = where(abs(a) < 1e-12, 0.0, 1 / a)
fn _square(a) = a * a
fn _peak(low, high) = where(-low > high, low, high)
fn _mask(bits) = (1 << bits) - 1

# An error with a choice in its low bits, so that `min` finds the best choice in one pass.
fn _tagged(error, choice, bits) = bitcast(i32, abs(error)) & ~_mask(bits) | i32(choice)

# Every column counts a little, so that a group is still fitted to those of no importance.
fn _relative(importance, top) = max(where(top == 0, 1, importance / top), 1e-7)

# Each column's share of its group of G, and each group's weight among the J of its block.
op _shares<G, J>(importance: f32[K]) -> (w: f32[K // G, G], mass: f32[K // G]) {
    require K % (G * J) == 0, "the rows must be whole blocks"
    require min[k](importance[k] >= 0 and importance[k] < inf), "an importance is negative or not finite"
    top[g] = max[k in block(g, G)](importance[k])
    total[g] = sum[i in 0..G](_relative(importance[G * g + i], top[g]))
    w[g, i] = _relative(importance[G * g + i], top[g]) / total[g]
    mass[g] = _relative(top[g], max[h in block(g // J, J)](top[h])) * total[g]
}

op _tiles<X, G>(x: X[N, K]) -> (v: f32[cdiv(N, _ROWS), K // G, G, min(N, _ROWS)]) {
    v[t, g, i, r] = f32(x[_first_row(t, N) + r, G * g + i])
}

# The error that is left once a scale is fitted to the codes, from the moments of the values a and their rounding
# errors e. Those of the codes would do too, but they cancel where one column outweighs the others.
fn _residual(ee, ea, aa) = ee - _square(ea - ee) / _spread(ee, ea, aa)
fn _spread(ee, ea, aa) = abs(aa - 2 * ea + ee) + _TINY
fn _miss(NEAREST, a) = a - NEAREST(a)

# That error for the codes of gain * v, where `power` is the mean square of v.
fn _scaled_error(NEAREST, v, w, t, g, r, power, gain) = _residual(
    dot[i](w[g, i] * _miss(NEAREST, v[t, g, i, r] * gain), _miss(NEAREST, v[t, g, i, r] * gain)),
    dot[i](w[g, i] * _miss(NEAREST, v[t, g, i, r] * gain), v[t, g, i, r]) * gain,
    power * _square(gain)) / _square(gain)

# Maps each group's peak to each of `peaks` in turn, and fits a scale to the best codes by least squares.
op _fit_scales<NEAREST>(v: f32[T, Q, G, R], w: f32[Q, G], peaks: f32[C])
    -> (scale: f32[T, Q, R], power: f32[T, Q, R]) {
    require C > 0 and C <= 256, "there must be 1 to 256 peaks to try"
    unit[t, g, r] = _inverse(_peak(min[i](v[t, g, i, r]), max[i](v[t, g, i, r])))
    power[t, g, r] = dot[i](w[g, i] * v[t, g, i, r], v[t, g, i, r])
    best[t, g, r] = min[c](
        _tagged(_scaled_error(NEAREST, v, w, t, g, r, power[t, g, r], unit[t, g, r] * peaks[c]), c, 8))
    gain[t, g, r] = unit[t, g, r] * peaks[min(best[t, g, r] & 255, C - 1)]
    code[t, g, i, r] = NEAREST(v[t, g, i, r] * gain[t, g, r])
    scale[t, g, r] = (dot[i](w[g, i] * code[t, g, i, r], v[t, g, i, r])
        / (dot[i](w[g, i] * code[t, g, i, r], code[t, g, i, r]) + _square(_TINY)))
}

# `_scaled_error` for the codes of gain * v + offset, with a fitted minimum too.
fn _affine_error(NEAREST, v, w, t, g, r, mean, variance, gain, offset) = _line_residual(
    dot[i](w[g, i], _miss(NEAREST, fma(v[t, g, i, r], gain, offset))),
    dot[i](w[g, i] * _miss(NEAREST, fma(v[t, g, i, r], gain, offset)),
        _miss(NEAREST, fma(v[t, g, i, r], gain, offset))),
    dot[i](w[g, i] * _miss(NEAREST, fma(v[t, g, i, r], gain, offset)), v[t, g, i, r]) * gain,
    mean * gain, variance * _square(gain), offset) / _square(gain)

fn _line_residual(e, ee, ea, mean, variance, offset) =
    _pinned_residual(ee - e * e, ea - e * mean, variance, mean, mean + offset - e)

# A minimum is only ever subtracted, so a line that would pass above the origin is pinned to it, at a cost.
fn _pinned_residual(ee, ea, aa, mean, code_mean) = _residual(ee, ea, aa) + (
    _square(max(mean - (1 + (ea - ee) / _spread(ee, ea, aa)) * code_mean, 0))
    * _spread(ee, ea, aa) / (_spread(ee, ea, aa) + _square(code_mean)))

# The slope of the least-squares line from codes to values, pinned or not.
fn _slope(covariance, code_variance, mean, code_mean) = where(mean * (code_variance + _TINY) > covariance * code_mean,
    (covariance + mean * code_mean) / (code_variance + _square(code_mean) + _TINY),
    covariance / (code_variance + _TINY))

# Maps each group's least and greatest values to `margins` inside the first and last codes, in every pairing, and fits a
# line to the best codes. The line passes through (code_mean, mean).
op _fit_lines<NEAREST>(v: f32[T, Q, G, R], w: f32[Q, G], margins: f32[C])
    -> (scale: f32[T, Q, R], mean: f32[T, Q, R], variance: f32[T, Q, R], code_mean: f32[T, Q, R]) {
    require C > 0 and C <= 16, "there must be 1 to 16 margins to try"
    low[t, g, r] = min(min[i](v[t, g, i, r]), 0)
    unit[t, g, r] = _inverse(max[i](v[t, g, i, r]) - low[t, g, r])
    mean[t, g, r] = dot[i](w[g, i], v[t, g, i, r])
    variance[t, g, r] = dot[i](w[g, i], _square(v[t, g, i, r] - mean[t, g, r]))
    best[t, g, r] = min[a, b](_tagged(_affine_error(NEAREST, v, w, t, g, r, mean[t, g, r], variance[t, g, r],
        _span(NEAREST, margins, a, b) * unit[t, g, r],
        margins[a] - low[t, g, r] * (_span(NEAREST, margins, a, b) * unit[t, g, r])), 16 * a + b, 8))
    code[t, g, i, r] = _stretched_code(NEAREST, (v[t, g, i, r] - low[t, g, r]) * unit[t, g, r], margins,
        min(best[t, g, r] >> 4 & 15, C - 1), min(best[t, g, r] & 15, C - 1))
    code_mean[t, g, r] = dot[i](w[g, i], code[t, g, i, r])
    scale[t, g, r] = _slope(
        dot[i](w[g, i] * (code[t, g, i, r] - code_mean[t, g, r]), v[t, g, i, r] - mean[t, g, r]),
        dot[i](w[g, i] * (code[t, g, i, r] - code_mean[t, g, r]), code[t, g, i, r] - code_mean[t, g, r]),
        mean[t, g, r], code_mean[t, g, r])
}

fn _span(NEAREST, margins, a, b) = NEAREST(inf) - margins[a] - margins[b]
fn _stretched_code(NEAREST, share, margins, a, b) = NEAREST(fma(share, _span(NEAREST, margins, a, b), margins[a]))

fn _multiple(a, step, LOW, HIGH) = clamp(round(a * _inverse(step)), LOW, HIGH)

# Steps around the least one that reaches a block's peak, so close that the peak's multiple moves by 0.2 each time.
fn _tried_step(least, c, LOW, HIGH) = least * (1 + (i32(c) - 2) * (0.2 / max(HIGH, -LOW)))
fn _distance(a, step, LOW, HIGH) = _square(a - step * _multiple(a, step, LOW, HIGH))

# a as an f16, but never rounded down to zero.
fn _half(a) = f32(f16(where(a == 0, 0.0, where(a < 0, min(a, -6e-8), max(a, 6e-8)))))

# For each J values, an f16 whose multiples from LOW to HIGH come near them. `cost` weighs each one's distance.
op _common_step<J, LOW, HIGH>(value: f32[T, Q, R], cost: f32[T, Q, R]) -> (step: f32[T, Q // J, R]) {
    least[t, b in 0..Q // J, r] = where(LOW < 0, 1 / LOW, 1 / HIGH) * _peak(
        min[j in 0..J](value[t, J * b + j, r]), max[j in 0..J](value[t, J * b + j, r]))
    tried[t, b, r] = _tried_step(least[t, b, r], 15 & min[c in 0..12](_tagged(dot[j in 0..J](cost[t, J * b + j, r],
        _distance(value[t, J * b + j, r], _tried_step(least[t, b, r], c, LOW, HIGH), LOW, HIGH)), c, 4)), LOW, HIGH)
    step[t, b, r] = _half(_refitted(value, cost, t, J * b, r, tried[t, b, r], J, LOW, HIGH))
}

# The step with the least cost for the multiples that `step` gives.
fn _refitted(value, cost, t, g, r, step, J, LOW, HIGH) = (
    dot[j in 0..J](cost[t, g + j, r] * _multiple(value[t, g + j, r], step, LOW, HIGH), value[t, g + j, r])
    / (dot[j in 0..J](cost[t, g + j, r], _square(_multiple(value[t, g + j, r], step, LOW, HIGH))) + _square(_TINY)))

# The error of a group as scale * code - shift.
fn _error(NEAREST, v, w, t, g, r, scale, shift) = dot[i](w[g, i],
    _square(v[t, g, i, r] + shift - scale * NEAREST((v[t, g, i, r] + shift) * _inverse(scale))))

# The multiple of `step` below a, or with up = 1 the one above.
fn _neighbour(a, step, up, LOW, HIGH) = clamp(floor(a * _inverse(step)) + i32(up), LOW, HIGH)

# The scales of blocks of G weights, d * code. `peaks` are the values to try for a block's largest magnitude.
op scaled_search<NEAREST, X, G = 32>(x: X[N, K], importance: f32[K], peaks: f32[C]) -> (d: f16[N, K // G]) {
    w, mass = _shares<G = G, J = 1>(importance)
    v = _tiles<G = G>(x)
    scale, power = _fit_scales<NEAREST = NEAREST>(v, w, peaks)
    d[n, b] = f16(scale[n // _ROWS, b, _lane(n, N)])
    check_scales(x, d)
}

# The codes of x for those scales. CODE(a) is that of a = x / d.
op scaled_codes<CODE, X, G = 32>(x: X[N, G * B], d: f16[N, B]) -> (q: u8[N, B, G]) {
    inverse[n, b] = _inverse(d[n, b])
    q[n, b, i] = u8(CODE(x[n, G * b + i] * inverse[n, b]))
}

# The scales of blocks of G weights, d * code + m, with codes from 0 up. s[n, b] is d and then m. `margins` are the
# distances to try between a block's extremes and the first and last codes; below 0 they clip.
op affine_search<NEAREST, X, G = 32>(x: X[N, K], importance: f32[K], margins: f32[C]) -> (s: f16[N, K // G, 2]) {
    w, mass = _shares<G = G, J = 1>(importance)
    v = _tiles<G = G>(x)
    scale, mean, variance, code_mean = _fit_lines<NEAREST = NEAREST>(v, w, margins)
    low[t, g, r] = mean[t, g, r] - scale[t, g, r] * code_mean[t, g, r]
    s[n, b, h] = f16(where(h == 0, scale[n // _ROWS, b, _lane(n, N)], low[n // _ROWS, b, _lane(n, N)]))
    larger[n, b] = max(abs(s[n, b, 0]), abs(s[n, b, 1]))
    check_scales(x, larger)
}

# The codes of x for those scales. CODE(a) is that of a = (x - m) / d.
op affine_codes<CODE, X, G = 32>(x: X[N, G * B], s: f16[N, B, 2]) -> (q: u8[N, B, G]) {
    inverse[n, b] = _inverse(s[n, b, 0])
    q[n, b, i] = u8(CODE((f32(x[n, G * b + i]) - s[n, b, 1]) * inverse[n, b]))
}

# The scales of blocks of 256 weights, d * sc * code, with an sc of BITS bits and a sign for each G.
# s[n, b] is a block's 256 // G values of sc, and then d.
op k_scaled_search<NEAREST, G, BITS, X, J = 256 // G, TOP = 1 << BITS - 1>(
    x: X[N, K], importance: f32[K], peaks: f32[C],
) -> (s: f16[N, K // 256, J + 1]) {
    require G * J == 256 and BITS > 0 and BITS <= 8, "G must divide 256, and BITS be from 1 to 8"
    w, mass = _shares<G = G, J = J>(importance)
    v = _tiles<G = G>(x)
    scale, power = _fit_scales<NEAREST = NEAREST>(v, w, peaks)
    cost[t, g, r] = mass[g] * power[t, g, r] * _square(_inverse(scale[t, g, r]))
    step = _common_step<J = J, LOW = -TOP, HIGH = TOP - 1>(scale, cost)
    best[t, g, r] = min[up in 0..2](_tagged_scale(NEAREST, v, w, t, g, r, step[t, g // J, r],
        _neighbour(scale[t, g, r], step[t, g // J, r], up, -TOP, TOP - 1)))
    s[n, b, j] = f16(where(j < J,
        (best[n // _ROWS, J * b + j, _lane(n, N)] & 255) - 128, step[n // _ROWS, b, _lane(n, N)]))
    d[n, b] = s[n, b, J]
    check_scales(x, d)
}

fn _tagged_scale(NEAREST, v, w, t, g, r, d, sc) = _tagged(_error(NEAREST, v, w, t, g, r, d * sc, -0.0), sc + 128, 8)

# The codes of x for those scales. CODE(a) is that of a = x / (d * sc).
op k_scaled_codes<CODE, G, X>(x: X[N, 256 * B], s: f16[N, B, 256 // G + 1]) -> (q: u8[N, B, 256]) {
    inverse[n, b, j in 0..256 // G] = _inverse(s[n, b, 256 // G] * s[n, b, j])
    q[n, b, i] = u8(CODE(x[n, 256 * b + i] * inverse[n, b, i // G]))
}

# The scales of blocks of 256 weights, d * sc * code - dmin * mn, with an sc and an mn of BITS bits for each G, and
# codes from 0 up. s[n, b, 0] is a block's values of sc and then d, and s[n, b, 1] those of mn and then dmin.
# `margins` are the distances to try between a group's extremes and the first and last codes; below 0 they clip.
op k_affine_search<NEAREST, G, BITS, X, J = 256 // G, TOP = (1 << BITS) - 1>(
    x: X[N, K], importance: f32[K], margins: f32[C],
) -> (s: f16[N, K // 256, 2, J + 1]) {
    require G * J == 256 and BITS > 0 and BITS <= 8, "G must divide 256, and BITS be from 1 to 8"
    w, mass = _shares<G = G, J = J>(importance)
    v = _tiles<G = G>(x)
    scale, mean, variance, code_mean = _fit_lines<NEAREST = NEAREST>(v, w, margins)
    # A scale's error turns the line about its mean, or about the origin if it has no minimum to make up for it.
    cost[t, g, r] = mass[g] * (variance[t, g, r] * _square(_inverse(scale[t, g, r]))
        + where(scale[t, g, r] * code_mean[t, g, r] < 1.01 * mean[t, g, r], _square(code_mean[t, g, r]), 0))
    step = _common_step<J = J, LOW = 0, HIGH = TOP>(scale, cost)
    shift[t, g, r] = max(0,
        step[t, g // J, r] * _multiple(scale[t, g, r], step[t, g // J, r], 0, TOP) * code_mean[t, g, r] - mean[t, g, r])
    shift_cost[t in 0..cdiv(N, _ROWS), g, r in 0..min(N, _ROWS)] = mass[g]
    shift_step = _common_step<J = J, LOW = 0, HIGH = TOP>(shift, shift_cost)
    # Tiles of their own cost less than keeping the first ones in memory.
    again = _tiles<G = G>(x)
    best[t, g, r] = min[up in 0..2](_best_pair(NEAREST, again, w, t, g, r, step[t, g // J, r], shift_step[t, g // J, r],
        _neighbour(scale[t, g, r], step[t, g // J, r], up, 0, TOP), mean[t, g, r], code_mean[t, g, r], BITS))
    s[n, b, h, j] = f16(where(j < J, best[n // _ROWS, J * b + j, _lane(n, N)] >> BITS * h & TOP,
        where(h == 0, step[n // _ROWS, b, _lane(n, N)], shift_step[n // _ROWS, b, _lane(n, N)])))
    larger[n, b] = max(s[n, b, 0, J], s[n, b, 1, J])
    check_scales(x, larger)
}

fn _best_pair(NEAREST, v, w, t, g, r, d, dmin, sc, mean, code_mean, BITS) = min[up in 0..2](_tagged_pair(
    NEAREST, v, w, t, g, r, d, dmin, sc, _neighbour(d * sc * code_mean - mean, dmin, up, 0, _mask(BITS)), BITS))

fn _tagged_pair(NEAREST, v, w, t, g, r, d, dmin, sc, mn, BITS) =
    _tagged(_error(NEAREST, v, w, t, g, r, d * sc, dmin * mn), i32(mn) << BITS | i32(sc), 2 * BITS)

# The codes of x for those scales. CODE(a) is that of a = (x + dmin * mn) / (d * sc).
op k_affine_codes<CODE, G, X>(x: X[N, 256 * B], s: f16[N, B, 2, 256 // G + 1]) -> (q: u8[N, B, 256]) {
    inverse[n, b, j in 0..256 // G] = _inverse(s[n, b, 0, 256 // G] * s[n, b, 0, j])
    shift[n, b, j in 0..256 // G] = s[n, b, 1, 256 // G] * s[n, b, 1, j]
    q[n, b, i] = u8(CODE((x[n, 256 * b + i] + shift[n, b, i // G]) * inverse[n, b, i // G]))
}

# The encoder that is made of a search and of PACK(x, scales), which rounds x and lays out blocks of BYTES bytes.
op encode_by_search<SEARCH, PACK, BYTES, X, G = 32>(x: X[*N, K], importance: f32[K] = 1)
    -> (w: u8[*N, K // G, BYTES]) {
    require K % G == 0, "the rows must be whole blocks"
    scales = SEARCH(x, importance)
    w = PACK(x, scales)
}
