"""Importing this makes a script that was written for CUDA use the device `npu`."""

from qcc.npu._torch_device import take_over_cuda

take_over_cuda()
