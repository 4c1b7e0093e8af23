"""The layer that takes the place of `torch.nn.Linear`."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import torch
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import (
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
)

from qcc.ir.errors import ArgumentError, BoundsError
from qcc.jit.operator import BoundOperator
from qcc.jit.torch_calls import are_plain
from qcc.torch._bound import BoundLayer, bound_linear, misfit
from qcc.torch._formats import Format, activation_dtype, result_dtype
from qcc.torch._hooks import current_weights
from qcc.torch._watch import Snapshot, is_current, is_private, make_private, take_snapshot

_NO_WEIGHT = "a quantized layer has no float weight; call it, or leave it out with only="
_NO_KEYWORDS: dict[str, Any] = {}
_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)


class UnencodableError(ArgumentError):
    """The format fits the layer's shape, but cannot hold its values."""


@dataclass(frozen=True, slots=True)
class _LastCall:
    op: BoundOperator
    snapshot: Snapshot  # of the tensors that the op was made from
    dtype: torch.dtype  # of its activations
    is_whole: bool  # whether its result needs neither a bias nor a cast


class _NoWeight:
    """Stands for `weight`. Torch's fused paths see that it is no plain tensor, and call the layer instead."""

    def __init__(self, shape: tuple[int, int], dtype: torch.dtype) -> None:
        self.shape, self.dtype = torch.Size(shape), dtype
        self.device, self.requires_grad = torch.device("cpu"), False

    def __setattr__(self, name: str, value: object) -> None:
        if name == "data":
            raise ArgumentError(_NO_WEIGHT)
        super().__setattr__(name, value)

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: object = (), kwargs: object = None
    ) -> NoReturn:
        raise ArgumentError(_NO_WEIGHT)


