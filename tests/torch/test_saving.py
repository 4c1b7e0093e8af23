"""A quantized model's state: saved, loaded, copied and cast."""

import copy
import io

import pytest
import safetensors.torch
import torch
from torch import nn

import qcc
from qcc.torch import quantize_

X = torch.linspace(-1, 1, 3 * 64).reshape(3, 64)


@pytest.fixture(params=["library", "pair"])
def format(request, ops):
    return "q4_0" if request.param == "library" else (ops.rows_encode, ops.rows_linear)


def quantized(seed, format, **options):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 5))
    quantize_(model, format, progress=False, **options)
    return model


@pytest.mark.parametrize("keep_encoded", [True, False])
@pytest.mark.parametrize("assign", [False, True])
def test_a_state_loads_into_another_model(format, keep_encoded, assign):
    saved, model = quantized(0, format), quantized(1, format, keep_encoded=keep_encoded)
    assert not torch.equal(model(X), saved(X))
    model.load_state_dict(safetensors.torch.load(safetensors.torch.save(saved.state_dict())), assign=assign)
    assert torch.equal(model(X), saved(X))
    assert len(list(model.buffers())) == (len(list(saved.buffers())) if keep_encoded else 2)


def test_the_state_is_the_encoders_bytes():
    torch.manual_seed(0)
    expected = qcc.compile("use std").q4_0_encode.interpret(nn.Linear(64, 32).weight)
    state = quantized(0, "q4_0").state_dict()
    assert list(state) == ["0.q4_0_w", "0.bias", "2.q4_0_w", "2.bias"]
    assert torch.equal(state["0.q4_0_w"], expected)


def test_a_state_that_does_not_fit_changes_nothing():
    model = quantized(0, "q4_0")[:1]
    before, other = model(X), quantized(1, "q4_0")[:1].state_dict()
    newer = copy.deepcopy(other)
    newer._metadata["0"]["version"] = 2
    for state, message in [
        ({"0.iq4_nl_w": other["0.q4_0_w"]}, "Unexpected key.*iq4_nl_w"),
        ({**other, "0.q4_0_w": other["0.q4_0_w"].float()}, "must be torch.uint8"),
        ({**other, "0.q4_0_w": other["0.q4_0_w"][1:]}, r"of the shape \(32, 2, 18\)"),
        (newer, "saved by a newer qcc"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(state)
        assert torch.equal(model(X), before)


def test_part_of_a_state_needs_the_rest_to_be_kept():
    bias = {"2.bias": torch.ones(5)}
    model, lean = quantized(0, "q4_0"), quantized(0, "q4_0", keep_encoded=False)
    before, old_bias = model(X), model[2].bias.clone()
    model.load_state_dict(bias, strict=False)
    assert torch.allclose(model(X), before - old_bias + 1)
    with pytest.raises(RuntimeError, match="has not kept its own"):
        lean.load_state_dict(bias, strict=False)
    assert torch.equal(lean(X), before)


@pytest.mark.parametrize("keep_encoded", [True, False])
def test_a_copy_is_its_own_model(format, keep_encoded):
    model, other = quantized(0, format, keep_encoded=keep_encoded), quantized(1, format)
    before, twin = model(X), copy.deepcopy(model)
    model.load_state_dict(other.state_dict())
    assert torch.equal(twin(X), before) and torch.equal(model(X), other(X))


def test_a_pickle_is_packed_again_where_it_lands(format):
    model, file = quantized(0, format), io.BytesIO()
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(loaded(X), model(X))
    assert loaded[0]._matrix._packing.weights is not model[0]._matrix._packing.weights


def test_dropped_bytes_cannot_be_saved():
    model = quantized(0, "q4_0", keep_encoded=False)
    for save in (model.state_dict, lambda: torch.save(model, io.BytesIO())):
        with pytest.raises(qcc.ArgumentError, match="keep_encoded=False"):
            save()


def test_a_cast_leaves_the_encoding_alone_and_the_state_loads_to_the_same_bits(format):
    model = quantized(0, format)
    before, state = model(X), copy.deepcopy(model.state_dict())
    model.half()
    assert all(
        torch.equal(tensor, state[key]) for key, tensor in model.state_dict().items() if "bias" not in key
    )
    assert model(X.half()).dtype == torch.float16
    assert torch.allclose(model(X.half()).float(), before, atol=0.01)
    loaded = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 5)).half()
    quantize_(loaded, format, progress=False)
    loaded.load_state_dict(model.state_dict())
    assert torch.equal(loaded(X.half()), model(X.half()))
