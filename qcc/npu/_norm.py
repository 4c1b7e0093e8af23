"""RMS normalization, alone and fused with quantization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcc.npu._dtypes import (
    BYTE_TARGETS,
    FLOAT32,
    FLOATS,
    HALVES,
    INT8,
    INT32,
    DType,
    TypeCode,
    dtype_argument,
    packing_target,
    scaling,
)
from qcc.npu._errors import choose, invalid, number, refuse_given
from qcc.npu._library import Call, quantized_by
from qcc.npu._microscaling import npu_dynamic_mx_quant
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, like, quantized
from qcc.npu._steps import applied, returning, zeros
from qcc.npu._table import tensors
from qcc.npu._views import Tensor

_SMALLEST_EPS = float(np.finfo(np.float32).tiny)
_ROW, _ZERO_POINTS = "H | 1 H", (INT8, INT32, *FLOATS)


def _normalized(
    x: Operand,
    gamma: Operand,
    eps: object,
    dtype: DType,
    beta: Operand | None = None,
    residual: Operand | None = None,
) -> Any:
    """Gives the norm, the reciprocal of the root mean square, and with a residual the sum."""
    rows = _rows_for(x, gamma.of_rank(1, max(x.rank, 2)))
    vectors = {"gamma": gamma.vector(rows[-1]), "beta": beta and beta.of_shape(gamma.shape).vector(rows[-1])}
    arguments = {"x": x.reshaped(*rows), **vectors, "eps": number("epsilon", eps), "Y": dtype.q}
    results = like(x, dtype), Result(rows[:-1] + (1,) * (x.rank - len(rows) + 1), FLOAT32)
    if not residual:
        return Call("normalize", **arguments).gives(*results)
    return Call("add_normalize", **arguments, residual=residual.reshaped(*rows)).gives(*results, like(x))


@operator("(Tensor, Tensor)")
@tensors(self=(FLOATS, "*T H"), gamma=(("self", FLOAT32), "*G H"))
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Plan:
    """Gives the norm over gamma's axes, and the reciprocal of each root mean square."""
    return returning(*_normalized(self, gamma, epsilon, self.type))


@operator("(Tensor, Tensor, Tensor)")
@tensors(x1=(FLOATS, "*T H"), x2=("x1", "*T H"), gamma=("x1", "*G H"))
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Plan:
    """Computes `npu_rms_norm` of `x1 + x2`, and that sum."""
    return returning(*_normalized(x1, gamma, epsilon, x1.type, residual=x2))


@operator("(Tensor, Tensor)")
@tensors(
    x=(FLOATS, "*T H"),
    gamma=("x", _ROW),
    scale=(("x", FLOAT32), "1 | H | 1 H"),
    offset=(_ZERO_POINTS, "..."),
    beta=("x", _ROW),
)
def npu_rms_norm_quant_v2(
    x: Tensor,
    gamma: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_dtype: TypeCode = None,
) -> Plan:
    """Computes `npu_quantize` of the norm plus `beta`, and the reciprocal of each root mean square."""
    target = packing_target("dst_dtype", dst_dtype)
    v, rstd = _normalized(x.not_empty(), gamma, epsilon, FLOAT32, beta)
    y = quantized_by(v, scale, offset and offset.of_shape(scale.shape), target, SCALE=scaling(div_mode))
    return returning(y, rstd)


@operator()
@tensors(
    x=(FLOATS, "*T H"),
    gamma=("x", _ROW),
    beta=("x", _ROW),
    scale=(("x", FLOAT32), "1"),
    offset=(_ZERO_POINTS, "1"),
)
def npu_rms_norm_quant(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: Tensor,
    offset: Tensor,
    epsilon: float = 1e-6,
    *,
    dst_dtype: TypeCode = None,
) -> Plan:
    """Quantizes `(norm + beta) / scale + offset`."""
    operands = {"x": x, "gamma": gamma, "beta": beta, "scale": scale, "offset": offset}
    return returning(applied(npu_rms_norm_quant_v2, **operands, epsilon=epsilon, dst_dtype=dst_dtype)[0])


@operator("(Tensor, Tensor, Tensor)")
@tensors(x=(HALVES, "*T H"), gamma=(("x", FLOAT32), "H"), beta=("gamma", "H"))
def npu_rms_norm_dynamic_mx_quant(
    x: Tensor,
    gamma: Tensor,
    *,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
) -> Plan:
    """Computes `npu_dynamic_mx_quant` of the norm plus `beta`: (y, scale, rstd)."""
    v, rstd = _normalized(x, gamma, epsilon, x.type, beta)
    return returning(*_as_mx(v, scale_alg, round_mode, dst_type), rstd)


@operator("(Tensor, Tensor, Tensor, Tensor)")
@tensors(x1=(HALVES, "*T H"), x2=("x1", "*T H"), gamma=(("x1", FLOAT32), "H"), beta=("gamma", "H"))
def npu_add_rms_norm_dynamic_mx_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
) -> Plan:
    """Computes `npu_rms_norm_dynamic_mx_quant` of `x1 + x2`: (y, sum, scale, rstd)."""
    v, rstd, total = _normalized(x1, gamma, epsilon, x1.type, beta, x2)
    y, scale = _as_mx(v, scale_alg, round_mode, dst_type)
    return returning(y, total, scale, rstd)


