# qcc fuzz case {"version": 1, "seed": 722, "build": ["avx2", "gcc", "-O0", false], "unit_axes": {}, "omitted": [], "bound": [], "disabled": ["grain"]}
# The NaN of a format with no mantissa was decoded as infinity.
format custom = float(exp = 4, man = 0, bias = 6, special = fn)
op fuzzed(t: custom[K]) -> (y: f16[K]) {
    y[k] = t[k]
}
