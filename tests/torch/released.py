"""A model with each kind of layer that release 0.1.0 treated otherwise, and whose states are in released.pt.

Running this file writes that one anew, with the qcc that Python finds.
"""

from pathlib import Path

import torch
from torch import nn

import qcc.torch

FILE = Path(__file__).with_name("released.pt")
X = (torch.arange(64) * 37 % 101 - 50).reshape(2, 32) / 16


class Subclass(nn.Linear):
    pass


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lm_head = nn.Embedding(4, 32), nn.Linear(32, 4, bias=False)
        self.lm_head.weight = self.embedding.weight
        self.plain, self.narrow, self.subclass = nn.Linear(32, 4), nn.Linear(8, 4), Subclass(32, 4)
        self.convolution, self.experts = nn.Conv1d(32, 4, 1), nn.Module()
        self.experts.is_transposed, self.experts.down_proj = False, nn.Parameter(torch.randn(2, 4, 32))

    def forward(self, x):
        """Gives results that are the same on every CPU: torch's own products are only of one weight each."""
        one = torch.eye(32)[:2]
        results = (
            self.lm_head(x),
            self.plain(x),
            self.embedding(torch.arange(2)),
            one @ self.experts.down_proj[1].T,
        )
        products = self.narrow(one[:, :8]), self.subclass(one), self.convolution(one.T).T
        return torch.cat([*results, *products], 1)


def quantized(format, **options):
    qcc.torch.quantize_(model := Model(), format, progress=False, **options)
    return model


if __name__ == "__main__":
    torch.manual_seed(0)
    models = {format: quantized(format) for format in ("q4_0", "q8_0")}
    torch.save({format: (model.state_dict(), model(X).detach()) for format, model in models.items()}, FILE)
