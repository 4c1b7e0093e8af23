"""`torch_npu.contrib.module`."""

import warnings

import torch
from torch.nn import Parameter

from qcc.npu._errors import either
from qcc.npu._matmul import npu_quant_matmul

__all__ = ["LinearA8W8Quant"]

_PARAMETER_TYPES = {
    "scale": (torch.int64, torch.float32, torch.bfloat16),
    "offset": (torch.float32,),
    "pertoken_scale": (torch.float32,),
    "bias": (torch.int32, torch.bfloat16, torch.float16, torch.float32),
}
_OUTPUT_TYPES = (None, torch.int8, torch.float16, torch.bfloat16)


class LinearA8W8Quant(torch.nn.Module):
    """`npu_quant_matmul` of the input and the transposed weight.

    The parameters start uninitialised. Each call reads them afresh, since nothing reports an edit of `.data`.
    As upstream, `device` and `dtype` are unused.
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
        warnings.warn(
            "torch_npu deprecates LinearA8W8Quant in favour of LinearQuant", FutureWarning, stacklevel=2
        )
        self.in_features, self.out_features, self.output_dtype = in_features, out_features, output_dtype
        self.weight = Parameter(torch.empty(out_features, in_features), requires_grad=False)
        self.scale = Parameter(torch.empty(out_features), requires_grad=False)
        for name, is_present in (("offset", offset), ("pertoken_scale", pertoken_scale), ("bias", bias)):
            values = torch.empty(out_features, dtype=_PARAMETER_TYPES[name][0])
            self.register_parameter(name, Parameter(values, requires_grad=False) if is_present else None)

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
        for name, allowed in _PARAMETER_TYPES.items():
            parameter = getattr(self, name)
            if parameter is not None and parameter.dtype not in allowed:
                raise ValueError(f"the dtype of {name} must be {either(allowed)}, but got {parameter.dtype}")
        if self.output_dtype not in _OUTPUT_TYPES:
            raise ValueError(f"output_dtype must be {either(_OUTPUT_TYPES)}, but got {self.output_dtype}")
