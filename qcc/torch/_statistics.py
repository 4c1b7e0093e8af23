"""What an encoder may know about a layer's inputs."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import torch

import qcc

if TYPE_CHECKING:
    from qcc.jit.operator import Operator

# An encoder asks for a statistic by naming a parameter after it. Each can be had from those before it.
STATISTICS = ("u", "hessian", "importance")


class Statistics:
    """The second moments of a layer's inputs. For the `kind` "importance", it keeps only their diagonal."""

    def __init__(self, columns: int, kind: str | None) -> None:
        self.columns, self.count = columns, 0
        shape = (columns,) if kind in ("importance", None) else (columns, columns)
        with torch.inference_mode(False):
            self._total = torch.zeros(shape, dtype=torch.float32, device="cpu")

    def add(self, x: torch.Tensor) -> None:
        """Counts the inputs `x[..., columns]`."""
        rows = x.detach().reshape(-1, self.columns).float()
        self.count += len(rows)
        if self._total.ndim == 1:
            self._total += rows.square().sum(0)
        else:
            self._total.addmm_(rows.T, rows)

    @property
    def is_empty(self) -> bool:
        """Tells whether there were no inputs but zeros."""
        return not self._total.any()

    def importance(self) -> torch.Tensor:
        """Gives the mean square of each input. Without inputs, all count alike."""
        if self.is_empty:
            return self._total.new_ones(self.columns)
        return (self._total if self._total.ndim == 1 else self._total.diagonal()) / self.count

    def hessian(self) -> torch.Tensor:
        """Gives the mean product of each two inputs."""
        if self.is_empty or self._total.ndim == 1:
            return self.importance().diag()
        return self._total / self.count

    def factor(self) -> torch.Tensor:
        """Gives `u`, the upper Cholesky factor of the inverse of the damped Hessian."""
        # Few inputs show correlations that are only chance, so the diagonal then counts for more.
        shrinkage = 2 * math.sqrt(self.columns / max(self.count, 1))
        u: torch.Tensor = _inverse_hessian_factor()(self.hessian(), damping=1e-4, shrinkage=shrinkage)
        return u

    def argument(self, name: str) -> torch.Tensor:
        """Gives the value for an encoder's parameter, whose name is one of `STATISTICS`."""
        return {"u": self.factor, "hessian": self.hessian, "importance": self.importance}[name]()


@functools.cache
def _inverse_hessian_factor() -> Operator:
    return qcc.compile("use std").inverse_hessian_factor
