# qcc fuzz case {"version": 1, "seed": 809690, "build": ["avx2", "gcc", "", false], "unit_axes": {"values": 0, "p": 0}, "omitted": [], "bound": [], "disabled": ["grain"], "large": false}
# A dot that goes on from a sum, with a length of its own in each lane, had no name in C.
op fuzzed(x: f32[I, 16], keys: f32[J, 16], values: f32[J, E]) -> (p: f32[I, E]) {
    score[i, j in 0..J - I + i + 1] = dot[d](x[i, d], keys[j, d])
    share[i, j in 0..J - I + i + 1] = score[i, j]
    total[i] = sum[j in 0..J - I + i + 1](share[i, j])
    share_2[i, j in 0..J - I + i + 1] = total[i]
    p[i, e] = dot[j in 0..J - I + i + 1](share_2[i, j], values[j, e])
}
