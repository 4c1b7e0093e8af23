"""`torch_npu.testing`: what test files written for `torch_npu` import."""

from qcc.npu.testing import common_distributed, common_utils, testcase

__all__ = ["common_distributed", "common_utils", "testcase"]
