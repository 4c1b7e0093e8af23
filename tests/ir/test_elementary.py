"""`exp` and its kin on a sample and at their corners. `scripts/exhaustive.py` tries every input."""

import math

import numpy as np
import pytest

from qcc.ir.analysis.float_ranges import ELEMENTARY_BOUNDS
from qcc.ir.elementary import NAMES, define
from qcc.ir.expr import Kind, elementary
from qcc.ir.traverse import walk
from qcc.ir.types import F32
from tests.ir.building import bits, elementwise

INF, NAN, TINY = math.inf, math.nan, 2.0**-149
EXACT = {"erf": np.vectorize(math.erf), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
CORNERS = {
    "exp": [(-INF, 0), (-104, 0), (-103.9, TINY), (-0.0, 1), (0, 1), (88.72284, INF), (INF, INF)],
    "exp2": [(-INF, 0), (-150, 0), (128, INF), (INF, INF), *((n, 2.0**n) for n in range(-149, 128))],
    "log": [(-INF, NAN), (-TINY, NAN), (-0.0, -INF), (0, -INF), (1, 0), (INF, INF)],
    "log2": [(-1, NAN), (-0.0, -INF), (0, -INF), (INF, INF), *((2.0**n, n) for n in range(-149, 128))],
    "tanh": [(-INF, -1), (-0.0, -0.0), (0, 0), (TINY, TINY), (9.1, 1), (INF, 1)],
    "erf": [(-INF, -1), (-0.0, -0.0), (0, 0), (TINY, TINY), (4, 1), (INF, 1)],
    "sigmoid": [(-INF, 0), (-104, 0), (-103.9, TINY), (-0.0, 0.5), (0, 0.5), (18, 1), (INF, 1)],
    "sin": [(-INF, NAN), (-0.0, -0.0), (0, 0), (-TINY, -TINY), (math.pi / 2, 1), (INF, NAN)],
    "cos": [(-INF, NAN), (-0.0, 1), (0, 1), (math.pi, -1), (INF, NAN)],
}


def computed(name, x):
    return elementwise(lambda operand: elementary(name, operand), F32, x)


@pytest.mark.parametrize("name", NAMES)
def test_corners(name):
    x, expected = zip(*CORNERS[name], (NAN, NAN), (-NAN, NAN), strict=True)
    assert bits(computed(name, x)) == bits(expected)


@pytest.mark.parametrize("name", NAMES)
def test_the_error_is_within_two_ulp(name):
    random = np.random.default_rng(0)
    near_zeros_of_sine = [*np.arange(1, 2000) * (math.pi / 2), 16367173 * 2.0**72]
    x = np.concatenate([random.normal(0, 2, 20_000), random.uniform(-105, 90, 20_000), near_zeros_of_sine])
    x = np.concatenate([x.astype(np.float32), np.frombuffer(random.bytes(80_000), np.float32)])
    with np.errstate(all="ignore"):
        exact = (EXACT.get(name) or getattr(np, name))(x.astype(np.float64))
        nearest, actual = exact.astype(np.float32), computed(name, x)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(actual[~finite], nearest[~finite])
    spacing = np.ldexp(1.0, np.frexp(np.maximum(abs(exact[finite]), 2.0**-126))[1] - 24)
    assert (abs(actual[finite] - exact[finite]) / spacing).max() <= 2
    lo, hi = ELEMENTARY_BOUNDS.get(name, (-INF, INF))
    assert not ((actual < lo) | (actual > hi)).any()


@pytest.mark.parametrize("name", NAMES)
def test_ordinary_inputs_and_masks_meet_no_subnormal(name):
    """Intel's CPUs take a hundred times as long over one."""
    x = np.array([*np.linspace(-80, 80, 801), 1e-9, 0, 1e6, -1e4, -1e9, -3.4e38, -INF], np.float32)
    arithmetic = (Kind.MUL, Kind.DIV, Kind.FMA)

    def meets_subnormal(operand):
        steps = [node for node in walk(define(name, operand)) if node.kind in arithmetic]
        found = [(step < 2.0**-126) & (step > -(2.0**-126)) & ((step < 0) | (step > 0)) for step in steps]
        for flag in found[1:]:
            found[0] |= flag
        return found[0]

    assert not elementwise(meets_subnormal, F32, x).any()
