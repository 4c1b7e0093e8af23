"""`torch_npu.testing.common_distributed`."""

import unittest
from collections.abc import Callable

from qcc.npu.testing.common_utils import Test

__all__ = ["skipIfUnsupportMultiNPU"]


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    """Skips a test that needs more than one device."""
    return unittest.skipIf(npu_number_needed > 1, f"needs {npu_number_needed} devices; qcc stands in for one")
