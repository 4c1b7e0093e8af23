"""The layers that take the place of float ones.

Each one's class derives from the float layer's, so `isinstance` holds, and a subclass keeps its methods.
"""

from __future__ import annotations

import functools
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
)

from qcc.ir.errors import ArgumentError
from qcc.jit.torch_marks import is_private
from qcc.torch._catalog import WIDE_FORMATS, find_format
from qcc.torch._formats import Format, nbytes_of
from qcc.torch._matrix import EncodedMatrix, misfit
from qcc.torch._statistics import Statistics
from qcc.torch._weight import QuantizedWeight, View

# The float weights of the layers that peft is copying, so that tied ones stay tied.
_trained_weights: weakref.WeakKeyDictionary[EncodedMatrix, nn.Parameter] = weakref.WeakKeyDictionary()


class QuantizedLayer(nn.Module):
    """A layer whose weights are encoded. `quantize_` makes these.

    Its buffers are the encoder's results, and the bias. Of tied layers, only the first has the former.
    """

    _version = 1
    float_class: ClassVar[type[nn.Module]]
    _matrix: EncodedMatrix
    _view: View
    _buffers: dict[str, Any]

    @property
    def format(self) -> Format:
        return self._matrix.format

    @property
    def weight(self) -> Tensor:
        """A tensor that stands for the float weight, and takes no memory."""
        if torch.compiler.is_compiling():
            return self.dequantize()
        return QuantizedWeight([[self._matrix]], self._view)

    @property
    def parts(self) -> dict[str, Tensor]:
        """The encoded tensors, by the format's names for them."""
        self._matrix.require_encoded()
        return dict(zip(self.format.parts, self._matrix.parts(), strict=True))

    @property
    def encoded_nbytes(self) -> int:
        """The size of the encoded tensors, or 0 if a tied layer holds them."""
        return nbytes_of(self._matrix.layouts) if self._is_holder else 0

    @property
    def packed_nbytes(self) -> int:
        """The memory that holds the kernel's own copy of the weights."""
        return self._matrix.packed_nbytes

    @property
    def _is_holder(self) -> bool:
        return self._matrix.buffers is self._buffers

    def dequantize(self) -> Tensor:
        """Gives the values of the weight, in the float layer's shape and dtype."""
        return self._matrix.decode().as_strided(self._view.shape, self._view.strides).contiguous()

    def encode_(self, weight: Tensor, statistics: Statistics | Sequence[Statistics] | None = None) -> None:
        """Encodes a weight of the float layer's shape."""
        matrix = self._matrix
        if weight.shape != self._view.shape:
            raise ArgumentError(
                f"the weight must have the shape {self._view.shape}, not {tuple(weight.shape)}"
            )
        if isinstance(statistics, Sequence):
            [statistics] = statistics
        rows = weight.T if is_conv1d(self.float_class) else weight.flatten(1)
        matrix.store(matrix.format, matrix.format.encode(rows.to(matrix.dtype), statistics))
        matrix.settle()

    def adopt_(self, parts: Mapping[str, Tensor], format: Format | None = None) -> None:
        """Takes encoded tensors without a copy. Nothing may write to those that are mapped from a file."""
        self._matrix.store(format or self.format, parts, are_constant=True)
        self._matrix.settle()

    def pack_(self) -> None:
        """Packs the weights for this CPU's kernel now, and not in the first call."""
        self._matrix.pack()

    def _become_float(self, weight: nn.Parameter) -> None:
        """Turns this object into a layer of its float class."""
        # A new dictionary, since a tied layer may still read the old one.
        encoded = self._matrix.layouts
        self._buffers = {key: value for key, value in self._buffers.items() if key not in encoded}
        if "bias" in self._buffers:
            bias = self._buffers.pop("bias")
            self._parameters["bias"] = None if bias is None else nn.Parameter(bias.to(weight.dtype))
        self._parameters["weight"] = weight
        del self._matrix, self._view
        self.__class__ = self.float_class  # type: ignore[assignment]

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), f"format={self.format.name}"]))

    def __repr__(self) -> str:
        return nn.Module.__repr__(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif not QuantizedWeight([[self._matrix]], self._view).is_same(value):
            raise ArgumentError(
                "a quantized layer has no float weight to replace; use copy_, or leave it out with only="
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `model.half()` and its kin must not round the encoding.
        matrix, buffers = self._matrix, self._buffers
        self._buffers = {key: buffers[key] for key in buffers if key not in matrix.layouts}
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            buffers.update(self._buffers)
            self._buffers = buffers
        matrix.cast(fn(torch.empty(0, dtype=matrix.dtype, device="cpu")).dtype)
        for key in matrix.layouts.keys() & buffers.keys():
            if buffers[key] is not None and buffers[key].is_meta:  # as for `to_empty`
                buffers[key] = torch.empty_like(buffers[key], device=fn(buffers[key]).device)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._matrix.require_encoded()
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
        matrix = self._matrix
        if (version := local_metadata.get("version", self._version)) > self._version:
            error_msgs.append(f"{prefix[:-1]} was saved by a newer qcc, in version {version} of the layer")
            return
        if self._is_holder and (problems := self._prepare_to_load(state_dict, prefix)):
            error_msgs += problems
            return
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        for key in self._buffers.keys() & matrix.layouts.keys():
            # With `assign`, it may be a mapped file's memory, which each call would have to compare.
            given = state_dict.get(prefix + key)
            if given is not None and given is self._buffers[key] and not is_private(given):
                self._buffers[key] = given.clone()
        matrix.settle()

    def _prepare_to_load(self, state: dict[str, Any], prefix: str) -> list[str]:
        """Makes room for the state's tensors, or tells why they do not fit.

        Torch would cast a tensor of another dtype, and load those that fit beside one that does not.
        """
        matrix = self._matrix
        format, layouts = matrix.format, matrix.layouts
        if not any(prefix + key in state for key in layouts):
            # A write may have widened the saved layer.
            for wide in map(find_format, WIDE_FORMATS):
                if all(f"{prefix}{wide.name}_{part}" in state for part in wide.parts):
                    own = wide.layouts(matrix.rows, matrix.columns)
                    format, layouts = wide, {f"{wide.name}_{part}": own[part] for part in own}
        is_loaded = any(prefix + key in state for key in (*self._buffers, *layouts))
        problems = []
        for key in layouts:
            given = state.get(prefix + key)
            if isinstance(given, Tensor) and (problem := misfit(layouts, key, given)):
                problems.append(prefix + problem)
            elif given is None and is_loaded and not matrix.keeps_encoded:
                problems.append(f"{prefix}{key} is missing, and the layer has not kept its own")
        has_room = (
            format is matrix.format and matrix.keeps_encoded and not (matrix.constants or matrix.is_empty)
        )
        if not (problems or has_room) and any(prefix + key in state for key in layouts):
            parts = {
                part: torch.empty(size, dtype=dtype, device="cpu")
                if prefix + key in state
                else self._buffers[key].clone()
                for part, (key, (size, dtype)) in zip(format.parts, layouts.items(), strict=True)
            }
            matrix.store(format, parts)
        return problems

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return new_layer, (self.float_class,), self.__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if _is_copied_for_training():
            if self.float_class is Expert:
                raise ArgumentError(
                    "modules_to_save has quantized experts, which peft cannot train; "
                    "call qcc.torch.dequantize_ on their module first"
                )
            self._become_float(_trained_weights.setdefault(self._matrix, nn.Parameter(self.dequantize())))


class QuantizedLinear(QuantizedLayer):
    """A linear layer on a kernel. It takes activations of any float dtype, and gives results of the same."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Without hooks, torch's own method only reaches `forward`, and takes as long as the watches do.
        if kwargs or len(args) != 1 or type(args[0]) is not Tensor:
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

    def forward(self, input: Tensor) -> Tensor:
        bias = self._buffers.get("bias", self)  # torch's own lookup is slow
        return self._matrix.multiply(input, self.bias if bias is self else bias)


class QuantizedEmbedding(QuantizedLayer):
    """An embedding that decodes only the rows that it is asked for."""

    def forward(self, input: Tensor) -> Tensor:
        return self._matrix.decode(input)

    def pack_(self) -> None:
        """Does nothing, since rows are read from the encoded tensors."""


class Expert(nn.Module):
    """Stands for one expert's float layer. It is no `nn.Linear`, since an adapter on it would not run."""


def _is_copied_for_training() -> bool:
    """Tells whether peft is making the copy that it trains of one of its `modules_to_save`.

    That copy needs parameters. Peft has no hook for this, so only the call stack tells.
    """
    callers = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(None))
    return "ModulesToSaveWrapper.update" in callers


def is_conv1d(float_class: type) -> bool:
    """Tells whether this is transformers' linear layer with a transposed weight, without importing that."""
    return _base_of(float_class, "transformers", "Conv1D") is not None


def _base_of(float_class: type, package: str, name: str) -> type | None:
    bases = float_class.__mro__
    return next(
        (each for each in bases if each.__name__ == name and each.__module__.startswith(package)), None
    )


@functools.cache
def _quantized_class(float_class: type) -> type[QuantizedLayer]:
    """Makes the class. A subclass's methods come first, and their `super()` leads to the quantized ones."""
    kinds = [
        (nn.Linear, QuantizedLinear),
        (Expert, QuantizedLinear),
        (nn.Embedding, QuantizedEmbedding),
        (_base_of(float_class, "transformers", "Conv1D"), QuantizedLinear),
    ]
    root, mixin = next(
        ((root, mixin) for root, mixin in kinds if root and issubclass(float_class, root)),
        (float_class, QuantizedLayer),
    )
    bases = (mixin, root) if root is float_class else (float_class, _quantized_class(root))
    return type(
        f"Quantized{float_class.__name__}", bases, {"float_class": float_class, "__module__": __name__}
    )


def new_layer(float_class: type) -> QuantizedLayer:
    """Gives a layer that has no attributes yet, but those of any module."""
    layer = object.__new__(_quantized_class(float_class))
    nn.Module.__init__(layer)
    return layer
