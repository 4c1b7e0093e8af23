"""A script and a test that were written for an NPU."""

from pathlib import Path

SCRIPT = """
import numpy as np
import torch_npu

def test_codes():
    assert torch_npu.npu_dynamic_quant(np.ones((4, 64), np.float16))[0].min() == 127

test_codes()
"""
Path("script.py").write_text(SCRIPT)
Path("test_file.py").write_text(SCRIPT)
