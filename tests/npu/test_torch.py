import copy

import numpy as np
import pytest
import torch

from qcc import npu
from tests.npu import reference as ref
from tests.npu.calls import CALLS
from tests.npu.data import (
    BF16,
    F16,
    assert_same,
    assert_same_tensors,
    from_torch,
    in_torch,
    integers,
    normal,
    positive,
    to_torch,
)
from tests.npu.reference import f32

FORMATS = ("Format", "empty_with_format", "get_npu_format", "npu_format_cast", "npu_format_cast_")


def test_every_operator_has_a_call():
    assert set(CALLS) == set(npu.__all__) - {"install", "npu", *FORMATS}


@pytest.mark.parametrize("name", CALLS)
def test_tensors_give_what_arrays_give(name):
    arrays, tensors = copy.deepcopy(CALLS[name]), in_torch(CALLS[name])
    expected, actual = getattr(npu, name)(**arrays), getattr(npu, name)(**tensors)
    assert_same_tensors((actual, tensors), (expected, arrays))
    if name.endswith("_"):
        assert actual is next(iter(tensors.values()))


@pytest.mark.parametrize(
    ("kind", "code"), [("int8", None), ("e5m2", torch.float8_e5m2), ("hif8", npu.hifloat8)]
)
@pytest.mark.usefixtures("compiled")
def test_a_cache_of_heads_is_written_in_place(rng, kind, code):
    cache, indices = ref.cast(normal(rng, (3, 2, 9, 20)), kind), np.int32([5, 0, 2])
    updates, scale, zero = normal(rng, (3, 2, 4, 20), BF16), *positive(rng, (2, 1, 20), BF16)
    mode = "round" if kind == "hif8" else "rint"
    expected = ref.scatter(cache, indices, ref.cast(f32(updates) / f32(scale) + f32(zero), kind), 2)
    tensors = [to_torch(array) for array in (cache, indices, updates, scale, zero)]
    tensors[2].requires_grad_()
    npu.npu_quant_scatter_(*tensors, dst_type=code, round_mode=mode)
    assert_same(from_torch(tensors[0]), expected)


def linear(**options):
    with pytest.warns(FutureWarning, match="LinearQuant"):
        return npu.contrib.module.LinearA8W8Quant(16, 8, **options)


def test_the_module_sees_every_change_to_its_parameters(rng):
    layer, x = linear(offset=True), integers(rng, (3, 16))
    assert list(layer.state_dict()) == ["weight", "scale", "offset", "bias"]
    weight, bias = integers(rng, (8, 16)), integers(rng, 8, np.int32)
    scale, offset = positive(rng, 8, size=0.004), normal(rng, 8, size=9)

    def check():
        v = f32(ref.matmul(x, weight.T) + bias) * ref.fp19(scale)
        assert_same(layer(torch.from_numpy(x)).numpy(), ref.cast(ref.int9(v) + ref.int9(offset), "int8"))

    # The arrays share their memory with the parameters, so torch sees none of the edits.
    for name, array in (("weight", weight), ("scale", scale), ("offset", offset), ("bias", bias)):
        getattr(layer, name).data = torch.from_numpy(array)
    for array in (weight, scale, offset, bias):
        check()
        array[:] = array[::-1] * 3
    check()
    weight, scale, offset, bias = integers(rng, (5, 16)), scale[:1], offset[:1], 0
    layer.weight.data, layer.scale.data = (
        torch.from_numpy(weight),
        torch.from_numpy(ref.packed(scale, offset)),
    )
    layer.offset = layer.bias = None
    check()


def test_the_module_takes_int4(rng):
    x, weight = integers(rng, (3, 16), bound=8), integers(rng, (8, 16), bound=8)
    scale, rows = normal(rng, 8), normal(rng, 3)
    layer = linear(bias=False, pertoken_scale=True, output_dtype=torch.float16)
    layer.weight.data, layer.scale.data, layer.pertoken_scale.data = map(
        to_torch, (ref.pack(weight, np.int32), scale, rows)
    )
    y = layer(to_torch(ref.pack(x, np.int32)))
    assert_same(y.numpy(), (f32(ref.matmul(x, weight.T)) * scale * rows[:, None]).astype(F16))


@pytest.mark.parametrize("name", ["weight", "scale", "offset", "pertoken_scale", "bias", "output_dtype"])
def test_the_module_raises_value_errors(name):
    layer = linear(offset=True, pertoken_scale=True)
    layer.weight.data = torch.ones(8, 16, dtype=torch.int8)
    if name == "output_dtype":
        layer.output_dtype = torch.int32
    else:
        getattr(layer, name).data = getattr(layer, name).double()
    with pytest.raises(ValueError, match=f"{name} must be"):
        layer(torch.ones(8, 16, dtype=torch.int8))


@pytest.mark.usefixtures("compiled")
def test_tensors_that_numpy_has_viewed_stay_resizable():
    weight, cache = torch.ones(4, 8, dtype=torch.int32), torch.zeros(2, 3, 5)
    updates, beyond = torch.ones(2, 3, 1), torch.tensor([0, 5])
    npu.npu_convert_weight_to_int4pack(weight)
    npu.scatter_update_(cache, torch.tensor([0, 4]), updates, -1)
    assert cache[0, :, 0].tolist() == cache[1, :, 4].tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="indices"):
        npu.scatter_update_(cache, beyond, updates, -1)
    assert [tensor.resize_(100).numel() for tensor in (weight, cache, updates, beyond)] == [100] * 4


def test_the_other_modules(rng):
    x, weight, scale = (
        to_torch(integers(rng, (3, 16))),
        to_torch(integers(rng, (8, 16))),
        torch.rand(8, 1).half(),
    )
    layer = npu.contrib.module.LinearQuant(16, 8, bias=False, output_dtype=torch.int32)
    layer.weight.data, layer.scale.data = weight, torch.ones(8)
    assert torch.equal(layer(x), x.int() @ weight.int().T)
    layer = npu.contrib.module.LinearWeightQuant(16, 8, bias=False, antiquant_offset=True)
    layer.weight.data, layer.antiquant_scale.data, layer.antiquant_offset.data = (
        weight,
        scale / 99,
        scale * 0 + 3,
    )
    torch.testing.assert_close(
        layer(x.half()), (x.float() @ ((weight.half() + 3) * (scale / 99)).float().T).half()
    )


def test_formats():
    plain = torch.arange(6).view(2, 3).T
    tiled = npu.npu_format_cast(plain, npu.Format.FRACTAL_NZ)
    assert torch.equal(tiled, plain)
    assert tiled.is_contiguous()
    assert npu.npu_format_cast(tiled, 29) is tiled
    tensors = plain, tiled, npu.npu_format_cast(tiled, plain), npu.empty_with_format((2,), acl_format=29)
    assert [npu.get_npu_format(each) for each in tensors] == [2, 29, 2, 29]
    assert npu.get_npu_format(npu.npu_format_cast_(plain, 29)) == 29
