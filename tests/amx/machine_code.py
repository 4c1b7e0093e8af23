"""Runs one check in a process of its own, since the emulator takes over SIGILL."""

import ctypes
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import qcc
from qcc.codegen.targets import TARGETS, amx
from qcc.jit.targets import named_target
from tests.targets import runnable

PRODUCTS = Path(__file__).with_name("products.q")
EMULATOR = ctypes.CDLL(sys.argv[1])
# One tile of 3 rows by 8 bytes.
OTHER_CONFIGURATION = bytes([1, *[0] * 15, 8, *[0] * 31, 3, *[0] * 15])


def counter(name):
    return ctypes.c_int64.in_dll(EMULATOR, name).value


def kernels():
    """The vector instructions are real too, where the CPU has them."""
    vectors = named_target(runnable("avx512bf16"))
    templates = {**vectors.templates, **amx.TEMPLATES}
    TARGETS["amx"] = replace(vectors, name="amx-machine-code", machine=amx.AMX.machine, templates=templates)
    return qcc.load(PRODUCTS, target="amx", threads=2)


def products():
    ops, random = kernels(), np.random.default_rng(0)
    for name, dtype in (("signed_rows", np.int8), ("unsigned_rows", np.uint8), ("in_blocks", np.int8)):
        for m, k, n in ((16, 64, 1), (55, 203, 70), (130, 1100, 150)):
            x, w = (
                random.integers(0, 256, (m, k), np.uint8).view(dtype),
                random.integers(-128, 128, (k, n), np.int8),
            )
            before, expected = counter("products"), ops[name].interpret(x, w)
            np.testing.assert_array_equal(ops[name].bind(w=w)(x), expected)
            assert counter("products") > before and not counter("configured_threads"), (name, m, k, n)

    ones, layer = np.ones((32, 128), np.int8), ops.signed_rows.bind(w=np.ones((128, 5), np.int8))
    before = counter("products")
    assert (layer(ones[:15]) == 128).all() and (ops.signed_rows.bind(w=ones[:, :5])(ones[:, :32]) == 32).all()
    assert counter("products") == before, "too few rows or too short a row took the tiles"

    EMULATOR.load_configuration(OTHER_CONFIGURATION)
    assert (layer(ones) == 128).all() and EMULATOR.known_product_is_right()
    EMULATOR.store_configuration(after := ctypes.create_string_buffer(64))
    assert after.raw == OTHER_CONFIGURATION and counter("products") > before

    ctypes.c_int32.in_dll(EMULATOR, "planted_error").value = 1
    assert not EMULATOR.known_product_is_right()


def unconfigured():
    EMULATOR.zero_first_tile()


def too_many_rows():
    EMULATOR.load_configuration(OTHER_CONFIGURATION.replace(b"\x03", b"\x11"))


EMULATOR.install()
globals()[sys.argv[2]]()
