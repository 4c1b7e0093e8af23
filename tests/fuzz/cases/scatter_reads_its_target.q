# qcc fuzz case {"version": 1, "seed": 100018, "build": ["avxvnni", "", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": []}
# Where two writes meet, the second sees the old value.
op fuzzed(x: f32[B, K], inout state: f32[8, K]) {
    state[b % 8, k] = state[b % 8, k] - x[b, k]
}
