"""qcc in PyTorch: ops as custom ops, and models with quantized layers. It needs the extra `torch`."""

try:
    from qcc.torch._calibration import observe
    from qcc.torch._catalog import FORMATS, find_format, formats_in
    from qcc.torch._custom_op import custom_op
    from qcc.torch._experts import QuantizedExperts
    from qcc.torch._fake import FakeQuantizer
    from qcc.torch._formats import Format
    from qcc.torch._layers import QuantizedEmbedding, QuantizedLayer, QuantizedLinear
    from qcc.torch._plan import plan
    from qcc.torch._quantize import quantize_
    from qcc.torch._replace import (
        dequantize_,
        empty_layers,
        encoded_layers,
        holders_in,
        install_,
        replaceable_in,
    )
    from qcc.torch._report import Choice, Report
    from qcc.torch._statistics import Statistics
except ModuleNotFoundError as error:
    if error.name not in ("torch", "tqdm"):
        raise
    raise ModuleNotFoundError(
        f'qcc.torch needs {error.name}; install it with pip install "qcc[torch]"', name=error.name
    ) from None

__all__ = [
    "FORMATS",
    "Choice",
    "FakeQuantizer",
    "Format",
    "QuantizedEmbedding",
    "QuantizedExperts",
    "QuantizedLayer",
    "QuantizedLinear",
    "Report",
    "Statistics",
    "custom_op",
    "dequantize_",
    "empty_layers",
    "encoded_layers",
    "find_format",
    "formats_in",
    "holders_in",
    "install_",
    "observe",
    "plan",
    "quantize_",
    "replaceable_in",
]
