"""A quantized layer does what the nn.Linear that it replaces did."""

import copy
import gc
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import qcc
from qcc.torch import QuantizedLinear, quantize_

pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|nested tensors|torch.jit)")

X = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))


def floats(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, 32))


def quantized(model, format="q8_0", **options):
    quantize_(model, format, progress=False, **options)
    assert isinstance(model[0], QuantizedLinear)
    return model


def is_near(ours, exact):
    error = (ours.double() - exact.double()).norm() / exact.double().norm()
    return (ours.shape, ours.dtype) == (exact.shape, exact.dtype) and error < 0.02


def pruned(layer):
    prune.random_unstructured(layer, "weight", 0.5)
    prune.ln_structured(layer, "weight", 0.25, 2, 0)
    prune.random_unstructured(layer, "bias", 0.5)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("change", [nn.utils.weight_norm, nn.utils.spectral_norm, pruned])
def test_a_weight_that_a_hook_works_out_is_the_loaded_one(change, training):
    saved, model = floats(1).train(training), floats(2).train(training)
    change(saved[0]), change(model[0])
    model.load_state_dict(saved.state_dict())
    original, exact = model[0], saved(X)
    assert is_near(quantized(model)(X), exact)
    assert model[0].training is training
    assert torch.equal(original(X), exact)
    assert list(model.state_dict()) == ["0.q8_0_w", "0.bias"]
    model.load_state_dict(model.state_dict())


def test_layers_that_may_compute_something_else_stay_floats():
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(4)))
    parametrizations.weight_norm(model[1])
    model[2].forward = torch.neg
    model[3].raw = model[3]._parameters.pop("weight")
    model[3].weight = model[3].raw.detach()
    model[3].register_forward_pre_hook(lambda layer, _: setattr(layer, "weight", -layer.raw))
    others, exact = list(model)[1:], copy.deepcopy(model)(X)
    left = quantize_(model, "q8_0", progress=False).left
    assert is_near(model(X), exact) and list(model)[1:] == others
    assert [left[f"{index}.weight"] for index in (1, 2, 3)] == [
        "it has a parametrization",
        "its forward has been replaced",
        "its weight is no parameter, so a hook may set it before each call",
    ]


def test_forward_hooks_run_in_order_and_their_handles_remove_them():
    model, plain = floats(), quantized(floats())
    layer = model[0]
    layer.gain, layer.act = 3, nn.Tanh()
    layer.register_buffer("shift", torch.ones(32), persistent=False)
    handles = [
        layer.register_forward_pre_hook(
            lambda _, args, kwargs: ((), {"input": 2 * args[0]}), with_kwargs=True
        ),
        layer.register_forward_hook(lambda layer, _, y: -layer.gain * y),
        layer.register_forward_hook(lambda layer, _, y: layer.act(y) + layer.shift, prepend=True),
    ]
    assert torch.equal(quantized(model)(X), -3 * (plain(2 * X).tanh() + 1))
    assert list(model.state_dict()) == ["0.q8_0_w", "0.bias"]
    assert model.double()[0].shift.dtype is torch.float64
    for handle in handles:
        handle.remove()
    assert torch.equal(model(X), plain(X))


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
@pytest.mark.parametrize("is_global", [False, True])
def test_a_hook_that_is_added_to_a_warm_layer_runs(kind, is_global):
    layer, seen, x = quantized(floats())[0], [], X.clone().requires_grad_()
    layer(X)
    owner, name = (nn.modules.module, f"module_{kind}") if is_global else (layer, kind)
    with getattr(owner, f"register_{name}_hook")(lambda module, *_: seen.append(module)):
        y = layer(x)
    assert seen == [layer] if "forward" in kind else "BackwardHook" in y.grad_fn.name()


