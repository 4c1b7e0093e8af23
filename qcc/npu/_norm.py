"""RMS normalization fused with quantization."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcc.npu._dtypes import (
    BFLOAT16,
    BYTE_TARGETS,
    FLOAT16,
    FLOAT32,
    FLOATS,
    HALVES,
    INT4,
    INT8,
    INT32,
    dtype_argument,
)
from qcc.npu._dynamic import dynamic_target
from qcc.npu._errors import choose, invalid, number, refuse_given
from qcc.npu._library import run
from qcc.npu._operand import Operand, as_carried, check_packable, optional
from qcc.npu._repeat import finish_with, remembered
from qcc.npu._views import Array, Tensor

_SMALLEST_EPS = float(np.finfo(np.float32).tiny)

# For each type of input, the types of its scales and of its zero points.
_PARAMETER_TYPES = {
    BFLOAT16: ((BFLOAT16,), (BFLOAT16,)),
    FLOAT16: ((FLOAT32,), (INT32,)),
    FLOAT32: ((FLOAT32,), (FLOAT32, INT32)),
}


@remembered
def _npu_quant_rms_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, scale: Tensor, offset: Tensor, output: Tensor, eps: float = 1e-5
) -> Any:
    """Writes `(rms_norm(x) * gamma + beta) / scale + offset` to the int8 tensor `output`. Returns None."""
    values = Operand("x", x, HALVES).of_rank(1)
    length = values.shape[-1]
    weight = Operand("gamma", gamma, (values.type,)).of_rank(1)
    weight.of_shape((1,) * (weight.rank - 1) + (length,))
    bias = Operand("beta", beta, (values.type,)).of_shape(weight.shape)
    step = Operand("scale", scale, (values.type,)).of_shape((1,))
    zero = Operand("offset", offset, (INT8,)).of_shape((1,))
    y = Operand("output", output, (INT8,)).of_shape(values.shape)
    if abs(number("eps", eps)) < _SMALLEST_EPS:
        raise invalid("eps", f"at least {_SMALLEST_EPS:.3g} away from zero", eps)
    arguments = {"x": values, "gamma": weight.vector(length), "beta": bias.vector(length), "out": y}
    scalars = {"scale": step, "zero_point": zero, "eps": float(eps)}
    return finish_with("rms_norm_quantize", arguments | scalars, finish=lambda _: None)


def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None = None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: object = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The norm of `x1 + x2` quantized by each set of scales, and the sum. Without `scales2`, y2 is zero."""
    x = Operand("x1", x1, FLOATS).of_rank(1)
    residual = Operand("x2", x2, (x.type,)).of_shape(x.shape)
    weight = Operand("gamma", gamma, (x.type,)).of_rank(1, x.rank)
    rows = _rows_for(x, weight)
    bias = optional("beta", beta, (x.type,))
    choose("axis", axis, (-1,))
    options = {
        "beta": bias and bias.of_shape(weight.shape).vector(rows[-1]),
        "eps": number("epsilon", epsilon),
        "Q": dtype_argument("dst_type", dst_type, BYTE_TARGETS, INT8).q,
        "SCALE": "divide_by" if choose("div_mode", div_mode, (True, False)) else "multiply_by",
    }
    inputs = x.reshaped(*rows), residual.reshaped(*rows), weight.vector(rows[-1])

    def quantized(which: int, scales: Tensor, zero_points: Tensor | None) -> tuple[Array, Array]:
        scale_types, zero_types = _PARAMETER_TYPES[x.type]
        scale = Operand(f"scales{which}", scales, scale_types, f" for {x.type} input")
        zero = optional(f"zero_points{which}", zero_points, zero_types, f" for {x.type} input")
        factors = scale.of_shape(weight.shape, rows[-1:], (1,)).vector(rows[-1])
        shifts = zero and zero.of_shape(scale.shape).vector(rows[-1])
        y, total = run("add_rms_norm_quantize", *inputs, factors, zero_point=shifts, **options)
        return y.reshape(x.shape), total.reshape(x.shape)

    if scales2 is None:
        refuse_given("without scales2", zero_points2=zero_points2)
    y1, total = quantized(1, scales1, zero_points1)
    y2 = np.zeros(x.shape, y1.dtype) if scales2 is None else quantized(2, scales2, zero_points2)[0]
    return x.result(y1), x.result(y2), x.result(total)


def _rows_for(x: Operand, gamma: Operand) -> tuple[int, ...]:
    """The shape of x with the trailing axes that gamma spans as one, which the norm runs over."""
    if gamma.shape == (1,) * (gamma.rank - 1) + x.shape[-1:]:
        return x.shape
    gamma.of_shape(x.shape[-gamma.rank :], context=", the last axes of x1")
    return (*x.shape[: -gamma.rank], math.prod(gamma.shape))


def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: object = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`npu_dynamic_quant` of the norm of `x1 + x2` for each smoothing: (y1, y2, sum, scale1, scale2)."""
    x = Operand("x1", x1, HALVES).of_rank(2)
    residual = Operand("x2", x2, (x.type,)).of_shape(x.shape)
    target = dynamic_target("y_dtype", y_dtype)
    check_packable(x, target, x.shape[-1])

    def row(name: str, value: Tensor) -> Operand:
        return Operand(name, value, (x.type,)).of_shape(x.shape[-1:])

    inputs = x, residual, row("gamma", gamma)
    options = {"beta": None if beta is None else row("beta", beta), "eps": number("epsilon", epsilon)}
    smooths = smooth_scale1, smooth_scale2
    ys = [np.zeros((), np.int32 if target is INT4 else target.storage) for _ in smooths]
    scales = [np.zeros((), np.float32) for _ in smooths]
    for which in _wanted_outputs(output_mask, *smooths):
        smooth = None if smooths[which] is None else row(f"smooth_scale{which + 1}", smooths[which])
        y, scales[which], total = run(
            "add_rms_norm_dynamic_quantize", *inputs, smooth=smooth, Q=target.q, **options
        )
        ys[which] = as_carried(y, target)
    return x.result(ys[0]), x.result(ys[1]), x.result(total), x.result(scales[0]), x.result(scales[1])


def _wanted_outputs(mask: Sequence[bool] | None, smooth1: object, smooth2: object) -> list[int]:
    if mask is None or (isinstance(mask, Sequence) and not mask):
        if smooth1 is None:
            refuse_given("without smooth_scale1 or output_mask", smooth_scale2=smooth2)
        return [0] if smooth2 is None else [0, 1]
    if not isinstance(mask, Sequence) or len(mask) != 2 or not any(mask):
        raise invalid("output_mask", "two booleans, at least one of them True", mask)
    return [which for which in (0, 1) if mask[which]]
