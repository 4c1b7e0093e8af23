"""Try compiled casts and elementary functions on all 2^32 `f32` inputs.

Casts are compared with a search of each type's values, as ml_dtypes and en_dtypes give them. Functions are
compared with libm in double precision, and with the digest of their frozen results. Exits with 1 on a miss.
"""

import argparse
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import en_dtypes
import ml_dtypes
import numpy as np
from cffi import FFI

import qcc
from qcc.ir.analysis.float_ranges import ELEMENTARY_BOUNDS

CHUNK = 1 << 17
CHUNKS = range(0, 1 << 32, CHUNK)
MOST_ULP = 2
# The orders of these two are those of exhaustive.c.
ROUNDINGS = ("even", "away", "floor", "ceil", "trunc")
DIGESTS = {
    "exp": 0x18BB91BF47BA5550,
    "exp2": 0x528571D9F73C2ABE,
    "log": 0xAC272486C7FC073A,
    "log2": 0xF3E7F4BA10F77489,
    "tanh": 0x2E1C0D6E9A61A892,
    "erf": 0xE9CA1EFA805675AE,
    "sigmoid": 0x9B1A27CFE7E359C3,
    "sin": 0x4A868D37E0E88DF2,
    "cos": 0x3F785D8A390A770C,
}
FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "hif8": en_dtypes.hifloat8,
    "e3m4": ml_dtypes.float8_e3m4,
}
INTEGERS = ("i2", "u2", "i4", "u4", "i8", "u8", "i16", "u16", "i32", "u32", "i64")
BOOK = np.sinh(np.linspace(-2, 2.5, 16)).astype(np.float32).astype(np.float64)
FORMATS = f"""
format e3m4 = float(exp = 3, man = 4, bias = 3, special = ieee)
format book = table({", ".join(map(repr, BOOK.tolist()))})
"""
NAMES = (*DIGESTS, "bool", *INTEGERS, *FLOATS, "book")

ffi = FFI()
ffi.cdef("""
    typedef struct { double error, input; uint64_t digest; } Summary;
    int64_t check_steps(int64_t, int64_t, void *, int, void *, void *);
    int64_t check_integers(int64_t, int64_t, void *, int, int64_t, int64_t);
    void measure(int64_t, int64_t, void *, int, double, double, Summary *);
""")


def build_helper():
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "exhaustive.so"), Path(__file__).with_suffix(".c")
        flags = ["-O3", "-march=native", "-fno-trapping-math", "-fno-math-errno", "-shared", "-fPIC"]
        flags += ["-mprefer-vector-width=512"] * (platform.machine() == "x86_64")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, source, "-o", library, "-lm"], check=True)
        return ffi.dlopen(str(library))


def sweep(type_, formula, target):
    """Yields the first input of each chunk, and a pointer to that chunk's results."""
    source = f"""{FORMATS}
        op f(first: i32) -> (y: {type_}[{CHUNK}]) {{
            x[i in 0..{CHUNK}] = bitcast(f32, first + i32(i))
            y[i] = {formula}
        }}"""
    op = qcc.compile(source, target=target, threads=1).f
    y = op(0)
    results = ffi.from_buffer(y.view(np.uint8))
    for first in CHUNKS:
        op(first - (first >> 31 << 32), out=y)
        yield first, results


def nearest(grid, x, rounding, is_odd):
    """Gives the position in the rising `grid` that `x` rounds to. `is_odd` marks those that lose a tie."""
    inside = np.clip(np.nan_to_num(x), grid[0], grid[-1])
    below, above = np.searchsorted(grid, inside, "right") - 1, np.searchsorted(grid, inside)
    excess = 2 * inside - (grid[below] + grid[above])
    tie_goes_up = x > 0 if rounding == "away" else is_odd[below]
    directed = {"floor": False, "ceil": True, "trunc": x < 0}
    return np.where(directed.get(rounding, (excess > 0) | (excess == 0) & tie_goes_up), above, below)


def step_starts(grid):
    """Gives every input at which a cast to `grid` may change, as bits and as numbers."""
    marks = np.abs(np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, [0, np.inf]]))
    bits = marks.astype(np.float32).view(np.uint32)
    starts = np.unique([bits, bits + 1, bits | 1 << 31, bits + 1 | 1 << 31])
    return starts, starts.view(np.float32).astype(np.float64)


