"""A matrix of encoded weights, and the packing of them for a kernel, which it keeps in step."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.compiler import is_dynamo_compiling

from qcc.ir.errors import ArgumentError
from qcc.jit.operator import BoundOperator
from qcc.jit.torch_calls import are_plain
from qcc.jit.torch_marks import is_private
from qcc.torch._catalog import find_format
from qcc.torch._formats import (
    Format,
    Layouts,
    UnencodableError,
    activation_dtype,
    has_separate_rows,
    layouts_of,
    nbytes_of,
    result_dtype,
)
from qcc.torch._graphs import all_kernels, decode, linear, new_handle
from qcc.torch._watch import Snapshot, Watch, is_current, make_private, take_snapshot, watch

_NO_KEYWORDS: dict[str, Any] = {}
_PLAIN_CLASSES = (Tensor, torch.nn.Parameter)
# A write keeps its format if rounding it errs by no more than this share of the change.
_MOST_LOST = 0.25
# No common one, since a change that was drawn from the same seed would follow the noise.
_SEED = 0x5EED_D17E


class _Packing(NamedTuple):
    """The packed weights, with a watch on each encoded tensor. It is replaced whole, for threads' sake."""

    weights: BoundOperator
    watches: Sequence[Watch]
    ops: dict[torch.dtype, BoundOperator]  # for each dtype of activations

    def is_of(self, parts: Sequence[Tensor]) -> bool:
        return len(parts) == len(self.watches) and all(
            own.is_unchanged(part) for own, part in zip(self.watches, parts, strict=True)
        )


@dataclass(frozen=True, slots=True)
class _LastCall:
    op: BoundOperator
    snapshot: Snapshot  # of the tensors that the op was made from
    dtype: torch.dtype  # of its activations
    is_whole: bool  # whether its result needs no cast


