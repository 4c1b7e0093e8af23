"""SwiGLU between a dequantization, or a product, and a quantization."""

import math
from collections.abc import Sequence

import numpy as np

from qcc.npu._dtypes import (
    BYTE_TARGETS,
    FLOAT32,
    FLOATS,
    FP4,
    HIFLOAT8,
    INT8,
    INT32,
    INT64,
    DType,
    code_of,
    dtype_argument,
)
from qcc.npu._errors import axis_number, choose, integer, invalid, number, refuse_given, unimplemented
from qcc.npu._groups import ends_array, group_ends
from qcc.npu._library import run
from qcc.npu._matmul import QUANTIZED
from qcc.npu._operand import Operand, check_packable, operand_list, optional, reinterpreted
from qcc.npu._views import Array, Tensor

_ROUNDING = ("round_even", "round_away", "round_floor", "round_ceil", "round_trunc")


def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: object = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Dequantizes x, applies SwiGLU and quantizes. Static scales, and rows in no group, are zero."""
    values = Operand("x", x, (INT32, *FLOATS)).of_rank(2)
    *leading, width = values.shape
    if width % 2:
        raise values.bad_shape("even on its last axis")
    if activate_dim is not None and axis_number("activate_dim", activate_dim, values.rank) != len(leading):
        raise unimplemented(f"activate_dim={activate_dim}; it must be the last axis")
    target = dtype_argument("dst_type", dst_type, (*BYTE_TARGETS, *FP4), INT8)
    check_packable(values, target, width // 2)
    rows = math.prod(leading)
    groups = optional("group_index", group_index, (INT64,))
    ends = group_ends(groups, rows, counts=True, may_end_early=True) if groups else [rows]
    mode = choose("swiglu_mode", swiglu_mode, (0, 1, 2))
    gate_first = choose("activate_left", activate_left, (True, False))

    def paired(array: Array) -> Array:
        """A view whose [:, 0] is the gate."""
        if mode == 1:
            return array.reshape(len(array), width // 2, 2).swapaxes(1, 2)
        return array.reshape(len(array), 2, width // 2)[:, :: 1 if gate_first else -1]

    options: dict[str, object] = {"Q": target.q, "ROUND": _rounding(round_mode, target)}
    if values.type is INT32:
        options["w_scale"] = paired(
            _by_group(Operand("weight_scale", weight_scale, (FLOAT32,)), len(ends), width)
        )
        if shift := optional("bias", bias, (INT32,)):
            options["bias"] = paired(_by_group(shift, len(ends), width))
        if scale := optional("activation_scale", activation_scale, (FLOAT32,)):
            scale.of_shape((*leading,), (*leading, 1), (rows,), (rows, 1))
            options["x_scale"] = scale.vector(rows).rows(0, ends[-1])
    else:
        refuse_given(
            "unless x is int32", weight_scale=weight_scale, activation_scale=activation_scale, bias=bias
        )
    if mode:
        options["bound"] = number("clamp_limit", clamp_limit, least=0)
        options |= {"alpha": number("glu_alpha", glu_alpha), "shift": number("glu_bias", glu_bias)}

    y = np.zeros((rows, width // (4 if target in FP4 else 2)), target.storage)
    y_scale = np.zeros(rows, np.float32)
    inputs = paired(values.array.reshape(rows, width)[: ends[-1]]), ends_array(ends)
    factors, offsets = (
        None if value is None else _by_group(Operand(name, value, FLOATS), len(ends), width // 2)
        for name, value in (("quant_scale", quant_scale), ("quant_offset", quant_offset))
    )
    if choose("quant_mode", quant_mode, (0, 1)):
        refuse_given("with quant_mode=1", quant_offset=quant_offset)
        run(
            "swiglu_dynamic_quantize",
            *inputs,
            smooth=factors,
            out=(y[: ends[-1]], y_scale[: ends[-1]]),
            **options,
        )
    else:
        run("swiglu_quantize", *inputs, scale=factors, zero_point=offsets, out=y[: ends[-1]], **options)
    return values.result(y.reshape(*leading, y.shape[1])), values.result(y_scale.reshape(leading))


def _by_group(parameter: Operand, groups: int, width: int) -> Array:
    """A row for each group, from a row or a single value for each or for all."""
    parameter.of_shape((groups, width), (width,), (1, width), (groups, 1), (groups,), (1,))
    array = parameter.array
    return np.broadcast_to(
        array if parameter.shape[-1:] == (width,) else array.reshape(-1, 1), (groups, width)
    )


def _rounding(round_mode: object, target: DType) -> str:
    """This operator numbers its modes: rint, round, floor, ceil and trunc."""
    modes = (1,) if target is HIFLOAT8 else range(len(_ROUNDING)) if target in FP4 else (0,)
    return _ROUNDING[choose("round_mode", round_mode or 0, modes, f" for {target}")]


def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    smooth_scale: Tensor | None = None,
    weight_assist_matrix: Sequence[Tensor] | None = None,
    bias: Tensor | None = None,
    dequant_mode: int = 0,
    dequant_dtype: object = 0,
    quant_mode: int = 0,
    quant_dtype: object = 1,
    group_list_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    x_dtype: object = None,
    weight_dtype: object = None,
    weight_scale_dtype: object = None,
    x_scale_dtype: object = None,
) -> tuple[Tensor, Tensor]:
    """An int8 product with each row's expert, then SwiGLU of its halves, then `npu_dynamic_quant`."""
    values = reinterpreted("x", x, QUANTIZED, "x_dtype", x_dtype).of_rank(2, 2)
    w = _only("weight", operand_list("weight", weight, QUANTIZED, weight_dtype, least=1)).of_rank(3, 3)
    if (values.type, w.type) != (INT8, INT8):
        raise unimplemented(
            f"{values.type} x {w.type} in npu_grouped_matmul_swiglu_quant_v2; it has int8 x int8"
        )
    for name, mode in (("dequant_mode", dequant_mode), ("quant_mode", quant_mode)):
        if integer(name, mode or 0):
            raise unimplemented(f"{name}={mode}; it has 0, a scale for each row and column")
    if dequant_dtype is not None and code_of(dequant_dtype) not in (0, *FLOAT32.codes):
        raise unimplemented(f"dequant_dtype={dequant_dtype}; it has float32")
    refuse_given("for int8", smooth_scale=smooth_scale, weight_assist_matrix=weight_assist_matrix, bias=bias)
    # Older releases spell the default, int8, as 0.
    target = dtype_argument("quant_dtype", quant_dtype or None, BYTE_TARGETS, INT8)
    (m, k), (experts, _, n) = values.shape, w.shape
    if w.shape[1] != k or n % 2:
        raise w.bad_shape(f"(E, {k}, N) with an even N")
    w_scale = _only(
        "weight_scale", operand_list("weight_scale", weight_scale, FLOATS, weight_scale_dtype, least=1)
    )
    rows = reinterpreted("x_scale", x_scale, (FLOAT32,), "x_scale_dtype", x_scale_dtype).of_shape((m,))
    groups = Operand("group_list", group_list, (INT64,)).of_shape(
        (experts,), context=", an entry for each expert"
    )
    ends = group_ends(groups, m, counts=choose("group_list_type", group_list_type or 0, (0, 1)) == 1)
    scales = w_scale.of_shape((experts, n)), rows
    y, scale = run("expert_swiglu_quantize", values, w, ends_array(ends), *scales, Q=target.q)
    return values.result(y), values.result(scale)


def _only(name: str, operands: list[Operand]) -> Operand:
    if len(operands) != 1:
        raise invalid(f"the length of {name}", "1", len(operands))
    return operands[0]
