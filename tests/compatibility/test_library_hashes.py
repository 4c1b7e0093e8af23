"""Whole library ops give the bits that release 0.1.0 gave, which library_hashes.json records.

The exception is `hadamard`, whose hash is that of its butterflies.
The formulas of gguf/families.q are reached through the formats that use them.
"""

import copy
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import qcc
from tests.compatibility.library_calls import CALLS

STD = qcc.compile("use std")
HASHES = json.loads(Path(__file__).with_name("library_hashes.json").read_text())
COMPILED = ("q4_k_linear_int8", "scaled_matmul", "mx_quantize", "add_rms_norm", "paged_attention_int8")


def hash_of(function, arguments):
    """Hashes the results and the arguments, some of which are inout. All NaNs count as one."""
    arguments = copy.deepcopy(arguments)
    results = function(**arguments)
    digest = hashlib.sha256()
    for array in (*(results if isinstance(results, tuple) else [results]), *arguments.values()):
        if isinstance(array, np.ndarray | np.generic):
            is_nan = np.asarray(array != array)
            codes = np.where(is_nan, 0, np.asarray(array).view(f"u{array.itemsize}"))
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            digest.update(is_nan.tobytes() + codes.astype("<u8").tobytes())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("call", HASHES)
def test_the_interpreter_keeps_its_bits(call):
    assert hash_of(STD[call.split()[0]].interpret, CALLS[call]) == HASHES[call]


@pytest.mark.parametrize("call", COMPILED)
def test_a_kernel_keeps_its_bits(call):
    assert hash_of(STD[call], CALLS[call]) == HASHES[call]
