"""Results that may never change between releases, as hashes over a sample of all `f32` inputs.

`scripts/exhaustive.py` holds the functions' digests over every input.
"""

import hashlib
import itertools

import numpy as np
import pytest

import qcc
from qcc.ir.elementary import NAMES
from qcc.ir.storage import encode
from qcc.ir.types import BUILTIN_TYPES

# Scattered bit patterns, the range where the functions do most, and the ties of every narrow type.
X = np.concatenate(
    [
        (np.arange(1 << 15, dtype=np.uint32) * np.uint32(0x9E3779B1)).view(np.float32),
        np.arange(-(1 << 14), 1 << 14, dtype=np.float32) / 157,
        (np.arange(1 << 14, dtype=np.uint32) << 18).view(np.float32),
    ]
)
FUNCTIONS = {
    "exp": "fafde9569bbbf537",
    "exp2": "1e1fc42425205f7c",
    "log": "cf0d7b33bc8e49c0",
    "log2": "0bad6821fce7cc81",
    "tanh": "cd23bb6bd4cf1c0b",
    "erf": "cb77402733826fca",
    "sigmoid": "b54ee599e361943f",
    "sin": "46a0dcc3e64143f6",
    "cos": "f5f85ae8217c8115",
}
CASTS = {
    "bool": "d0d5f89232efd546",
    "i8": "17385db77fcaba4a",
    "u8": "8dc457e331c6c925",
    "i16": "faf3e0b595f7f181",
    "u16": "bafce12b86f64d03",
    "i32": "05eba91e6ba274a9",
    "u32": "4300144d3f9051c3",
    "i64": "bd10b426dd925fbf",
    "f32": "7d8e036ab7983e8d",
    "f16": "d8f7caa00af33cc9",
    "i2": "63a8ce164c408780",
    "u2": "bdda5f4a309954b7",
    "i4": "ad552f06273fdc10",
    "u4": "cc91c7372d439dee",
    "bf16": "e767ca18d29d8bec",
    "e4m3": "2c7a1ccc9d22ce4f",
    "e5m2": "6891f05df9d8decf",
    "e4m3fnuz": "c6d593c8936215f1",
    "e5m2fnuz": "4ede588a8f532c81",
    "e3m2": "7c69ac22433d1da0",
    "e2m3": "bb70df51067e4673",
    "e2m1": "5e676f93c018a724",
    "e8m0": "172101dcf6db215b",
    "hif8": "9bd64d3a112e7f2e",
}
RESULTS = ", ".join(f"{name}_x: f32[N]" for name in NAMES)
BODY = "\n".join(f"{name}_x[i] = {name}(x[i])" for name in NAMES)
PROGRAM = f"op f(x: f32[N]) -> ({RESULTS}) {{\n{BODY}\n}}"


def digest(codes):
    if codes.dtype == np.float32:
        codes = np.where(np.isnan(codes), np.float32("nan"), codes)
    return hashlib.sha256(codes.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("target", ["interpreter", *qcc.targets()])
def test_elementary_functions(target):
    f = qcc.compile(PROGRAM).f.interpret if target == "interpreter" else qcc.compile(PROGRAM, target=target).f
    assert dict(zip(NAMES, map(digest, f(X)), strict=True)) == FUNCTIONS


def casts_digest(name):
    modes = itertools.product(("even", "away", "floor", "ceil", "trunc"), (True, False))
    return digest(np.stack([encode(BUILTIN_TYPES[name], X, *mode) for mode in modes]))


@pytest.mark.parametrize("name", CASTS)
def test_casts(name):
    assert casts_digest(name) == CASTS[name]
