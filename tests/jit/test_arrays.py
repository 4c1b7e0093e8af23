"""Torch's tensors, and other producers of DLPack."""

import types

import ml_dtypes
import numpy as np
import pytest
import torch

import qcc
from qcc.jit import arrays, dlpack

SMALL_FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


class Foreign:
    """Speaks only DLPack, and only its first version."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self):
        return self.tensor.__dlpack__()


class ForeignWithNamespace(Foreign):
    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=lambda lent: ForeignWithNamespace(torch.from_dlpack(lent)))


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Foreign])
@pytest.mark.parametrize(
    "name", [*SMALL_FLOATS, "float8_e8m0fnu", "float32", "int8", "uint16", "int64", "bool"]
)
def test_every_dtype_goes_in_without_a_copy(name, wrap):
    tensor = torch.tensor([[1, 2, 4], [8, 16, 32]]).to(getattr(torch, name))[:, 1:].T
    given = arrays.read_array("x", wrap(tensor))
    assert (given.array.ctypes.data, given.typed.dtype.name) == (tensor.data_ptr(), name)
    assert given.typed.astype(np.float32).tolist() == tensor.float().tolist()
    assert given.holds(given.type)


def test_results_are_of_the_first_tensor_arguments_kind(call):
    for _ in range(2):
        x, bias = torch.ones(2, 3), np.float32([1, 2, 3])
        assert torch.equal(call("affine", x, 2, bias), torch.tensor([[3.0, 4, 5]] * 2))
        assert type(call("affine", x.numpy(), torch.tensor(2.0), torch.from_numpy(bias))) is np.ndarray
        y = call("convert", torch.tensor([1.1, 500], dtype=torch.bfloat16))
        assert (y.dtype, y.float().tolist()) == (torch.float8_e4m3fn, [1.125, 448])


def test_a_type_that_torch_lacks_crosses_as_codes(ops):
    codes = ops.convert.interpret(torch.tensor([1.0, -2.0]), Q="e3m2")
    assert codes.dtype == torch.uint8
    assert ops.convert.interpret(codes, X="e3m2", Q="f32").tolist() == [1, -2]


def test_torchs_pairs_of_e2m1(ops):
    pairs = torch.tensor([0x72], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert ops.convert.interpret(pairs, Q="f32").tolist() == [1, 6]


def test_parameters_views_and_inouts(call):
    for _ in range(2):
        cache = torch.zeros(4, 3)
        call("put", cache[1:], torch.tensor([2], dtype=torch.int32), torch.nn.Parameter(torch.ones(1, 3)))
        assert cache.sum(1).tolist() == [0, 0, 0, 3]
        assert call("row_max", torch.zeros(0, 3)).shape == (0,)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.ones(2, 2, dtype=torch.float64), r"use x.to\(torch.float32\)"),
        (torch.ones(2, 2, device="meta"), "on the device meta"),
        (torch.ones(2, 2).to_sparse(), "sparse"),
        (torch.ones(2, 1, dtype=torch.complex64).conj().imag, "resolve_neg"),
        (Foreign(torch.ones(2, 2, dtype=torch.complex64)), "no type for DLPack's code 5"),
    ],
)
def test_tensors_that_are_refused(call, tensor, message):
    call("row_max", torch.ones(2, 2))
    with pytest.raises(qcc.ArgumentError, match=message):
        call("row_max", tensor)


def test_torchs_failed_allocation_is_a_memory_error(call):
    call("row_max", torch.ones(1, 2))
    with pytest.raises(MemoryError):
        call("row_max", torch.ones(1, 2).expand(1 << 58, 2))


def test_another_producer_gets_its_own_kind_back_if_it_can(call):
    x = torch.tensor([1.1, 500], dtype=torch.bfloat16)
    assert call("convert", Foreign(x)).dtype == ml_dtypes.float8_e4m3fn
    y = call("convert", ForeignWithNamespace(x)).tensor
    assert (y.dtype, y.float().tolist()) == (torch.float8_e4m3fn, [1.125, 448])


def test_a_producers_read_only_flag_is_kept():
    array = np.ones(3)
    assert dlpack.borrow(array).flags.writeable
    array.flags.writeable = False
    assert not dlpack.borrow(array).flags.writeable
