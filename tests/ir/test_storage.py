"""How codes cross the API."""

import subprocess
import sys

import numpy as np
import pytest

from qcc.ir.storage import code_dtype, from_bits, numpy_dtype, pack, unpack
from qcc.ir.types import BUILTIN_TYPES, code_book

T = BUILTIN_TYPES


def test_fields_fill_a_byte_from_its_lowest_bits_and_rows_start_on_a_byte():
    assert pack(T["i4"], np.array([[1, -2, 3], [-8, 7, -1]])).tolist() == [[0xE1, 0x03], [0x78, 0x0F]]
    assert pack(T["u2"], np.array([1, 2, 3, 0, 2])).tolist() == [0b00111001, 0b10]


def test_spare_bits_are_ignored_and_can_be_kept():
    old = np.array([0x00, 0xA5], np.uint8)
    assert unpack(T["u4"], old, 3).tolist() == [0, 0, 5]
    assert pack(T["u4"], np.array([1, 2, 3]), spare_from=old).tolist() == [0x21, 0xA3]
    assert from_bits(T["e3m2"], np.array([0xC1], np.uint8)).tolist() == [1]


@pytest.mark.parametrize("type_", [*T.values(), code_book("sign", (1.0, -1.0))], ids=repr)
def test_unpacking_undoes_packing(type_):
    random, dtype = np.random.default_rng(0), code_dtype(type_)
    for shape in [(), (0,), (2, 0), (0, 3), (7,), (2, 3, 9)]:
        bits = random.bytes(int(np.prod(shape)) * dtype.itemsize)
        codes = np.asarray(from_bits(type_, np.frombuffer(bits, dtype).reshape(shape)))
        packed = pack(type_, codes)
        assert packed.dtype == numpy_dtype(type_)
        again = unpack(type_, packed, *shape[-1:])
        assert (again.shape, again.tobytes()) == (shape, codes.tobytes())


def test_ml_dtypes_is_imported_only_when_needed():
    script = "import sys; from qcc.ir import storage, types; storage.numpy_dtype(types.F16)"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'ml_dtypes' not in sys.modules"], check=True)
