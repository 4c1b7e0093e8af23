"""Writes of slabs into a cache. The kernels check the positions, so a call costs only what it writes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import qcc
from qcc.npu import _library
from qcc.npu._dtypes import (
    BFLOAT16,
    BOOL,
    BYTE_TARGETS,
    FLOAT32,
    FLOATS,
    FP8,
    HALVES,
    HIFLOAT8,
    INDICES,
    INT8,
    INT32,
    INT64,
    UINT8,
    DType,
    TypeCode,
    dtype_argument,
    rounding,
)
from qcc.npu._errors import axis_number, choose, integer, invalid
from qcc.npu._library import Call
from qcc.npu._operand import Given, Operand, optional
from qcc.npu._operator import in_place, on_a_copy
from qcc.npu._plan import Plan, Result, like
from qcc.npu._steps import step
from qcc.npu._table import tensors
from qcc.npu._views import Array, Tensor, as_array


@in_place("data")
@tensors(data=((INT8, UINT8, INT32, *FLOATS, *FP8), "..."), indices=(INDICES, "..."), updates=("data", "..."))
def scatter_update_(data: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Plan:
    """Writes each entry of `updates` into `data` along `axis`, from the position that `indices` gives it."""
    position = axis_number("axis", axis, data.of_rank(2).rank)
    if position == 0:
        raise invalid("axis", "other than the batch axis", axis)
    return _write("cache_write", data, indices, updates, position, {})


scatter_update = on_a_copy(scatter_update_)


@in_place("self")
@tensors(indices=(INDICES, "..."), updates=(HALVES, "..."))
def npu_quant_scatter_(
    self: Tensor,
    indices: Tensor,
    updates: Tensor,
    quant_scales: Tensor,
    quant_zero_points: Tensor | None = None,
    axis: int = -2,
    quant_axis: int = -1,
    reduce: str = "update",
    dst_type: TypeCode = None,
    round_mode: str = "rint",
) -> Plan:
    """Quantizes `updates / quant_scales + quant_zero_points`, and writes it as `scatter_update_` does."""
    target = dtype_argument("dst_type", dst_type, BYTE_TARGETS, INT8)
    carrier = UINT8 if target is HIFLOAT8 else target
    cache = Operand("self", self, (carrier,), f" when dst_type is {target.name}").of_rank(3)
    position, last = axis_number("axis", axis, cache.rank), cache.rank - 1
    if position in (0, last):
        raise invalid("axis", "neither the first axis nor the last", axis)
    choose("quant_axis", quant_axis, (-1, last))
    choose("reduce", reduce, ("update",))
    scale_type, zero_type = (BFLOAT16, BFLOAT16) if updates.type is BFLOAT16 else (FLOAT32, INT32)
    length, context = updates.of_rank(3).shape[-1], " for these updates"
    scale = _row(Operand("quant_scales", quant_scales, (scale_type,), context), length)
    zero = optional("quant_zero_points", quant_zero_points, (zero_type,), context)
    options = {
        "scale": scale,
        "zero_point": zero and _row(zero, length),
        "Q": target.q,
        "ROUND": rounding(round_mode, target),
    }
    return _write("cache_write_quantized", cache, indices, updates, position, options)


npu_quant_scatter = on_a_copy(npu_quant_scatter_)


@in_place("self")
@tensors(
    self=((*FLOATS, BOOL, INT8, UINT8, INT32, INT64, *FP8), "..."),
    indices=(INDICES, "*E R"),
    updates=("self", "..."),
)
def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Plan:
    """Sets `self[indices[i]] = updates[i]`, where an index names a place along the first axes."""
    axes = integer("the last axis of indices", indices.of_rank(2).shape[-1], 1, self.rank)
    new = updates.of_shape(indices.shape[:-1] + self.shape[axes:]).matrix(indices.rank - 1)
    sizes = step(lambda _: np.array(self.shape[:axes], np.int64), Result((axes,), INT64))
    table = self.reshaped_in_place(*self.matrix(axes).shape)
    return Plan(like(self), Call("write_rows", table=table, index=indices.matrix(), size=sizes, new=new).run)


npu_scatter_nd_update = on_a_copy(npu_scatter_nd_update_)


def _row(parameter: Operand, length: int) -> Operand:
    if math.prod(parameter.shape) != length:
        raise parameter.bad_shape(f"of {length} elements, the last axis of updates")
    return parameter.reshaped(length)


def _checked_indices(where: Operand, cache: Operand, new: Operand, axis: int) -> Operand:
    """Gives the indices, once the shapes of all three fit."""
    whole, part = cache.not_empty().shape, new.not_empty().shape
    if (
        len(part) != len(whole)
        or part[0] > whole[0]
        or part[axis] > whole[axis]
        or part[1:axis] != whole[1:axis]
        or part[axis + 1 :] != whole[axis + 1 :]
    ):
        raise new.bad_shape(f"that of {cache.name}, {whole}, or smaller on axes 0 and {axis}")
    return where.reshaped(1) if where.shape == () and part[0] == 1 else where.of_shape(part[:1], (part[0], 2))


def _write(
    op: str, cache: Operand, indices: Operand, new: Operand, axis: int, options: dict[str, Any]
) -> Plan:
    where = _checked_indices(indices, cache, new, axis)
    if where.rank == 2:
        op, written, options = f"{op}_at", cache, {"target": where, **options}
    else:
        written, options = cache.rows(0, new.shape[0]), {"position": where, **options}
    if cache.rank <= 4 and axis < cache.rank - 1:
        write = Call(op, cache=_by_head(written, axis), new=_by_head(new, axis), **options).run
    else:
        write = _slab_by_slab(Call(op, cache=written, new=new, **options), cache.type, new.type, axis)

    def run(given: Given) -> None:
        try:
            write(given)
        except qcc.BoundsError:
            raise _out_of_range(
                cache, as_array("indices", given["indices"], where.type.storage), new.shape[axis], axis
            ) from None

    return Plan(like(cache), run)


def _slab_by_slab(call: Call, cache_type: DType, new_type: DType, axis: int) -> Callable[..., None]:
    def write(given: Given) -> None:
        arguments = call.arguments(given)
        cache = as_array("cache", arguments["cache"], cache_type.storage)
        new = as_array("new", arguments["new"], new_type.storage)
        for arguments["cache"], arguments["new"] in _slabs(cache, new, axis):
            _library.find(call.op)(**arguments)

    return write


def _by_head(tensor: Operand, axis: int) -> Operand:
    """Views a tensor of rank 3 or 4 as [batch, heads, positions, row]."""
    if tensor.rank == 3:
        return tensor.reshaped(tensor.shape[0], 1, *tensor.shape[1:])
    return tensor if axis == 2 else tensor.swapped(1, 2)


def _slabs(cache: Array, new: Array, axis: int) -> Iterator[tuple[Array, Array]]:
    """Views both as [batch, heads, positions, row], in several parts if no one view will do."""
    if axis == cache.ndim - 1:
        cache, new = cache[..., None], new[..., None]
    order = (*range(axis), *range(axis + 1, cache.ndim - 1), axis, cache.ndim - 1)
    cache, new = cache.transpose(order), new.transpose(order)
    heads = [
        (size, step) for size, step in zip(cache.shape[1:-2], cache.strides[1:-2], strict=True) if size > 1
    ]
    if all(outer == size * step for (_, outer), (size, step) in itertools.pairwise(heads)):
        yield cache.reshape(len(cache), -1, *cache.shape[-2:]), new.reshape(len(new), -1, *new.shape[-2:])
        return
    new = new.copy()  # it may be a view of the cache, which changes from part to part
    for index in np.ndindex(cache.shape[1:-3]):
        yield cache[:, *index], new[:, *index]


def _out_of_range(cache: Operand, where: Array, length: int, axis: int) -> RuntimeError:
    entries = where.tolist() if where.ndim == 2 else list(enumerate(where.ravel().tolist()))
    batches, last = cache.shape[0], cache.shape[axis] - length
    entry, (batch, position) = next(
        (entry, pair)
        for entry, pair in enumerate(entries)
        if not (0 <= pair[0] < batches and 0 <= pair[1] <= last)
    )
    if not 0 <= batch < batches:
        return invalid(f"the batch in indices[{entry}]", f"in 0..{batches - 1}", batch)
    rule = f"in 0..{last}, to write {length} of the {cache.shape[axis]} positions"
    return invalid(f"the position in indices[{entry}]", rule, position)
