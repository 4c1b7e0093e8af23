"""Eight operators of ONNX on NumPy arrays. Here are the argument rules; all arithmetic is in operators.q.

`run(node, inputs)` gives the outputs of an `onnx.NodeProto`.
"""

import math
from pathlib import Path

import numpy as np
from onnx import helper

import qcc

ops = qcc.load(Path(__file__).with_suffix(".q"))

TYPES = {
    **{f"int{bits}": f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (2, 4, 8, 16, 32)},
    **{"bool": "bool", "float32": "f32", "float16": "f16", "bfloat16": "bf16", "float4_e2m1fn": "e2m1"},
    **{"float8_e4m3fn": "e4m3", "float8_e4m3fnuz": "e4m3fnuz", "float8_e8m0fnu": "e8m0"},
    **{"float8_e5m2": "e5m2", "float8_e5m2fnuz": "e5m2fnuz"},
}
PACKED = ("int2", "uint2", "int4", "uint4", "float4_e2m1fn")


def run(node, inputs):
    """Gives the node's outputs. `inputs` has None for an optional one that is left out."""
    if node.domain not in ("", "ai.onnx"):
        raise NotImplementedError(f"there is no {node.op_type} of the domain {node.domain}")
    if node.op_type not in OPERATORS:
        raise NotImplementedError(f"there is no {node.op_type}, only {', '.join(OPERATORS)}")
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    arrays = [None if value is None else np.asarray(value) for value in inputs]
    outputs = OPERATORS[node.op_type](*arrays, **attributes)
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def quantize_linear(x, scale, zero=None, *, axis=1, block_size=0, output_dtype=0, precision=0, saturate=1):
    dtype = dtype_of(output_dtype, np.uint8 if zero is None else zero.dtype)
    grid, block, (scales, zeros) = blocks(x.shape, axis, block_size, scale, zero)
    y = ops.quantize_linear(
        *(x.reshape(grid), block, bool(saturate), scales, bytewise(zeros)),
        Q=type_of(dtype),
        P=type_of(dtype_of(precision, scale.dtype)),
        ROUND="round" if is_integer(dtype) else "unrounded",
        CAST="to_float8" if is_float8(dtype) else "plainly",
    )
    return y.view(dtype).reshape(x.shape)


def dequantize_linear(x, scale, zero=None, *, axis=1, block_size=0, output_dtype=0):
    grid, block, (scales, zeros) = blocks(x.shape, axis, block_size, scale, zero)
    types = {"Q": type_of(x.dtype), "Y": type_of(dtype_of(output_dtype, scale.dtype))}
    y = ops.dequantize_linear(bytewise(x.reshape(grid)), block, scales, bytewise(zeros), **types)
    return y.reshape(x.shape)


def dynamic_quantize_linear(x):
    y, scale, zero = ops.dynamic_quantize_linear(x.ravel())
    return y.reshape(x.shape), scale, zero


def matmul_integer(a, b, a_zero=None, b_zero=None):
    shape, (a, a_zero), (b, b_zero) = batches((a, a_zero), (b, b_zero))
    return ops.matmul_integer(a, b, a_zero, b_zero).reshape(shape)


def qlinear_matmul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    shape, left, right = batches((a, a_scale, a_zero), (b, b_scale, b_zero))
    return ops.qlinear_matmul(*left, *right, y_scale, y_zero).reshape(shape)


def cast(x, *, to, saturate=1, round_mode=b"up"):
    dtype = dtype_of(to)
    if dtype == x.dtype:
        return x.copy()
    if np.float64 in (x.dtype, dtype) and (is_integer(x.dtype) or is_integer(dtype)):
        raise NotImplementedError("a double is cast only to and from other floats")
    from_double = "double_to_nearest" if dtype == np.float32 else "double_to_odd"
    stored, result = (np.dtype(np.int64 if each == np.float64 else each) for each in (x.dtype, dtype))
    y = ops.cast(
        *(bytewise(x.ravel().view(stored)), bool(saturate)),
        X=type_of(stored),
        Y=type_of(result),
        READ=from_double if x.dtype == np.float64 else "unrounded",
        CAST=cast_rule(x.dtype, dtype, round_mode.decode()),
    )
    return y.view(dtype).reshape(x.shape)


