"""The models whose states, and results, release 0.1.0 saved in state_dicts.pt.

Running this file writes that one anew, with the qcc that Python finds.
"""

from pathlib import Path

import torch

import qcc.torch

FILE = Path(__file__).with_name("state_dicts.pt")
X = (torch.arange(2 * 256) * 37 % 101 - 50).reshape(2, 256) / 16


def quantized(format, dtype):
    model = torch.nn.Sequential(torch.nn.Linear(256, 2, dtype=dtype))
    qcc.torch.quantize_(model, format, progress=False)
    return model


def record(format, dtype):
    model = quantized(format, dtype)
    return {"format": format, "state": model.state_dict(), "y": model(X.to(dtype))}


if __name__ == "__main__":
    torch.manual_seed(0)
    records = [record(format, torch.float32) for format in qcc.torch.FORMATS]
    torch.save([*records, record("q8_0", torch.float16)], FILE)
