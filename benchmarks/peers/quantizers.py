"""The quantizers for transformers' models on a CPU. Each takes a float32 model, and gives it back."""

import warnings
from typing import Any

import torch

from benchmarks.rows import NotApplicable

warnings.filterwarnings("ignore", module=r"torch\.|benchmarks\.peers")  # of deprecated quantized tensors

_GROUP = 32  # as in Q4_0


def dynamic_int8(model: Any, engine: str) -> Any:
    if engine not in torch.backends.quantized.supported_engines:
        raise NotApplicable
    torch.backends.quantized.engine = engine
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)


def clips(engine: str) -> bool:
    """Tells whether `dynamic_int8` saturates sums of products on this CPU, by trying the largest."""
    layer = torch.nn.Linear(256, 64, bias=False)
    torch.nn.init.ones_(layer.weight)
    y = dynamic_int8(torch.nn.Sequential(layer), engine)(torch.ones(16, 256))
    return bool((y / 256 - 1).abs().max() > 0.02)


def torchao_int8(model: Any, dtype: torch.dtype) -> Any:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    quantize_(model.to(dtype), Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))
    return model


def torchao_int4(model: Any, dtype: torch.dtype) -> Any:
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
    from torchao.quantization import quantize_

    quantize_(model.to(dtype), PrototypeInt4WeightOnlyConfig(group_size=_GROUP, set_inductor_config=False))
    return model


def bitsandbytes_nf4(model: Any, dtype: torch.dtype) -> Any:
    """Quantizes the head too, which transformers' own loader would leave in floats."""
    from bitsandbytes.nn import Linear4bit

    for name, layer in list(model.to(dtype).named_modules()):
        if isinstance(layer, torch.nn.Linear):
            quantized = Linear4bit(layer.in_features, layer.out_features, False, dtype, quant_type="nf4")
            quantized.load_state_dict(layer.state_dict())
            model.set_submodule(name, quantized.to("cpu").eval())
    return model
