"""The tensor that stands for a quantized layer's `weight`, for code that uses that and not the layer.

It has no memory. Its shape, strides and offset are those of a view of a contiguous stack of matrices,
`[experts, rows, columns]`. So a view of it is another such tensor, and an operator can tell from the strides
whether it multiplies by a whole matrix, which the kernel then does. Any other operator gets decoded values,
and a write is encoded again.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_CPU = torch.device("cpu")


class Matrix(Protocol):
    rows: int
    columns: int
    dtype: torch.dtype

    def multiply(self, x: Tensor) -> Tensor: ...

    def decode(self, ids: Tensor | None = None) -> Tensor: ...

    def write(self, values: Tensor) -> None: ...


# For each expert, its matrix, in pieces of equally many rows. An ordinary layer has one of each.
Stack = Sequence[Sequence[Matrix]]


class View(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> View:
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @classmethod
    def whole(cls, shape: Sequence[int], is_transposed: bool) -> View:
        """Gives the view that is a float layer's weight. If `is_transposed`, its last axis is the rows."""
        if not is_transposed:
            return cls.of(torch.empty(*shape, device="meta"))
        return cls.of(torch.empty(*shape[:-2], shape[-1], shape[-2], device="meta").mT)


class QuantizedWeight(Tensor):
    _stack: Stack
    _view: View
    _is_param = True  # so `Module.get_parameter` finds it
    _is_hf_initialized = True  # so transformers does not fill it with random numbers

    def __new__(cls, stack: Stack, view: View) -> Self:
        # A view has to be as normal a tensor as its base, which may be older than inference mode.
        with torch.inference_mode(False):
            self = Tensor._make_wrapper_subclass(cls, *view, dtype=stack[0][0].dtype, device=_CPU)
        self._stack, self._view = stack, view
        return self

    def dequantize(self) -> Tensor:
        """Gives the values as a plain tensor. It decodes only the experts, or rows, that the view reaches."""
        shape, strides, offset = self._view
        if not math.prod(shape):
            return torch.empty(shape, dtype=self.dtype, device="cpu")
        rows, columns = self._matrix_shape
        first = offset // columns
        last = (
            offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        ) // columns
        if (only := self._only_matrix) and last - first + 1 < rows:
            values = only.decode(torch.arange(first, last + 1, device="cpu"))
        else:
            values = _decode(self._stack[first // rows : last // rows + 1])
            first -= first % rows
        return values.to(self.dtype).as_strided(shape, strides, offset - first * columns)

    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, values: Tensor) -> None:
        if values.shape != self.shape:
            raise ValueError(f"a quantized weight has the shape {self._view.shape}, and cannot be resized")
        if not self.is_same(values):
            self.copy_(values.detach())

    def follow_dtype(self) -> None:
        """Takes the dtype that the matrices now stand for."""
        vars(torch._C.TensorBase)["data"].__set__(self, QuantizedWeight(self._stack, self._view))

    def is_same(self, other: object) -> bool:
        return isinstance(other, QuantizedWeight) and (other._stack, other._view) == (self._stack, self._view)

    def numpy(self, *, force: bool = False) -> Any:
        array = self.dequantize().numpy()
        array.flags.writeable = False  # a write would be lost
        return array

    def tolist(self) -> Any:
        return self.dequantize().tolist()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"QuantizedWeight(shape={self._view.shape}, dtype={self.dtype})"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return QuantizedWeight, (self._stack, self._view)

    def __deepcopy__(self, memo: dict[int, object]) -> QuantizedWeight:
        return QuantizedWeight(copy.deepcopy(self._stack, memo), self._view)

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        # Torch's fused attention sees this method, and then calls the layers.
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    @classmethod
    @_disable_dynamo
    def __torch_dispatch__(cls, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        # Under inference mode, operators such as `linear` arrive whole.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if op.is_view and op is not aten.view.dtype and isinstance(args[0], cls):
            return args[0]._take_view(op, args[1:], kwargs)
        with torch.no_grad():  # autograd has seen the operator itself
            if op in _KERNELS and (result := _KERNELS[op](*args, **kwargs)) is not None:
                return result
            return _run_on_values(op, args, kwargs)

    @property
    def _matrix_shape(self) -> tuple[int, int]:
        pieces = self._stack[0]
        return len(pieces) * pieces[0].rows, pieces[0].columns

    @property
    def _only_matrix(self) -> Matrix | None:
        return self._stack[0][0] if len(self._stack) == len(self._stack[0]) == 1 else None

    def _take_view(self, op: Any, args: Any, kwargs: Any) -> Any:
        whole = torch.empty(len(self._stack) * math.prod(self._matrix_shape), device="meta")
        views = op(whole.as_strided(*self._view), *args, **kwargs)
        return tree_map_only(Tensor, lambda view: QuantizedWeight(self._stack, View.of(view)), views)


def _decode(stack: Stack) -> Tensor:
    values = [matrix.decode() for pieces in stack for matrix in pieces]
    return values[0] if len(values) == 1 else torch.cat(values)


def _run_on_values(op: Any, args: Any, kwargs: Any) -> Any:
    parameters = op._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    outputs = tree_leaves([given.get(each.name) for each in parameters if each.is_write])
    written = [tensor for tensor in outputs if isinstance(tensor, QuantizedWeight)]
    wholes = {id(weight): _decode(weight._stack).to(weight.dtype) for weight in written}
    views = {id(weight): wholes[id(weight)].as_strided(*weight._view) for weight in written}

    def values(weight: QuantizedWeight) -> Tensor:
        return views[id(weight)] if id(weight) in views else weight.dequantize()

    args, kwargs = tree_map_only(QuantizedWeight, values, (args, kwargs))
    result = op(*args, **kwargs)
    for weight in written:
        matrices = list(itertools.chain(*weight._stack))
        for matrix, new in zip(matrices, wholes[id(weight)].chunk(len(matrices)), strict=True):
            matrix.write(new)
    return next((weight for weight in written if views[id(weight)] is result), result)


def _matrices(weight: object, rows_axis: int) -> Stack | None:
    """Gives the matrix at each index of a batch, if the last two axes are whole matrices, this way round."""
    if not isinstance(weight, QuantizedWeight):
        return None
    (rows, columns), (shape, strides, offset) = weight._matrix_shape, weight._view
    columns_axis = -3 - rows_axis
    found = shape[rows_axis], shape[columns_axis], strides[rows_axis], strides[columns_axis]
    starts = [offset + index * strides[0] for index in range(math.prod(shape[:-2]))]
    if (
        found != (rows, columns, columns, 1)
        or not starts
        or any(start % (rows * columns) for start in starts)
    ):
        return None
    return [weight._stack[start // (rows * columns)] for start in starts]


def _multiply(pieces: Sequence[Matrix], x: Tensor) -> Tensor:
    x = x.dequantize() if isinstance(x, QuantizedWeight) else x
    return pieces[0].multiply(x) if len(pieces) == 1 else torch.cat([each.multiply(x) for each in pieces], -1)


def _multiply_batch(stack: Stack, x: Tensor) -> Tensor:
    if all(pieces is stack[0] for pieces in stack):
        return _multiply(stack[0], x)
    return torch.stack([_multiply(pieces, rows) for pieces, rows in zip(stack, x, strict=True)])


def _mm(left: Tensor, right: Tensor) -> Tensor | None:
    if stack := _matrices(right, rows_axis=-1):
        return _multiply_batch(stack, left)
    if stack := _matrices(left, rows_axis=-2):
        return _multiply_batch(stack, right.mT.contiguous()).mT.contiguous()
    return None


def _addmm(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor | None:
    product = _mm(left, right) if beta == alpha == 1 else None
    return None if product is None else product.add_(bias)


def _grouped_mm(x: Tensor, weight: Tensor, ends: Tensor | None = None, *others: object) -> Tensor | None:
    """Multiplies each run of rows, up to its end, by its expert."""
    stack = _matrices(weight, rows_axis=-1) if (x.ndim, weight.ndim) == (2, 3) else None
    if not stack or ends is None or any(other is not None for other in others):
        return None
    y = x.new_zeros(len(x), weight.shape[-1])
    for pieces, (start, end) in zip(stack, itertools.pairwise([0, *ends.tolist()]), strict=True):
        if start < end:
            y[start:end] = _multiply(pieces, x[start:end])
    return y


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor | None:
    """Multiplies each window of `x`, as a row."""
    steps, padding, dilation, is_transposed, _, groups = options
    matrix = weight._only_matrix if isinstance(weight, QuantizedWeight) else None
    if not matrix or is_transposed or groups != 1 or any(padding) or set(dilation) != {1}:
        return None
    if weight.shape[0] != matrix.rows or weight[0].numel() != matrix.columns or not weight.is_contiguous():
        return None
    for axis, (size, step) in enumerate(zip(weight.shape[2:], itertools.cycle(steps)), 2):
        x = x.unfold(axis, size, step)
    windows = x.movedim(1, weight.ndim - 1).flatten(weight.ndim - 1).contiguous()
    y = _multiply([matrix], windows)
    return (y if bias is None else y.add_(bias)).movedim(-1, 1).contiguous()


def _embedding(weight: Tensor, ids: Tensor, *_: object) -> Tensor | None:
    is_table = weight.ndim == 2 and _matrices(weight, rows_axis=-2)
    matrix = weight._only_matrix if is_table and isinstance(weight, QuantizedWeight) else None
    return matrix.decode(ids) if matrix else None


def _index(weight: Tensor, indices: Sequence[Tensor | None]) -> Tensor | None:
    """Decodes only the rows, or the experts, that one tensor of integers names."""
    ids = indices[0]
    if len(indices) > 1 or ids is None or ids.dtype not in (torch.int32, torch.int64) or not ids.numel():
        return None
    if weight.ndim == 3:
        chosen, places = ids.unique(return_inverse=True)  # type: ignore[no-untyped-call]
        return torch.stack([weight[index] for index in chosen.tolist()])[places]
    return _embedding(weight, torch.where(ids < 0, ids + len(weight), ids))


# Each gives None unless the weight is used whole, as its layer would use it.
_KERNELS: dict[Any, Callable[..., Tensor | None]] = {
    aten.mm.default: _mm,
    aten.bmm.default: _mm,
    aten.addmm.default: _addmm,
    aten._grouped_mm.default: _grouped_mm,
    aten.convolution.default: _convolution,
    aten.embedding.default: _embedding,
    aten.index.Tensor: _index,
}
