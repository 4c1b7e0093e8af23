"""`torch_npu.testing.common_utils`."""

import unittest
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

__all__ = ["SupportedDevices", "create_common_tensor", "get_npu_device"]

Test = TypeVar("Test", bound=Callable[..., Any])

# The 910B and the 950, under each name that tests give them.
_CHIPS = ("Ascend910B", "Ascend910_93", "Ascend910_95", "Ascend950")


def SupportedDevices(supported_devices: Iterable[str]) -> Callable[[Test], Test]:
    """Skips a test unless it is for a chip that qcc stands in for."""
    chips = list(supported_devices)
    is_ours = any(chip.startswith(_CHIPS) for chip in chips)
    return unittest.skipUnless(
        is_ours, f"only for {', '.join(chips)}; qcc stands in for the 910B and the 950"
    )


def get_npu_device() -> str:
    return "npu:0"


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: object = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives two equal tensors of uniform values. `item` is a NumPy dtype, a format and a shape."""
    values = torch.from_numpy(np.asarray(np.random.uniform(minValue, maxValue, item[2]), item[0]))
    return values, values.clone()