class QuantizedLinear(torch.nn.Module):
    """A linear layer whose weights are encoded, and packed for a kernel. `quantize_` makes these.

    Its buffers are the encoder's results, and the bias, and it computes from what they hold at each call. It
    takes activations of any float dtype, and gives results of the same.
    """

    _version = 1
    bias: torch.Tensor | None
    _last: _LastCall | None = None

    def __init__(self, source: torch.nn.Linear, format: Format, keep_encoded: bool = True) -> None:
        super().__init__()
        weight, bias = current_weights(source)
        self.training = source.training
        self.out_features, self.in_features = weight.shape
        self.weight = _NoWeight((self.out_features, self.in_features), weight.dtype)
        self._format = format
        self._dtype = activation_dtype(format.linear, weight.dtype)
        self._keeps_encoded = keep_encoded

        try:
            parts = format.encode(weight)
        except BoundsError as error:
            raise UnencodableError(f"{format.name} cannot hold its weights ({error})") from None
        # The format is in each key, so that another format's bytes of the same shape do not load.
        self._keys = {part: f"{format.name}_{part}" for part in parts}
        self._layouts = {self._keys[part]: (tensor.shape, tensor.dtype) for part, tensor in parts.items()}
        self.encoded_nbytes = sum(tensor.nbytes for tensor in parts.values())
        for part, tensor in parts.items():
            self.register_buffer(self._keys[part], tensor)
        self.register_buffer("bias", None if bias is None else bias.clone())
        self._bind()
        self._try_once(weight)

    @property
    def packed_nbytes(self) -> int:
        """The memory that holds the kernel's own copy of the weights."""
        return self._bound.packing.weights.nbytes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Without hooks, torch's own method only reaches `forward`, and takes as long as the watches do.
        if kwargs or len(args) != 1 or type(args[0]) is not torch.Tensor:
            return super().__call__(*args, **kwargs)
        own = self.__dict__
        if (
            own["_forward_hooks"]
            or own["_forward_pre_hooks"]
            or own["_backward_hooks"]
            or own["_backward_pre_hooks"]
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or _global_backward_hooks
            or _global_backward_pre_hooks
            or "_compiled_call_impl" in own
        ):
            return super().__call__(*args)
        return self.forward(args[0])

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (is_dynamo_compiling() or _is_any_autocast_enabled()):
            last = self._last
            if last and last.is_whole and is_current(last.snapshot, self._buffers):
                # A small kernel takes microseconds, so the op's plans do all the checking of the input.
                y: torch.Tensor = last.op._dispatch(last.op._plans, (input,), _NO_KEYWORDS)
                if y is not NotImplemented:
                    return y
            del last  # `make_private` counts references
        return self._forward_generally(input)

    def _forward_generally(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_nested:
            return _map_rows(self._forward_generally, x)
        dtype = x.dtype
        if dtype.is_floating_point:
            if dtype is not self._dtype:
                x = x.to(self._float32_or_fixed)
            if dtype is not torch.float64 and torch.is_autocast_enabled("cpu"):
                dtype = torch.get_autocast_dtype("cpu")
        y: torch.Tensor
        if not is_dynamo_compiling() and type(x) is torch.Tensor and x.is_cpu and (op := self._op_for(x)):
            y = op(x)
        else:
            bias = self.bias if self._takes_bias else None
            y = bound_linear(x, self._bound.handle, self._parts(), bias, self.out_features)
        if not self._takes_bias and (bias := self.bias) is not None:
            y = y + bias
        return y if y.dtype is dtype else y.to(dtype)

    def _op_for(self, x: torch.Tensor) -> BoundOperator | None:
        """Gives the op that the layer's tensors now make, unless torch's dispatcher has to see the call."""
        if not are_plain((x,)):
            return None
        last = self._last
        if last and last.dtype is x.dtype and is_current(last.snapshot, self._buffers):
            return last.op
        self._last = last = None
        for key in self._buffers.keys() & {*self._layouts, "bias"}:
            make_private(self._buffers, key)
        parts, bias = self._parts(), self.bias if self._takes_bias else None
        tensors = parts if bias is None else [*parts, bias]
        if not (all(type(each) in _PLAIN_CLASSES for each in tensors) and are_plain(tensors)):
            return None
        packing = self._bound.update(parts, bias)
        op = self._bound.op(packing, bias, self.out_features, x.dtype)
        watches = dict(zip(self._layouts, packing.part_watches, strict=False), bias=packing.bias_watch)
        given: dict[str, Any] = dict(itertools.zip_longest(self._layouts, parts))
        adds_bias = not self._takes_bias and self.bias is not None
        if snapshot := take_snapshot(given if adds_bias else given | {"bias": bias}, watches):
            self._last = _LastCall(op, snapshot, x.dtype, not adds_bias and result_dtype(op) is x.dtype)
        return op

    def _parts(self) -> list[torch.Tensor]:
        """Gives the encoder's results, or none if they are not kept."""
        parts = [getattr(self, key) for key in self._layouts]
        for key, part in zip(self._layouts, parts, strict=True):
            if self._keeps_encoded and part is None:
                raise ArgumentError(f"this quantized layer's {key} has been set to None")
            if not self._keeps_encoded and part is not None:
                raise ArgumentError(f"with keep_encoded=False, only load_state_dict can set {key}")
        return parts if self._keeps_encoded else []

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, format={self._format.name}"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and not isinstance(value, _NoWeight):
            raise ArgumentError(_NO_WEIGHT)
        super().__setattr__(name, value)

    def _bind(self) -> None:
        parts = [getattr(self, key) for key in self._layouts]
        self._last = None
        self._bound = BoundLayer(self._format, self._layouts, self._dtype, parts, self._keeps_encoded)
        self._takes_bias = self._format.takes_bias
        self._float32_or_fixed = activation_dtype(self._bound.packing.weights, torch.float32)
        self._drop_encoded()

    def _drop_encoded(self) -> None:
        if not self._keeps_encoded:
            self._buffers.update(dict.fromkeys(self._layouts))

    def _try_once(self, weight: torch.Tensor) -> None:
        """Makes ops that do not fit, and scales that overflowed, fail now and not inside a model."""
        bias = None if self.bias is None else torch.zeros_like(self.bias)
        op = self._format.complete(self._bound.packing.weights, bias, self.out_features, self._dtype)
        y = op(torch.zeros(1, 1, self.in_features, dtype=self._dtype, device="cpu"))
        if y.shape != (1, 1, self.out_features):
            raise ArgumentError(
                f"{self._format.linear.__name__} gives the shape {tuple(y.shape)} for one row, "
                f"but the layer has {self.out_features} outputs"
            )
        peak = torch.stack(weight.aminmax()).abs().max() if weight.numel() else weight.new_zeros(())
        if not (peak.float().isfinite() and y.float().isfinite().all()):
            raise UnencodableError(f"{self._format.name} cannot hold its weights, which reach {peak:.3g}")

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        # `model.half()` and its kin must not round the encoding.
        buffers = self._buffers
        self._buffers = {key: buffers[key] for key in buffers if key not in (*self._layouts, "bias")}
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            buffers.update(self._buffers)
            self._buffers = buffers
        return self

    def _require_encoded(self) -> None:
        if not self._keeps_encoded:
            raise ArgumentError("a layer that was quantized with keep_encoded=False has no weights to save")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._require_encoded()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if problems := self._problems(state_dict, prefix, local_metadata.get("version", self._version)):
            error_msgs += problems
            return
        if not self._keeps_encoded:
            for key, (shape, dtype) in self._layouts.items():
                self._buffers[key] = torch.empty(shape, dtype=dtype, device="cpu")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        for key, tensor in self._buffers.items():
            # With `assign`, it may be a mapped file's memory, which each call would have to compare.
            is_assigned = tensor is state_dict.get(prefix + key)
            if is_assigned and tensor is not None and not is_private(tensor):
                self._buffers[key] = tensor.clone()
        if not self._keeps_encoded and all(prefix + key in state_dict for key in self._layouts):
            self._bind()
        self._drop_encoded()

    def _problems(self, state: dict[str, Any], prefix: str, version: int) -> list[str]:
        """Torch would cast a tensor of another dtype, and load those that fit beside one that does not."""
        if version > self._version:
            return [f"{prefix[:-1]} was saved by a newer qcc, in version {version} of the layer"]
        is_loaded = any(prefix + key in state for key in self._buffers)
        problems = []
        for key in self._layouts:
            given = state.get(prefix + key)
            if isinstance(given, torch.Tensor) and (problem := misfit(self._layouts, key, given)):
                problems.append(prefix + problem)
            elif given is None and is_loaded and not self._keeps_encoded:
                problems.append(f"{prefix}{key} is missing, and the layer has not kept its own")
        return problems

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        memo[id(self)] = twin = type(self).__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__ | {"_last": None}, memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        self._require_encoded()
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if state["_bound"] is None:
            self._bind()


def _map_rows(function: Callable[[torch.Tensor], torch.Tensor], nested: Any) -> torch.Tensor:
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