def test_the_other_hooks_run_with_the_new_layer():
    model, seen = floats(), []
    kinds = ["state_dict_pre", "state_dict_post", "load_state_dict_pre", "load_state_dict_post"]
    for kind in (*kinds, "full_backward_pre"):
        register = getattr(model[0], f"register_{kind}_hook")
        register(lambda layer, *_, kind=kind: seen.append((kind, layer)))
    quantized(model)
    gc.collect()
    model.load_state_dict(model.state_dict())
    model(X.clone().requires_grad_()).sum().backward()
    assert seen == [(kind, model[0]) for kind in (*kinds, "full_backward_pre")]


@pytest.mark.parametrize("keep_encoded", [True, False])
def test_activations_are_never_narrowed_to_the_models_old_dtype(keep_encoded):
    model = floats().half()
    exact = copy.deepcopy(model)
    quantized(model, keep_encoded=keep_encoded)
    for dtype, size in [
        (torch.float16, 1),
        (torch.float32, 1e5),
        (torch.bfloat16, 1e5),
        (torch.float64, 1e5),
    ]:
        x = (X * size).to(dtype)
        for _ in range(2):
            assert is_near(model.to(dtype)(x), exact.to(dtype)(x))


def test_a_half_precision_layer_packs_its_weights_once():
    sizes = []
    for dtype in (torch.float32, torch.float16):
        model = quantized(nn.Sequential(nn.Linear(512, 256)).to(dtype))
        model(torch.ones(512, dtype=dtype)), model(torch.ones(512))
        sizes.append(model[0].packed_nbytes)
    assert sizes[0] == sizes[1]


def autocast(model):
    with torch.autocast("cpu", torch.bfloat16):
        return model(X)


def inference(model):
    with torch.inference_mode():
        return model(X + 1)


def jagged(model):
    x = torch.nested.nested_tensor([X, X[:1]], layout=torch.jagged)
    return (model(x) + x[..., :32]).values()


def functionalized(model):
    def step(x):
        x = x.clone()
        rows = x[1:]
        x.mul_(2)
        return model(rows).add_(1)

    return torch.func.functionalize(step)(X)


USES = {
    "keyword": lambda model: model[0](input=X),
    "one row": lambda model: model(X[0]),
    "autocast": autocast,
    "inference mode": inference,
    "jagged": jagged,
    "nested": lambda model: torch.cat(model(torch.nested.nested_tensor([X, X[:1]])).unbind()),
    "functionalize": functionalized,
    "vmap": lambda model: torch.vmap(model, in_dims=1)(X.T),
    "jit.trace": lambda model: torch.jit.trace(model, X)(-X),
    "export": lambda model: torch.export.export(model, (X,)).module()(-X),
}


@pytest.mark.parametrize("use", USES)
def test_each_use_gives_the_float_layers_result(use):
    model = quantized(floats())
    for _ in range(2):
        assert is_near(USES[use](model), USES[use](floats()))
        model(X)


def test_torch_func_differentiates_backward_but_not_forward():
    model = quantized(floats())
    gradient = torch.func.grad(lambda w, x: (model(x) * w).sum())
    assert torch.equal(gradient(torch.ones(3, 32), X), model(X))
    assert torch.equal(torch.func.jacrev(model)(X[0]), model[0].dequantize())
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.func.jacfwd(model)(X)


@pytest.mark.parametrize(("format", "value"), [("q4_0", 6e5), ("q8_0", -1e7), ("q4_0", torch.nan)])
def test_a_weight_that_the_format_cannot_hold_is_refused(format, value):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 32))
    model[1].weight.data[3, 5] = value
    with pytest.raises(qcc.ArgumentError, match=f"the layer 1: {format} cannot hold its weights"):
        quantize_(model, format, progress=False)
    assert [type(layer) for layer in model] == [nn.Linear] * 2


def test_quantizing_leaves_the_process_as_it_was():
    code = """
import multiprocessing, threading, torch, qcc.torch
model = torch.nn.Sequential(torch.nn.Linear(64, 32))
random = torch.get_rng_state()
qcc.torch.quantize_(model, "q8_0")
assert torch.equal(random, torch.get_rng_state())
assert not any("tqdm" in type(thread).__module__ for thread in threading.enumerate())
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
