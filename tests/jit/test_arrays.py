"""Torch's tensors, and other producers of DLPack."""

import types

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import qcc
from qcc import npu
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


class Metres(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ma.array(np.float32([[3, 9, 4]]), mask=[[0, 1, 0]]), "mask would be dropped"),
        (np.ones((1, 3), np.float32).view(Metres), "a Metres, which has its own arithmetic"),
        (torch.ones(1, 3)._neg_view(), "resolve_neg"),
        (torch._to_functional_tensor(torch.ones(9, 3))[4:], "has wrapped it"),
        (torch._efficientzerotensor((9, 3)), "has no memory"),
        (TwoTensor(torch.ones(1, 3), torch.ones(1, 3)), "a TwoTensor is more than its memory"),
        (torch.nested.nested_tensor([torch.ones(3)] * 2, layout=torch.jagged), "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_array_that_is_more_than_its_bytes_is_refused(ops, call, array, message):
    call("row_max", np.ones((1, 3), np.float32)), call("row_max", torch.ones(1, 3))
    for use in (lambda: call("row_max", array), lambda: ops.row_max.bind(x=array)):
        with pytest.raises(qcc.ArgumentError, match=message):
            use()


def test_a_mask_is_refused_on_a_scalar_an_output_and_an_npu_operand(call):
    x = np.ones((2, 4), np.float32)
    with pytest.raises(qcc.ArgumentError, match="masked"):
        call("affine", x, np.ma.masked)
    with pytest.raises(qcc.ArgumentError, match="masked"):
        call("affine", x, 1, out=np.ma.array(x.copy()))
    with pytest.raises(RuntimeError, match="masked"):
        npu.npu_dynamic_quant(np.ma.array(x, np.float16, mask=x))


def test_a_subclass_that_is_only_its_bytes_is_taken(call, tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(1, 2))
    mapped[0] = 3, 4
    assert call("row_max", mapped).tolist() == [4]


class Copying(Foreign):
    def __dlpack__(self):
        return self.tensor.clone().__dlpack__()


def test_an_output_that_is_lent_as_a_copy_is_refused(call):
    cache, slot, new = torch.zeros(2, 3), np.int32([1]), np.ones((1, 3), np.float32)
    with pytest.raises(qcc.ArgumentError, match="lends only a copy"):
        call("put", Copying(cache), slot, new)
    with pytest.raises(qcc.ArgumentError, match="lends only a copy"):
        call("row_max", new, out=Copying(torch.zeros(1)))
    call("put", Foreign(cache), slot, Copying(torch.ones(1, 3)))
    assert cache.sum(1).tolist() == [0, 3]


def test_a_call_leaves_its_tensors_resizable(ops, call):
    x, out, w = torch.ones(2, 3), torch.ones(2), torch.ones(2)
    call("row_max", x, out=out)
    ops.through.bind(w=w)
    assert [tensor.resize_(100).numel() for tensor in (x, out, w)] == [100] * 3


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_no_hint_casts_codes_to_floats(wrap):
    std, codes = qcc.compile("use std"), wrap(np.ones((1, 32), np.uint8))
    for use, hint in [
        (lambda: std.nvfp4_decode(codes[:, :8], codes[:, :1]), r"use scale\.view\(\S+e4m3fn\)$"),
        (lambda: std.nf4_decode(codes, codes[0, :1]), "as float32, decoded if it holds codes$"),
    ]:
        with pytest.raises(qcc.ArgumentError, match=hint) as caught:
            use()
        assert ".to(" not in str(caught.value) and "astype" not in str(caught.value)
