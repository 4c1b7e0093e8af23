"""`calibration=` gives encoders the statistics of each matrix's inputs."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import qcc
from qcc.torch import _calibration, find_format, observe, plan, quantize_
from tests.torch.tiny import IDS, error, tiny

OPS = Path(__file__).with_name("ops.q")
X = torch.randn(4, 500, 64, generator=torch.Generator().manual_seed(0)).cumsum(-1)  # neighbours are alike


def floats():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 32), nn.Dropout(), nn.Linear(32, 32))


def test_calibration_lowers_the_error_on_like_inputs_however_they_are_given(monkeypatch):
    def quantized(calibration):
        quantize_(model := floats(), "q4_0", calibration=calibration, progress=False)
        assert model.training
        return model.eval()(X[3])

    exact, calibrated = floats().eval()(X[3]), quantized(iter(X[:3]))
    assert error(calibrated, exact) < 0.8 * error(quantized(None), exact)
    monkeypatch.setattr(_calibration, "_MOST_BYTES", 1)  # a pass for each layer
    for same in (({"input": x} for x in X[:3]), [(x,) for x in X[:3]], lambda model: list(map(model, X[:3]))):
        assert torch.equal(quantized(same), calibrated)


def test_a_users_encoder_gets_the_statistics_that_it_names(ops):
    x = X[0] * (torch.arange(64) % 3 > 0)
    stored = json.loads(json.dumps(find_format(f"{OPS}:seen").describe()))
    for format in ((ops.seen_encode, ops.seen_linear), stored):
        quantize_(model := floats(), format, calibration=x, progress=False)
        assert torch.equal(model[0].dequantize().any(0), x.any(0))


def test_each_expert_and_each_owner_is_observed():
    model = tiny("mixtral")
    seen, experts = [], model.model.layers[0].mlp.experts
    experts.register_forward_pre_hook(lambda _, args: seen.extend(args))
    with observe(model, plan(model, "q4_0").taken) as found:
        logits = model(IDS).logits
    assert error(logits, model(IDS).logits) < 1e-5
    for expert, statistics in enumerate(found["model.layers.0.mlp.experts.gate_up_proj"]):
        x = seen[0][(seen[1] == expert).any(1)]
        assert torch.allclose(statistics.hessian(), x.T @ x / len(x), atol=1e-5)
    model = tiny("mamba")
    with observe(model, plan(model, "q4_0", overrides={"dt_proj": f"{OPS}:seen"}).taken) as found:
        model(IDS)
    assert found["backbone.layers.0.mixer.dt_proj.weight"][0].count == IDS.numel()


def importances(model, calibration):
    choices = plan(model, "q4_0").taken
    found = _calibration.with_statistics(model, choices, calibration)
    return torch.cat([each.importance() for _, statistics in found for each in statistics or ()])


def test_padding_is_left_out_or_refused():
    model, mask = tiny("mixtral"), torch.ones_like(IDS)
    mask[0, :5] = mask[1, 9:] = 0
    padded = {"input_ids": IDS, "attention_mask": mask, "labels": IDS, "use_cache": False}
    expected = importances(model, [IDS[:1, 5:], IDS[1:, :9]])
    assert all(torch.equal(importances(model, each), expected) for each in (padded, [(IDS, mask)]))
    for calibration, message in [
        (lambda model: model(IDS, mask), "whose padding would count"),
        (padded | {"position_ids": torch.arange(12)[None]}, "position_ids has no row for each sequence"),
    ]:
        with pytest.raises(qcc.ArgumentError, match=message):
            importances(model, calibration)
    assert model(**padded).logits.shape == (2, 12, 96)


def test_an_encoder_and_a_decoder_each_have_their_own_padding():
    model, features, mask = tiny("whisper"), X[0, :2].reshape(2, 4, 16), torch.ones_like(IDS)
    mask[1, 9:] = 0
    padded = {"input_features": features, "attention_mask": (features[:, 0] > 0).long()}
    padded |= {"decoder_input_ids": IDS, "decoder_attention_mask": mask, "labels": IDS}
    alone = [(features[:1], None, IDS[:1]), (features[1:], None, IDS[1:, :9])]
    assert torch.equal(importances(model, padded), importances(model, alone))


def test_a_calibration_that_cannot_serve_is_refused(ops):
    model = floats()
    layers, weights = list(model), list(model.parameters())
    for format, calibration, message in [
        ((ops.seen_encode, ops.seen_linear), None, "takes statistics, so pass calibration="),
        ("q4_0", ["some text"], "a function that calls the model, or the model's inputs"),
        ("q4_0", [], "a function that calls the model, or the model's inputs"),
        ("q4_0", X / 0, "the layer 0: its inputs in the calibration are not finite"),
        ("q4_0", lambda model: None, "the calibration reached no layer"),
        (OPS, None, "has rows, seen; name one"),
    ]:
        with pytest.raises(qcc.ArgumentError, match=message):
            quantize_(model, format, calibration=calibration, progress=False)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        quantize_(model, "q4_0", calibration=X[..., :5], progress=False)
    assert list(model) == layers and list(map(id, model.parameters())) == list(map(id, weights))
    with pytest.warns(UserWarning, match="the calibration is not used"):
        quantize_(model, (ops.rows_encode, ops.rows_linear), calibration=X, progress=False)
