# qcc fuzz case {"version": 1, "seed": 2266, "build": ["avx512:emulated", "gcc", "-O0", true], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"]}
# A lane past the end of a loop was shifted by 32 or more, which C leaves undefined.
op fuzzed(x: i32) -> (y: i32[3]) {
    y[k] = x >> k * 4
}
