"""States of whole models from release 0.1.0 load by its recipe, and give the bits that it gave."""

import copy

import pytest
import torch

from tests.torch.released import FILE, Model, X, quantized

RECORDS = torch.load(FILE)


@pytest.mark.parametrize("keep_encoded", [True, False])
@pytest.mark.parametrize("format", RECORDS)
def test_a_state_gives_its_old_bits(format, keep_encoded):
    (state, y), model = RECORDS[format], copy.deepcopy(quantized(format, keep_encoded=keep_encoded))
    for _ in range(2):
        model.load_state_dict(state)
        assert torch.equal(model(X), y)


def test_a_state_loads_into_a_skeleton_and_in_shards():
    state, y = RECORDS["q4_0"]
    with torch.device("meta"):
        skeleton = quantized("q4_0")
    skeleton.load_state_dict(state, assign=True)
    model = quantized("q4_0")
    for key in reversed(state):
        assert not model.load_state_dict({key: state[key]}, strict=False).unexpected_keys
    assert torch.equal(skeleton(X), y) and torch.equal(model(X), y)


def test_a_state_of_floats_or_of_another_format_changes_no_layer():
    model = quantized("q4_0")
    keys = list(model.state_dict())
    for state in (Model().state_dict(), RECORDS["q8_0"][0]):
        with pytest.raises(RuntimeError, match="Missing key"):
            model.load_state_dict(state)
        assert list(model.state_dict()) == keys
