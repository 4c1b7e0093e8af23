"""States that release 0.1.0 saved load as docs/torch.md says, and give the bits that it gave."""

import pytest
import torch

from tests.compatibility.quantized_models import FILE, X, quantized

RECORDS = torch.load(FILE)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: f"{record['format']} {record['y'].dtype}")
def test_a_saved_state_gives_the_same_bits(record):
    model = quantized(record["format"], record["y"].dtype)
    model.load_state_dict(record["state"])
    assert torch.equal(model(X.to(record["y"].dtype)).view(torch.uint8), record["y"].view(torch.uint8))