def float_steps(name, rounding, saturate):
    dtype = np.dtype(FLOATS[name])
    bits = 8 if name == "hif8" else ml_dtypes.finfo(dtype).bits
    unsigned = f"u{dtype.itemsize}"
    values = np.arange(1 << bits).astype(unsigned).view(dtype).astype(np.float32).astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    low, high = finite[0], finite[-1]
    beyond = {"e8m0": 2 * high, "hif8": 1.5 * high}.get(name, 2 * high - finite[-2])
    grid = np.array([*[-beyond] * bool(low < 0), *finite, beyond])
    starts, x = step_starts(grid)
    is_odd = (np.arange(len(grid)) - np.searchsorted(grid, 0)) % 2 == 1
    mode = "away" if rounding == "even" and name in ("e8m0", "hif8") else rounding
    rounded = np.abs(grid[nearest(grid, x, mode, is_odd)])

    is_inward = {"floor": x > 0, "ceil": x < 0, "trunc": True}.get(rounding, False) & np.isfinite(x)
    escape = np.inf if np.isinf(values).any() else np.nan if np.isnan(values).any() else high
    rounded = np.where(rounded > high, np.where(saturate | is_inward, high, escape), rounded)
    rounded = np.copysign(rounded, x) if low < 0 else rounded
    rounded[np.isnan(x) | np.isnan(rounded)] = np.nan if np.isnan(values).any() else 0
    codes = rounded.astype(np.float32).astype(dtype).view(unsigned).astype(np.int32)
    if bits == 16:
        codes[np.isnan(rounded)] = -int(np.argmax(np.isinf(values)))
    return 8 if bits == 6 else bits, starts, codes


def integer_limits(name):
    half = 1 << int(name[1:]) - 1
    return (-half, half - 1) if name[0] == "i" else (0, 2 * half - 1)


def steps(name, rounding, saturate):
    """Gives a result's bits, the inputs where the right result may change, and its code from each."""
    if name in FLOATS:
        return float_steps(name, rounding, saturate)
    if name == "bool":
        starts, x = step_starts(np.zeros(1))
        return 8, starts, x != 0
    if name == "book":
        starts, x = step_starts(BOOK)
        return 4, starts, nearest(BOOK, np.where(np.isnan(x), 0, x), "even", np.zeros(16, bool))
    lowest, highest = integer_limits(name)
    grid = np.arange(lowest, highest + 1)
    starts, x = step_starts(grid)
    return int(name[1:]), starts, grid[nearest(grid, x, rounding, grid % 2 == 1)] & highest - lowest


def first_wrong(helper, name, rounding, saturate, target):
    options = f", round = {rounding}" * (name not in ("bool", "book"))
    options += f", saturate = {str(saturate).lower()}" * (name in FLOATS)
    chunks = sweep(name, f"{name}(x[i]{options})", target)
    if name in ("i32", "u32", "i64"):
        rule = ROUNDINGS.index(rounding), *integer_limits(name)
        found = (helper.check_integers(first, CHUNK, results, *rule) for first, results in chunks)
    else:
        with np.errstate(all="ignore"):
            bits, starts, codes = steps(name, rounding, saturate)
        starts, codes = np.append(starts.astype(np.int64), 1 << 32), codes.astype(np.int32)
        current = (np.searchsorted(starts, CHUNKS, "right") - 1).tolist()
        start, code = ffi.from_buffer("int64_t[]", starts), ffi.from_buffer("int32_t[]", codes)
        found = (
            helper.check_steps(first, CHUNK, results, bits, start + step, code + step)
            for (first, results), step in zip(chunks, current, strict=True)
        )
    return next((wrong for wrong in found if wrong >= 0), None)


def check_casts(helper, name, roundings, target):
    is_right = True
    for rounding in ["even"] if name in ("bool", "book") else roundings:
        for saturate in (True, False) if name in FLOATS else (True,):
            wrong = first_wrong(helper, name, rounding, saturate, target)
            verdict = "right" if wrong is None else f"WRONG for the bits {wrong:#010x}"
            print(f"{name}, {rounding}{'' if saturate else ', not saturating'}: {verdict}", flush=True)
            is_right &= wrong is None
    return is_right


def summarise(helper, name, target):
    summary = ffi.new("Summary *")
    arguments = list(DIGESTS).index(name), *ELEMENTARY_BOUNDS.get(name, (-np.inf, np.inf)), summary
    for first, results in sweep("f32", f"{name}(x[i])", target):
        helper.measure(first, CHUNK, results, *arguments)
    return summary


def check_function(helper, name, target):
    summary = summarise(helper, name, target)
    is_frozen = summary.digest == DIGESTS[name]
    verdict = (
        "the frozen results" if is_frozen else f"CHANGED results, with the digest {summary.digest:#018x}"
    )
    print(f"{name}: at most {summary.error:.3f} ulp, at {summary.input:.9g}; {verdict}", flush=True)
    return is_frozen and summary.error <= MOST_ULP


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"which to try, of: {' '.join(NAMES)} (default: all)")
    parser.add_argument("--target", choices=qcc.targets(), help="default: the best that this CPU runs")
    parser.add_argument("--round", choices=ROUNDINGS, help="try only this rounding")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(NAMES)):
        parser.error(f"not a function or a type: {' '.join(unknown)}")
    helper, roundings = build_helper(), [options.round] if options.round else ROUNDINGS
    verdicts = [
        check_function(helper, name, options.target)
        if name in DIGESTS
        else check_casts(helper, name, roundings, options.target)
        for name in options.names or NAMES
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
