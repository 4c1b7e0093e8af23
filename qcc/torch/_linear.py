"""The layer that takes the place of `torch.nn.Linear`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch

from qcc.ir.errors import ArgumentError
from qcc.torch._bound import BoundLayer, bound_linear
from qcc.torch._formats import Format


class _NoWeight:
    """Stands for `weight`. Torch's fused paths see that it is no plain tensor, and call the layer instead."""

    def __init__(self, shape: tuple[int, int], dtype: torch.dtype) -> None:
        self.shape, self.dtype = torch.Size(shape), dtype
        self.device, self.requires_grad = torch.device("cpu"), False

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: object = (), kwargs: object = None
    ) -> NoReturn:
        raise ArgumentError("a quantized layer has no float weight; call it, or leave it out with only=")


class QuantizedLinear(torch.nn.Module):
    """A linear layer whose weights are encoded, and packed for a kernel. `quantize_` makes these.

    Its buffers are the encoder's results, and the bias. It takes activations of any float dtype, and gives
    results of the same.
    """

    _version = 1
    bias: torch.Tensor | None

    def __init__(self, source: torch.nn.Linear, format: Format, keep_encoded: bool = True) -> None:
        super().__init__()
        self.training = source.training
        self.out_features, self.in_features = source.weight.shape
        self.weight = _NoWeight((self.out_features, self.in_features), source.weight.dtype)
        self._format = format
        self._dtype = format.activation_dtype(source.weight.dtype)
        self._keeps_encoded = keep_encoded

        parts = format.encode(source.weight.detach())
        # The format is in each key, so that another format's bytes of the same shape do not load.
        self._keys = {part: f"{format.name}_{part}" for part in parts}
        self._layouts = {self._keys[part]: (tensor.shape, tensor.dtype) for part, tensor in parts.items()}
        self.encoded_nbytes = sum(tensor.nbytes for tensor in parts.values())
        for part, tensor in parts.items():
            self.register_buffer(self._keys[part], tensor)
        self.register_buffer("bias", None if source.bias is None else source.bias.detach().clone())
        self._adds_bias = source.bias is not None and not format.takes_bias
        self._bind()
        self._try_once()

    @property
    def packed_nbytes(self) -> int:
        """The memory that holds the kernel's own copy of the weights."""
        return self._bound.op.nbytes

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        dtype = x.dtype
        if dtype is not self._dtype and dtype.is_floating_point:
            x = x.to(self._dtype)
        y: torch.Tensor
        if torch.compiler.is_compiling() or type(x) is not torch.Tensor or x.requires_grad or _is_tracing():
            y = bound_linear(x, self._bound.handle, self.out_features)
        else:  # the dispatcher would take longer than a small kernel
            y = self._bound.op(x)
        if self._adds_bias and self.bias is not None:
            y = y + self.bias
        return y if y.dtype is dtype else y.to(dtype)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, format={self._format.name}"
        )

    def _bind(self) -> None:
        parts = {part: self.get_buffer(key) for part, key in self._keys.items()}
        self._bound = BoundLayer(self._format.bind(parts, self.bias, self.out_features, self._dtype))
        self._drop_encoded()

    def _drop_encoded(self) -> None:
        if not self._keeps_encoded:
            self._buffers.update(dict.fromkeys(self._layouts))

    def _try_once(self) -> None:
        """So that a pair of ops that do not fit fails now, and not in the middle of a model."""
        shape = self._bound.op(torch.zeros(1, 1, self.in_features, dtype=self._dtype, device="cpu")).shape
        if shape != (1, 1, self.out_features):
            raise ArgumentError(
                f"{self._format.linear.__name__} gives the shape {tuple(shape)} for one row, "
                f"but the layer has {self.out_features} outputs"
            )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        # `model.half()` and its kin must not round the scales that the kernel was packed from.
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
            self._buffers.update({key: torch.empty(s, dtype=d) for key, (s, d) in self._layouts.items()})
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if any(prefix + key in state_dict for key in self._buffers):
            self._bind()
        self._drop_encoded()

    def _problems(self, state: dict[str, Any], prefix: str, version: int) -> list[str]:
        """Torch would cast a tensor of another dtype, and load those that fit beside one that does not."""
        if version > self._version:
            return [f"{prefix[:-1]} was saved by a newer qcc, in version {version} of the layer"]
        is_loaded = any(prefix + key in state for key in self._buffers)
        problems = []
        for key, (shape, dtype) in self._layouts.items():
            given = state.get(prefix + key)
            if isinstance(given, torch.Tensor) and (given.shape, given.dtype) != (shape, dtype):
                problems.append(
                    f"{prefix}{key} must be {dtype} of the shape {tuple(shape)}, "
                    f"not {given.dtype} of {tuple(given.shape)}"
                )
            elif given is None and is_loaded and not self._keeps_encoded:
                problems.append(f"{prefix}{key} is missing, and the layer has not kept its own")
        return problems

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        memo[id(self)] = twin = type(self).__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        self._require_encoded()
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if state["_bound"] is None:
            self._bind()


def _is_tracing() -> bool:
    """Whether `torch.jit.trace` or a dispatch mode, such as `make_fx`'s, has to see the call."""
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())