class EncodedMatrix:
    """Weights `[rows, columns]`, which tied layers share.

    The encoded tensors are in `buffers`, which is the dictionary of one of those layers. The matrix computes
    from what they hold at each call. `dtype` is that of the floats which it stands for.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: torch.dtype,
        buffers: dict[str, Any],
        format: Format,
        layouts: Layouts,
    ) -> None:
        self.rows, self.columns = shape
        self.dtype, self.buffers = dtype, buffers
        self.keeps_encoded = True
        self.layouts: Layouts = {}  # by the keys of `buffers`
        self.handle = new_handle(self)
        self.clear(format, layouts)

    def clear(self, format: Format, layouts: Layouts) -> None:
        """Takes tensors on the meta device, which have yet to be loaded."""
        empty = {
            part: torch.empty(size, dtype=dtype, device="meta") for part, (size, dtype) in layouts.items()
        }
        self.store(format, empty)

    def store(self, format: Format, parts: Mapping[str, Tensor], are_constant: bool = False) -> None:
        """Takes encoded tensors as they are."""
        if set(parts) != set(format.parts):
            raise ArgumentError(f"{format.name} has {', '.join(format.parts)}, and not {', '.join(parts)}")
        # The format is in each key, so that another format's bytes of the same shape do not load.
        tensors = {f"{format.name}_{part}": parts[part] for part in format.parts}
        for key in self.layouts.keys() - tensors.keys():
            del self.buffers[key]
        self.buffers.update(tensors)
        self.format, self.layouts = format, layouts_of(tensors)
        self.constants = list(tensors.values()) if are_constant else []
        self._own_dtype = activation_dtype(format.linear, self.dtype)
        self._other_dtype = activation_dtype(format.linear, torch.float32)
        self._has_separate_rows = has_separate_rows(self.layouts, self.rows)
        self._packing: _Packing | None = None
        self._last: _LastCall | None = None

    def cast(self, dtype: torch.dtype) -> None:
        """Makes it stand for floats of `dtype`, and compute as a matrix that was encoded from those."""
        self.dtype, own_dtype = dtype, activation_dtype(self.format.linear, dtype)
        if self.keeps_encoded and own_dtype is not self._own_dtype:
            self._own_dtype, self._packing, self._last = own_dtype, None, None

    def write(self, values: Tensor) -> None:
        """Encodes new values, in a wider format if its own would round much of the change away.

        The old values lie on their format's grid, so a small change, such as an adapter's, would vanish.
        """
        if self.is_empty or not (change := values.float() - self.decode().float()).any():
            return
        format = self.format
        if format.encoder:
            parts = format.encode(values)
            error = format.decode(list(parts.values()), self.columns) - values
        if not format.encoder or (error.norm() > _MOST_LOST * change.norm() and format.name != "f16"):
            if nbytes_of(self.layouts) < values.numel():
                format, values = find_format("int8"), values + _dither(values) * (change != 0)
            else:
                format = find_format("f16")
            parts = format.encode(values)
            warnings.warn(
                f"{self.format.name} would lose a change to some weights, so they are now in {format.name}",
                stacklevel=1,
            )
        self.store(format, parts)
        self.settle()

    @property
    def is_empty(self) -> bool:
        return any(part is not None and part.is_meta for part in map(self.buffers.get, self.layouts))

    @property
    def packed_nbytes(self) -> int:
        return self._packing.weights.nbytes if self._packing else 0

    def pack(self) -> None:
        """Packs the weights now. Ops that do not fit, and scales that overflowed, fail here."""
        x = torch.zeros(1, 1, self.columns, dtype=self._own_dtype, device="cpu")
        y = self.run_linear(x, self.parts(), None)
        if y.shape != (1, 1, self.rows):
            raise ArgumentError(
                f"{self.format.linear.__name__} gives the shape {tuple(y.shape)} for one row, "
                f"but the layer has {self.rows} outputs"
            )
        if not y.float().isfinite().all():
            raise UnencodableError(f"{self.format.name} cannot hold its weights, since a scale overflows")

    def settle(self) -> None:
        """Packs encoded tensors that are not to be kept, and lets go of them."""
        parts = [self.buffers[key] for key in self.layouts]
        if not (self.keeps_encoded or self.is_empty or any(part is None for part in parts)):
            self._packing, self._last = _Packing(self._update(parts).weights, (), {}), None
            self.buffers.update(dict.fromkeys(self.layouts))
            self.constants = []

    def multiply(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Gives `x @ w.T + bias`, in the dtype of `x` or of autocast."""
        if not (is_dynamo_compiling() or _is_any_autocast_enabled()):
            last = self._last
            if last and last.is_whole and is_current(last.snapshot, self.buffers):
                # A small kernel takes microseconds, so the op's plans do all the checking of the arguments.
                op = last.op
                keywords = _NO_KEYWORDS if bias is None else {"bias": bias.float()}
                y: Tensor = op._dispatch(op._plans, (x,), keywords)
                if y is not NotImplemented:
                    return y
            del last  # `make_private` counts references
        return self._multiply_generally(x, bias)

    def _multiply_generally(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if x.is_nested:
            return _map_rows(lambda rows: self._multiply_generally(rows, bias), x)
        dtype = x.dtype
        if dtype.is_floating_point:
            if dtype is not self._own_dtype:
                x = x.to(self._other_dtype)
            if dtype is not torch.float64 and torch.is_autocast_enabled("cpu"):
                dtype = torch.get_autocast_dtype("cpu")
        inner, outer = (bias, None) if self.format.bias_dtype else (None, bias)
        if _are_ordinary([x] if inner is None else [x, inner]) and (op := self._op_for(x.dtype)):
            y = self.format.apply(op, x, inner)
        else:
            y = linear(x, self.handle, self.parts(), inner, self.rows)
        if outer is not None:
            y = y + outer
        return y if y.dtype is dtype else y.to(dtype)

    def decode(self, ids: Tensor | None = None) -> Tensor:
        """Gives the weights, or the rows that `ids` names, in `dtype`."""
        if ids is not None and not (self._has_separate_rows and self.keeps_encoded):
            return torch.nn.functional.embedding(ids, self.decode())
        parts, rows = self.parts(), self.rows
        if ids is not None:
            flat = ids.reshape(-1)
            parts, rows = [part.index_select(0, flat) if part.ndim else part for part in parts], flat.shape[0]
        if _are_ordinary(parts):
            values = self.run_decoder(parts)
        else:
            values = decode(self.handle, parts, rows, self.columns)
        # A copy, so that the result is no view, and owns its memory.
        return values.reshape(*(rows,) if ids is None else ids.shape, self.columns).to(self.dtype, copy=True)

    def parts(self) -> list[Tensor]:
        """Gives the encoded tensors, or none if they are not kept."""
        parts = [self.buffers.get(key) for key in self.layouts]
        is_dropped = not self.keeps_encoded and self._packing is not None
        for key, part in zip(self.layouts, parts, strict=True):
            if part is None and not is_dropped:
                raise ArgumentError(f"this quantized layer's {key} has been set to None")
            if part is not None and is_dropped:
                raise ArgumentError(f"with keep_encoded=False, only load_state_dict can set {key}")
        return [part for part in parts if part is not None]

    def run_linear(self, x: Tensor, parts: Sequence[Tensor], bias: Tensor | None, held: int = 0) -> Tensor:
        return self.format.apply(self._op(self._update(parts, held), x.dtype), x, bias)

    def run_decoder(self, parts: Sequence[Tensor]) -> Tensor:
        if not parts:
            return self.format.decode_packed(self._update(parts).weights, self.columns)
        return self.format.decode(list(map(self._readable, parts)), self.columns)

    def _op_for(self, dtype: torch.dtype) -> BoundOperator | None:
        """Gives the op that the encoded tensors now make, unless torch's dispatcher has to see the call."""
        last = self._last
        if last and last.dtype is dtype and is_current(last.snapshot, self.buffers):
            return last.op
        self._last = last = None
        for key in self.buffers.keys() & self.layouts.keys():
            make_private(self.buffers, key)
        parts = self.parts()
        if self.is_empty:
            raise ArgumentError("this quantized layer's weights are on the device meta; load its state first")
        if not _are_ordinary(parts):
            return None
        packing = self._update(parts)
        op = self._op(packing, dtype)
        watches = dict(zip(self.layouts, packing.watches, strict=False))
        snapshot = take_snapshot({key: self.buffers[key] for key in self.layouts}, watches)
        if snapshot:
            self._last = _LastCall(op, snapshot, dtype, result_dtype(op) is dtype)
        return op

    def _op(self, packing: _Packing, dtype: torch.dtype) -> BoundOperator:
        if dtype not in packing.ops:
            packing.ops[dtype] = self.format.complete(packing.weights, dtype)
        return packing.ops[dtype]

    def _update(self, parts: Sequence[Tensor], held: int = 0) -> _Packing:
        """Gives the packing of these tensors, and makes it anew if they have changed."""
        if (packing := self._packing) and packing.is_of(parts):
            return packing
        for key, part in zip(self.layouts, parts, strict=True):
            if problem := misfit(self.layouts, key, part):
                raise ArgumentError(problem)
        self._packing = self._last = packing = None  # the old watches would count as holders
        watches = [
            watch(part, any(part is own for own in self.constants), held, _parts_of_all()) for part in parts
        ]
        weights = self.format.pack(list(map(self._readable, parts)), self._own_dtype)
        self._packing = packing = _Packing(weights, watches, {})
        return packing

    @staticmethod
    def _readable(part: Tensor) -> Tensor:
        """Clones a tensor that may be marked, since a kernel's use of it looks like a write to its watch."""
        return part.detach().clone() if is_private(part) else part.detach()

    def require_encoded(self) -> None:
        if not self.keeps_encoded:
            raise ArgumentError("a layer that was quantized with keep_encoded=False has no weights to save")

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self._state(), memo))
        if self._packing and not self.keeps_encoded:
            twin._packing = _Packing(self._packing.weights, (), {})
        return twin

    def __getstate__(self) -> dict[str, Any]:
        self.require_encoded()
        return self._state()

    def _state(self) -> dict[str, Any]:
        return vars(self) | {"handle": None, "constants": [], "_packing": None, "_last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.handle = new_handle(self)


def _parts_of_all() -> Iterator[Tensor]:
    """Gives the encoded tensors of every matrix, so that one search for exports serves a whole model."""
    for matrix in cast(list[EncodedMatrix], all_kernels()):
        for part in map(matrix.buffers.get, matrix.layouts):
            if part is not None and _are_ordinary([part]) and not is_functorch_wrapped_tensor(part):
                yield part


def misfit(layouts: Layouts, key: str, tensor: Tensor) -> str | None:
    shape, dtype = layouts[key]
    if (tensor.shape, tensor.dtype) == (shape, dtype):
        return None
    return f"{key} must be {dtype} of the shape {tuple(shape)}, not {tensor.dtype} of {tuple(tensor.shape)}"


def _dither(values: Tensor) -> Tensor:
    """Gives noise as wide as a step of int8, with which rounding keeps a far smaller change on average."""
    peaks = torch.nn.functional.max_pool1d(values.float().abs(), 32, ceil_mode=True)
    steps = peaks.repeat_interleave(32, 1)[:, : values.shape[1]] / 127
    return steps * (
        torch.rand(values.shape, generator=torch.Generator().manual_seed(_SEED), device="cpu") - 0.5
    )


def _are_ordinary(tensors: Sequence[Tensor]) -> bool:
    """Tells whether a kernel may take the tensors without torch's dispatcher."""
    if is_dynamo_compiling():
        return False
    return all(type(each) in _PLAIN_CLASSES and each.is_cpu for each in tensors) and are_plain(tensors)


def _map_rows(function: Callable[[Tensor], Tensor], nested: Any) -> Tensor:
    """Applies a function of the last axis to a nested tensor."""
    if nested.layout is not torch.jagged:
        return torch.nested.as_nested_tensor([function(each) for each in nested.unbind()])
    if nested._ragged_idx == nested.dim() - 1:
        raise ArgumentError("a linear layer cannot take a nested tensor whose last axis is ragged")
    return torch.nested.nested_tensor_from_jagged(
        function(nested.values()),
        nested.offsets(),
        nested.lengths(),
        nested._ragged_idx,
        nested._maybe_min_seqlen,
        nested._maybe_max_seqlen,
    )
