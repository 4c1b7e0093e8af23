"""A quantized layer computes from what its state_dict shows, however that was changed."""

import copy
import gc
import io

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

import qcc
from qcc.torch import Format, find_format, quantize_
from qcc.torch._watch import MarkWatch

X = torch.linspace(-1, 1, 3 * 64).reshape(3, 64)
KEYS = ("q4_0_w", "bias")
COPY = qcc.compile("op copy<X>(x: X[*T]) -> (y: X[*T]) { y[t] = x[t] }").copy


def quantized(seed, **options):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 32))
    quantize_(model, "q4_0", progress=False, **options)
    return model[0]


def runs(layer, w, bias):
    """Calls twice, since the first call after a change goes another way."""
    expected = find_format("q4_0").linear.interpret(X, w.clone(), bias.detach().clone())
    return all(torch.equal(layer(X), expected) for _ in range(2))


@pytest.fixture
def packings(monkeypatch):
    made, pack = [], Format.pack
    monkeypatch.setattr(Format, "pack", lambda *args: made.append(None) or pack(*args))
    return made


WRITES = {
    "setattr": setattr,
    "as accelerate's loader": lambda layer, key, new: layer._buffers.update({key: new}),
    "copy_": lambda layer, key, new: getattr(layer, key).copy_(new),
    "state_dict": lambda layer, key, new: layer.state_dict()[key].copy_(new),
    "data.copy_": lambda layer, key, new: getattr(layer, key).data.copy_(new),
    "data =": lambda layer, key, new: setattr(getattr(layer, key), "data", new),
    "set_": lambda layer, key, new: getattr(layer, key).set_(new),
    "swap_tensors": lambda layer, key, new: torch.utils.swap_tensors(getattr(layer, key), new),
    "storage": lambda layer, key, new: getattr(layer, key).untyped_storage().copy_(new.untyped_storage()),
    "numpy": lambda layer, key, new: np.copyto(getattr(layer, key).numpy(), new.numpy()),
    "qcc's out": lambda layer, key, new: COPY(new, out=getattr(layer, key)),
    "load_state_dict": lambda layer, key, new: layer.load_state_dict({key: new}, strict=False),
    "assign": lambda layer, key, new: layer.load_state_dict({key: new}, strict=False, assign=True),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_each_kind_of_write_runs(write, mode):
    with mode():
        layer = quantized(0)
        state = copy.deepcopy(layer.state_dict())
        for seed, key in enumerate((*KEYS, KEYS[0]), 1):
            assert runs(layer, *state.values())
            state[key] = getattr(quantized(seed), key)
            WRITES[write](layer, key, state[key].clone())
        assert runs(layer, *state.values())
        assert all(map(torch.equal, layer.state_dict().values(), state.values()))


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("lender", ["torch", "numpy", "shared memory", "dlpack"])
def test_a_view_that_is_kept_across_calls_is_noticed(key, lender):
    layer = quantized(0)
    if lender == "numpy":
        view = getattr(layer, key).numpy().copy()
        setattr(layer, key, borrowed := torch.from_numpy(view))
    elif lender == "torch":
        view = layer.state_dict()[key].numpy()
    elif lender == "dlpack":
        view = np.from_dlpack(getattr(layer, key))
    else:
        view = np.from_dlpack(getattr(layer, key).share_memory_())
    for seed in (1, 2):
        assert runs(layer, *layer.state_dict().values())
        view[...] = (new := getattr(quantized(seed), key)).numpy()
        assert torch.equal(layer.state_dict()[key], new)
    assert runs(layer, *layer.state_dict().values())
    assert lender != "numpy" or getattr(layer, key) is borrowed


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("is_alias", [False, True])
def test_an_export_is_told_from_the_references_of_a_running_call(is_alias, backend, is_training):
    torch.compiler.reset()
    layer = quantized(0)
    module = torch.compile(layer, fullgraph=True, backend=backend) if backend else layer

    def call(x):
        return module(x.clone().requires_grad_(is_training))

    view = np.from_dlpack(layer.q4_0_w.detach() if is_alias else layer.q4_0_w)
    for seed in (1, 2):
        view[...] = (new := quantized(seed).q4_0_w).numpy()
        assert runs(call, new, layer.bias)
    del view
    assert runs(call, new, layer.bias)
    assert [type(watch) for watch in layer._matrix._packing.watches] == [MarkWatch]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_trace_notices_a_write_through_an_export():
    layer = quantized(0)
    traced, view = torch.jit.trace(layer, X), np.from_dlpack(layer.q4_0_w)
    for seed in (1, 2):
        view[...] = (new := quantized(seed).q4_0_w).numpy()
        assert runs(traced, new, layer.bias)


def test_layers_that_share_tensors_each_notice_a_write(packings):
    first, second, new = quantized(0), quantized(1), quantized(2)
    second.load_state_dict(first.state_dict(), assign=True)
    assert torch.equal(first(X), second(X))
    first.q4_0_w.data.copy_(new.q4_0_w)
    packings.clear()
    assert all(runs(layer, new.q4_0_w, first.bias) for layer in (first, second) * 2)
    assert len(packings) == 2


@pytest.mark.parametrize("loader", ["assign", "setattr", "pickle"])
def test_tensors_from_a_file_are_not_compared_at_each_call(tmp_path, loader):
    layer, saved = quantized(0), quantized(1)
    safetensors.torch.save_file(saved.state_dict(), tmp_path / "state")
    if loader == "assign":
        state = safetensors.torch.load_file(tmp_path / "state")
        layer.load_state_dict(state, assign=True)
    elif loader == "setattr":
        layer._buffers.update(safetensors.torch.load_file(tmp_path / "state"))
    else:
        torch.save(saved, file := io.BytesIO())
        layer = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert runs(layer, saved.q4_0_w, saved.bias)
    layer._matrix._multiply_generally = None
    assert runs(layer, saved.q4_0_w, saved.bias)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_only_a_write_to_the_weights_packs_them_again(packings, backend):
    torch.compiler.reset()
    layer, new = quantized(0), quantized(1)
    call = torch.compile(layer, fullgraph=True, backend=backend) if backend else layer
    call(X)
    packings.clear()
    assert runs(call, *copy.deepcopy(layer.state_dict()).values())
    layer.bias.add_(10)
    assert runs(call, layer.q4_0_w, layer.bias) and not packings
    layer.q4_0_w.data.copy_(new.q4_0_w)
    assert runs(call, new.q4_0_w, layer.bias) and len(packings) == 1


@pytest.mark.parametrize("keep_encoded", [True, False])
def test_a_bias_may_be_changed_dropped_parametrized_and_pruned(keep_encoded):
    w, layer = quantized(0).q4_0_w, quantized(0, keep_encoded=keep_encoded)
    bias = layer.bias.clone()
    assert runs(layer, w, bias)
    layer.bias.add_(10)
    assert runs(layer, w, bias + 10)
    layer.bias = None
    assert runs(layer, w, torch.zeros(32))
    layer.bias = nn.Parameter(bias.clone())
    assert runs(layer, w, bias)
    prune.custom_from_mask(layer, "bias", bias > 0)
    assert runs(layer, w, bias.relu())
    prune.remove(layer, "bias")
    parametrize.register_parametrization(layer, "bias", nn.Tanh())
    with torch.no_grad():
        assert runs(layer, w, bias.relu().tanh())


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_bias_that_torch_adds_is_the_current_one(ops, has_bias):
    model = nn.Sequential(nn.Linear(64, 32, bias=has_bias))
    quantize_(model, (ops.rows_encode, ops.rows_linear), progress=False)
    product = ops.rows_linear.interpret(X, model[0].rows_code.clone(), model[0].rows_scale.clone())
    model(X)
    for bias in (torch.ones(32), None, torch.arange(32.0)):
        model[0].bias = bias
        assert all(torch.equal(model(X), product if bias is None else product + bias) for _ in range(2))


def test_a_view_of_the_same_memory_is_a_change():
    layer = quantized(0)
    bias = layer.bias.clone()
    assert runs(layer, layer.q4_0_w, bias)
    layer.bias.data = layer.bias.data[:1].expand(32)
    assert runs(layer, layer.q4_0_w, bias[:1].expand(32))


def test_a_bias_that_comes_to_require_a_gradient_is_not_left_out():
    layer = quantized(0)
    assert runs(layer, layer.q4_0_w, layer.bias)
    layer.bias.requires_grad_()
    (layer(X).sum() + layer.bias.sum()).backward()
    assert torch.equal(layer.bias.grad, torch.full((32,), len(X) + 1.0))


def test_functional_call_and_an_ensemble_use_the_tensors_given():
    layers = [quantized(seed) for seed in range(3)]
    expected = torch.stack([layer(X) for layer in layers])

    def call(state):
        return torch.func.functional_call(layers[0], state, X)

    assert torch.equal(call(layers[1].state_dict()), expected[1])
    assert torch.equal(torch.vmap(call)(torch.func.stack_module_state(layers)[1]), expected)
    assert torch.equal(layers[0](X), expected[0])


@pytest.mark.parametrize(
    ("key", "value", "keep_encoded", "message"),
    [
        ("q4_0_w", torch.zeros(31, 2, 18, dtype=torch.uint8), True, r"of the shape \(32, 2, 18\)"),
        ("q4_0_w", None, True, "set to None"),
        ("q4_0_w", torch.zeros(32, 2, 18, dtype=torch.uint8), False, "only load_state_dict can set"),
        ("weight", nn.Parameter(torch.zeros(32, 64)), True, "has no float weight"),
    ],
)
def test_tensors_that_cannot_run_are_refused(key, value, keep_encoded, message):
    layer = quantized(0, keep_encoded=keep_encoded)
    layer(X)
    with pytest.raises(qcc.ArgumentError, match=message):
        setattr(layer, key, value)
        layer(X)


def test_one_search_for_exports_serves_all_layers(monkeypatch):
    layers, searches, search = [quantized(seed) for seed in range(3)], [], gc.get_referrers
    states = [layer.state_dict() for layer in layers]
    for layer, state in zip(layers, states, strict=True):
        layer.load_state_dict({key: value.clone() for key, value in state.items()}, assign=True)
    held = [layer.state_dict() for layer in layers]
    monkeypatch.setattr(gc, "get_referrers", lambda *kinds: searches.append(kinds) or search(*kinds))
    assert all(runs(layer, *state.values()) for layer, state in zip(layers, held, strict=True))
    assert len(searches) == 1