def rms_normalization(x, scale, *, axis=-1, epsilon=1e-5, stash_type=1):
    if dtype_of(stash_type) != np.float32:
        raise NotImplementedError("the stash_type must be FLOAT")
    axis = position(axis, x.shape)
    rows = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    y = ops.rms_normalization(x.reshape(rows), np.broadcast_to(scale, x.shape).reshape(rows), epsilon)
    return y.reshape(x.shape)


def tensor_scatter(past, update, start=None, *, axis=-2, mode=b"linear"):
    axis = position(axis, past.shape)
    if axis == 0 or mode not in (b"linear", b"circular"):
        raise ValueError("the axis cannot be the batch's, and the mode is linear or circular")
    seen = [a.reshape(len(a), *around(a.shape[1:], axis - 1)) for a in (past, update)]
    return ops.tensor_scatter(*seen, mode == b"circular", start).reshape(past.shape)


OPERATORS = {
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
    "MatMulInteger": matmul_integer,
    "QLinearMatMul": qlinear_matmul,
    "Cast": cast,
    "RMSNormalization": rms_normalization,
    "TensorScatter": tensor_scatter,
}


def dtype_of(code, default=None):
    return np.dtype(helper.tensor_dtype_to_np_dtype(code) if code else default)


def type_of(dtype):
    if dtype.name not in TYPES:
        raise NotImplementedError(f"qcc has no type for {dtype}")
    return TYPES[dtype.name]


def is_integer(dtype):
    return "int" in dtype.name


def is_float8(dtype):
    return dtype.name.startswith("float8")


def cast_rule(source, dtype, round_mode):
    if is_integer(dtype):
        return "wrapping" if is_integer(source) else "truncating"
    special = {"float64": "to_double", "float8_e8m0fnu": f"scale_{round_mode}"}
    return special.get(dtype.name, "to_float8" if is_float8(dtype) else "plainly")


def bytewise(array):
    """Adds a last axis of size 1, so that a packed type has a byte for each element."""
    if array is None:
        return None
    return (array.view(np.uint8) if array.dtype.name in PACKED else array)[..., None]


def position(axis, shape):
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"the shape {shape} has no axis {axis}")
    return axis % len(shape)


def around(shape, axis):
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def blocks(shape, axis, block_size, scale, zero):
    """Gives `shape` as three axes, the steps of the middle one that share a scale, and the scales."""
    if scale.size == 1 and not block_size:
        grid, given = (1, 1, math.prod(shape)), (1, 1, 1)
    else:
        axis = position(axis, shape)
        grid = around(shape, axis)
        given = around(scale.shape, axis) if block_size else (1, scale.size, 1)
    full = given if block_size else grid
    spread = [None if a is None else np.broadcast_to(a.reshape(given), full) for a in (scale, zero)]
    return grid, block_size or 1, spread


def batches(left, right):
    """Gives the product's shape, then each matrix and its parameters, with one batch axis."""
    a, b = left[0], right[0]
    if min(a.ndim, b.ndim) < 2:
        raise NotImplementedError("each factor must have at least two axes")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def flat(array, *shape):
        return np.broadcast_to(array, (*batch, *shape)).reshape(math.prod(batch), *shape)

    def along(array, size):
        """A parameter of rank 2 or more has an axis of size 1 where the matrix has K."""
        return None if array is None else flat(array.reshape(*array.shape[:-2], -1), size)

    rows, columns = a.shape[-2], b.shape[-1]
    return (
        (*batch, rows, columns),
        [flat(a, *a.shape[-2:]), *(along(array, rows) for array in left[1:])],
        [flat(b, *b.shape[-2:]), *(along(array, columns) for array in right[1:])],
    )
