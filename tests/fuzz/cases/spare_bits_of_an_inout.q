# qcc fuzz case {"version": 1, "seed": 100035, "build": ["avx2", "", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"]}
# Writes by lanes and by vectors keep the bits above an element.
format custom = float(exp = 6, man = 5, bias = 32, special = ieee)
op fuzzed(x: f32[K], at: i32[K], inout state: custom[V], inout state_2: e3m2[K]) {
    state[at[k]] = custom(x[k])
    state_2[k] = e3m2(x[k])
}