def _as_mx(v: Operand, algorithm: object, round_mode: object, dst_type: TypeCode) -> Any:
    algorithm = choose("scale_alg", algorithm, (0, 1))
    return applied(
        npu_dynamic_mx_quant, input=v, scale_alg=algorithm, round_mode=round_mode, dst_type=dst_type
    )


@operator("()", updates=("output",))
@tensors(
    x=(HALVES, "*T H"),
    gamma=("x", "*G H"),
    beta=("x", "*B H"),
    scale=("x", "1"),
    offset=(INT8, "1"),
    output=(INT8, "*T H"),
)
def _npu_quant_rms_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, scale: Tensor, offset: Tensor, output: Tensor, eps: float = 1e-5
) -> Plan:
    """Writes `(rms_norm(x) * gamma + beta) / scale + offset` to the int8 tensor `output`. Returns None."""
    length = x.shape[-1]
    gamma.of_shape((1,) * (gamma.rank - 1) + (length,))
    if abs(number("eps", eps)) < _SMALLEST_EPS:
        raise invalid("eps", f"at least {_SMALLEST_EPS:.3g} away from zero", eps)
    rows = {"gamma": gamma.vector(length), "beta": beta.of_shape(gamma.shape).vector(length)}
    call = Call("rms_norm_quantize", x=x, **rows, scale=scale, zero_point=offset, eps=float(eps), out=output)
    return Plan(like(output), call.run)


@operator("(Tensor, Tensor, Tensor)")
@tensors(
    x1=(FLOATS, "*T H"),
    x2=("x1", "*T H"),
    gamma=("x1", "*G W"),
    beta=("x1", "*G W"),
    scales1=((FLOAT32, "x1"), "*A"),
    zero_points1=((INT32, "scales1"), "*A"),
    scales2=((FLOAT32, "x1"), "*B"),
    zero_points2=((INT32, "scales2"), "*B"),
)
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
    dst_type: TypeCode = None,
) -> Plan:
    """Quantizes the norm of `x1 + x2` by each set of scales: (y1, y2, sum). `scales2` defaults to 1."""
    x, rows = x1, _rows_for(x1, gamma.of_rank(1, x1.rank))
    choose("axis", axis, (-1,))
    target = dtype_argument("dst_type", dst_type, BYTE_TARGETS, INT8)
    for scale in filter(None, (scales1, scales2)):
        scale.of_shape(gamma.shape, rows[-1:], (1,))
    factors = {"scale1": scales1, "zero_point1": zero_points1, "scale2": scales2, "zero_point2": zero_points2}
    call = Call(
        "add_rms_norm_quantize",
        x=x.reshaped(*rows),
        residual=x2.reshaped(*rows),
        gamma=gamma.vector(rows[-1]),
        beta=beta and beta.vector(rows[-1]),
        **{name: each and each.vector(rows[-1]) for name, each in factors.items()},
        eps=number("epsilon", epsilon),
        Q=target.q,
        SCALE=scaling(div_mode),
    )
    return returning(*call.gives(like(x, target), like(x, target), like(x)))


def _rows_for(x: Operand, gamma: Operand) -> tuple[int, ...]:
    """Gives the shape of x with the trailing axes that gamma spans as one, which the norm runs over."""
    if gamma.shape == (1,) * (gamma.rank - 1) + x.shape[-1:]:
        return x.shape
    gamma.of_shape(x.shape[-gamma.rank :], context=f", the last axes of {x.name}")
    return (*x.shape[: -gamma.rank], math.prod(gamma.shape))


@operator("(Tensor, Tensor, Tensor, Tensor, Tensor)")
@tensors(
    x1=(HALVES, "*T H"),
    x2=("x1", "*T H"),
    gamma=("x1", "H"),
    smooth_scale1=("x1", "H"),
    smooth_scale2=("x1", "H"),
    beta=("x1", "H"),
)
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
    y_dtype: TypeCode = None,
) -> Plan:
    """Quantizes the norm of `x1 + x2` by rows for each smoothing: (y1, y2, sum, scale1, scale2)."""
    target = packing_target("y_dtype", y_dtype)
    results = quantized(x1.of_rank(2), target), Result(x1.shape[:-1], FLOAT32), like(x1)
    shared = {"x": x1, "residual": x2, "gamma": gamma, "beta": beta, "eps": number("epsilon", epsilon)}
    ys, scales = ([zeros(Result((), result.type), x1) for _ in range(2)] for result in results[:2])
    smooths = smooth_scale1, smooth_scale2
    for which in _wanted_outputs(output_mask, *smooths):
        call = Call("add_rms_norm_dynamic_quantize", **shared, smooth=smooths[which], Q=target.q)
        ys[which], scales[which], total = call.gives(*results)
    return returning(*ys, total, *scales)


def _wanted_outputs(mask: Sequence[bool] | None, smooth1: object, smooth2: object) -> list[int]:
    if not mask:
        if smooth1 is None:
            refuse_given("without smooth_scale1 or output_mask", smooth_scale2=smooth2)
        return [0] if smooth2 is None else [0, 1]
    if len(mask) != 2 or not any(mask):
        raise invalid("output_mask", "two booleans, at least one of them True", mask)
    return [which for which in (0, 1) if mask[which]]
