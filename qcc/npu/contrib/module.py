"""`torch_npu.contrib.module`."""

import warnings
from typing import Any

import torch
from torch.nn import Parameter

from qcc.npu._errors import either
from qcc.npu._matmul import npu_quant_matmul, npu_weight_quant_batchmatmul

__all__ = ["LinearA8W8Quant", "LinearQuant", "LinearWeightQuant"]

_PARAMETER_TYPES = {
    "scale": (torch.int64, torch.float32, torch.bfloat16),
    "offset": (torch.float32,),
    "pertoken_scale": (torch.float32,),
    "bias": (torch.int32, torch.bfloat16, torch.float16, torch.float32),
}
_OUTPUT_TYPES = (None, torch.int8, torch.float16, torch.bfloat16)


def _empty(*shape: int, dtype: torch.dtype | None = None) -> Parameter:
    return Parameter(torch.empty(shape, dtype=dtype), requires_grad=False)


class LinearQuant(torch.nn.Module):
    """`npu_quant_matmul` of the input and the transposed weight.

    The parameters start uninitialised. As upstream, `device` and `dtype` are unused.
    """

    weight: Parameter
    scale: Parameter
    offset: Parameter | None
    pertoken_scale: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        offset: bool = False,
        pertoken_scale: bool = False,
        device: object = None,
        dtype: object = None,
        output_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.output_dtype = in_features, out_features, output_dtype
        self.weight, self.scale = _empty(out_features, in_features), _empty(out_features)
        for name, is_present in (("offset", offset), ("pertoken_scale", pertoken_scale), ("bias", bias)):
            self.register_parameter(
                name, _empty(out_features, dtype=_PARAMETER_TYPES[name][0]) if is_present else None
            )

    def forward(self, linear_quant_input: torch.Tensor) -> torch.Tensor:
        self._check_types(linear_quant_input)
        y: torch.Tensor = npu_quant_matmul(
            linear_quant_input,
            self.weight.transpose(-1, -2),
            self.scale,
            offset=self.offset,
            pertoken_scale=self.pertoken_scale,
            bias=self.bias,
            output_dtype=self.output_dtype,
        )
        return y

    def _check_types(self, x: torch.Tensor) -> None:
        if x.dtype != self.weight.dtype or x.dtype not in (torch.int8, torch.int32):
            given = f"{x.dtype} and {self.weight.dtype}"
            raise ValueError(f"input and weight must be both torch.int8 or both torch.int32, but got {given}")


class LinearA8W8Quant(LinearQuant):
    """The older form of `LinearQuant`, which has no int32 output."""

    def __init__(self, in_features: int, out_features: int, **options: Any) -> None:
        super().__init__(in_features, out_features, **options)
        warnings.warn(
            "torch_npu deprecates LinearA8W8Quant in favour of LinearQuant", FutureWarning, stacklevel=2
        )

    def _check_types(self, x: torch.Tensor) -> None:
        super()._check_types(x)
        for name, allowed in _PARAMETER_TYPES.items():
            parameter = getattr(self, name)
            if parameter is not None and parameter.dtype not in allowed:
                raise ValueError(f"the dtype of {name} must be {either(allowed)}, but got {parameter.dtype}")
        if self.output_dtype not in _OUTPUT_TYPES:
            raise ValueError(f"output_dtype must be {either(_OUTPUT_TYPES)}, but got {self.output_dtype}")


class LinearWeightQuant(torch.nn.Module):
    """`npu_weight_quant_batchmatmul` of the input and the transposed weight, scales and offsets."""

    antiquant_offset: Parameter | None
    quant_scale: Parameter | None
    quant_offset: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: object = None,
        dtype: object = None,
        antiquant_offset: bool = False,
        quant_scale: bool = False,
        quant_offset: bool = False,
        antiquant_group_size: int = 0,
        inner_precise: int = 0,
        weight_dtype: object = None,
    ) -> None:
        super().__init__()
        self.weight, self.antiquant_scale = _empty(out_features, in_features), _empty(out_features)
        wanted = {
            "antiquant_offset": antiquant_offset,
            "quant_scale": quant_scale,
            "quant_offset": quant_offset,
            "bias": bias,
        }
        for name, is_present in wanted.items():
            self.register_parameter(name, _empty(out_features) if is_present else None)
        self.antiquant_group_size, self.inner_precise, self.weight_dtype = (
            antiquant_group_size,
            inner_precise,
            weight_dtype,
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        offset = None if self.antiquant_offset is None else self.antiquant_offset.t()
        y: torch.Tensor = npu_weight_quant_batchmatmul(
            x,
            self.weight.transpose(-1, -2),
            self.antiquant_scale.t(),
            offset,
            self.quant_scale,
            self.quant_offset,
            self.bias,
            self.antiquant_group_size,
            self.inner_precise,
            self.weight_dtype,
        )
        return y
