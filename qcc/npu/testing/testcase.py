"""`torch_npu.testing.testcase`."""

import numbers
import os
import random
import unittest
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import torch

__all__ = ["TestCase", "run_tests"]

_NUMERIC = (torch.Tensor, np.ndarray, np.generic, numbers.Real)
_HALVES = ("float16", "bfloat16")


def run_tests() -> None:
    unittest.main()


def _values(value: Any) -> npt.NDArray[Any]:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        return tensor.float().numpy().astype(getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch.")))
    return tensor.numpy()


def _distance(x: npt.NDArray[Any], y: npt.NDArray[Any]) -> npt.NDArray[np.float64]:
    """Gives zero where the two are the same, NaN included, and infinity where only one is NaN."""
    a, b = x.astype(np.float64), y.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":
        gap = np.maximum(gap, x != y)  # large integers may round to one float
    return np.where((x == y) | (np.isnan(a) & np.isnan(b)), 0.0, gap)


class TestCase(unittest.TestCase):
    """A test case whose comparisons take tensors and arrays."""

    precision = 1e-5

    def setUp(self) -> None:
        """Seeds as upstream does, since its tests' tolerances were chosen for those inputs."""
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    def assertEqual(  # type: ignore[override]
        self, x: Any, y: Any, prec: Any = None, message: Any = "", allow_inf: bool = False, msg: Any = None
    ) -> None:
        """No two elements differ by more than `prec`. Equal infinities always match."""
        if isinstance(prec, str):
            prec, message = None, prec
        message = message or msg or ""
        if isinstance(x, list | tuple) and isinstance(y, list | tuple):
            super().assertEqual(len(x), len(y), message)
            for first, second in zip(x, y, strict=True):
                self.assertEqual(first, second, prec, message)
        elif all(isinstance(value, (*_NUMERIC, list, tuple)) for value in (x, y)):
            a, b = _values(x), _values(y)
            if not (a.size == b.size == 1 and (np.isscalar(x) or np.isscalar(y))):
                super().assertEqual(a.shape, b.shape, message)
            self.assertLessEqual(
                _distance(a, b).max(initial=0), self.precision if prec is None else prec, message
            )
        else:
            super().assertEqual(x, y, message)

    def assertTensorsSlowEqual(self, x: Any, y: Any, prec: float | None = None, message: str = "") -> None:
        self.assertEqual(x, y, prec, message)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """All but a share `prec` of the elements are within `prec`, either all absolutely or all relatively.

        For 16-bit floats `prec16` takes its place, and bfloat16 must be within the two tolerances' sum.
        """
        if isinstance(x, list | tuple) and isinstance(y, list | tuple):
            super().assertEqual(len(x), len(y), message)
            for first, second in zip(x, y, strict=True):
                self.assertRtolEqual(first, second, prec, prec16, auto_trans_dtype, message)
            return
        a, b = _values(x), _values(y)
        if auto_trans_dtype or isinstance(x, list | tuple):
            a = a.astype(b.dtype)
        elif isinstance(y, list | tuple):
            b = b.astype(a.dtype)
        super().assertEqual((a.shape, a.dtype), (b.shape, b.dtype), message)
        tolerance = prec16 if a.dtype.name in _HALVES else prec
        gap = _distance(a, b)
        self.assertTrue(
            np.array_equal(np.isnan(a), np.isnan(b)), message or "the NaNs are in different places"
        )
        size = np.nan_to_num(np.maximum(np.abs(a.astype(np.float64)), np.abs(b.astype(np.float64))))
        if a.dtype == ml_dtypes.bfloat16:
            outliers, allowed = np.count_nonzero(gap > tolerance * (1 + size)), 0.0
        else:
            outliers = min(np.count_nonzero(gap > tolerance), np.count_nonzero(gap > tolerance * size))
            allowed = tolerance * a.size
        if outliers > allowed:
            self.fail(message or f"{outliers} of {a.size} elements differ by more than {tolerance}")
