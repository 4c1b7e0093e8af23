"""`torch_npu.contrib`."""

from qcc.npu.contrib import module

__all__ = ["module"]
