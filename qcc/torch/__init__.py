"""qcc in PyTorch: ops as custom ops, and models with quantized linear layers. It needs the extra `torch`."""

try:
    from qcc.torch._custom_op import custom_op
    from qcc.torch._formats import FORMATS
    from qcc.torch._linear import QuantizedLinear
    from qcc.torch._quantize import quantize_
except ModuleNotFoundError as error:
    if error.name not in ("torch", "tqdm"):
        raise
    raise ModuleNotFoundError(
        f'qcc.torch needs {error.name}; install it with pip install "qcc[torch]"', name=error.name
    ) from None

__all__ = ["FORMATS", "QuantizedLinear", "custom_op", "quantize_"]
