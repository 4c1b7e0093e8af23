"""A weight format as a pair of ops: an encoder, and a linear layer that takes the encoder's results."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch

import qcc
from qcc.ir.errors import ArgumentError
from qcc.jit.operator import BoundOperator, Operator
from qcc.torch._shapes import AnyOperator

if TYPE_CHECKING:
    from qcc.frontend import ParameterDeclaration
    from qcc.jit.module import Module

_FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_GGUF = (
    *("q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "tq2_0", "tq1_0", "mxfp4"),
    *("q6_k", "q5_k", "q4_k", "q3_k", "q2_k", "iq4_nl", "iq4_xs"),
)
# Activations are quantized wherever that makes the products integers.
_LIBRARY = {
    **{name: (f"{name}_encode", f"{name}_linear_int8") for name in _GGUF},
    "nvfp4": ("nvfp4_scaled_encode", "nvfp4_linear_int8"),
    **{name: (f"{name}_encode", f"{name}_linear") for name in ("nf4", "mxfp6", "mxfp8", "fp8_block")},
}
FORMATS = tuple(_LIBRARY)


@dataclass(frozen=True)
class Format:
    name: str
    encoder: AnyOperator
    linear: AnyOperator

    @property
    def parts(self) -> list[str]:
        """The layer's parameters that take the encoder's results."""
        return self.linear._signature.parameters[1 : 1 + len(self.encoder._signature.results)]

    @property
    def takes_bias(self) -> bool:
        return "bias" in self.linear._signature.parameters[1 + len(self.parts) :]

    def encode(self, weight: torch.Tensor) -> dict[str, torch.Tensor]:
        results = self.encoder(weight.to(_dtype(self.encoder, _first(self.encoder), weight.dtype)))
        # Clones, since a large result only borrows its memory.
        clones = [result.clone() for result in (results if isinstance(results, tuple) else (results,))]
        return dict(zip(self.parts, clones, strict=True))

    def pack(self, parts: Sequence[torch.Tensor], dtype: torch.dtype) -> BoundOperator:
        """Binds the weights, for activations of `dtype` and of float32, which holds those of any other."""
        types = _activation_types(self.linear, dtype) if dtype is torch.float32 else {}
        return self.linear.bind(**dict(zip(self.parts, parts, strict=True)), **types)

    def complete(
        self, packed: BoundOperator, bias: torch.Tensor | None, rows: int, dtype: torch.dtype
    ) -> BoundOperator:
        """Gives the layer for activations of `dtype`. It adds `bias` only if it `takes_bias`."""
        op = packed.bind(**_activation_types(packed, dtype))
        if not self.takes_bias:
            return op
        declared = next(param for param in op._signature.declaration.params if param.name == "bias")
        if bias is None and not declared.has_default:
            bias = torch.full((rows,), -0.0, device="cpu")
        if bias is not None:
            bias = bias.detach().to(_dtype(op, declared, torch.float32), copy=True)
        return op.bind(bias=bias)


def activation_dtype(linear: AnyOperator, wanted: torch.dtype) -> torch.dtype:
    return _dtype(linear, _first(linear), wanted)


def result_dtype(linear: AnyOperator) -> torch.dtype | None:
    """Gives the dtype of a layer's result, if its type is fixed as a float that torch computes with."""
    name = linear._signature.declaration.results[0].type_name
    return _FLOATS.get(str(linear._signature.fixed.get(name, name)))


def _activation_types(linear: AnyOperator, dtype: torch.dtype) -> dict[str, torch.dtype]:
    """Chooses `dtype` for the types of the activations and of the result, where they are open."""
    signature = linear._signature
    names = {_first(linear).type_name, signature.declaration.results[0].type_name}
    return dict.fromkeys(names.intersection(signature.statics), dtype)


def find_format(wanted: object) -> Format:
    if isinstance(wanted, str):
        name = wanted.lower()
        if name not in _LIBRARY:
            raise ArgumentError(f"the library has no encoder for {wanted!r}, only for {', '.join(FORMATS)}")
        return Format(name, *(_library()[op] for op in _LIBRARY[name]))
    match wanted:
        case (Operator() | BoundOperator() as encoder, Operator() | BoundOperator() as linear):
            _check_pair(encoder, linear)
            return Format(encoder.__name__.removesuffix("_encode").removeprefix("encode_"), encoder, linear)
    raise ArgumentError("a format is a name, such as 'q4_0', or a pair of ops, (encode, linear)")


@functools.cache
def _library() -> Module:
    return qcc.load(Path(__file__).with_name("formats.q"))


def _check_pair(encoder: AnyOperator, linear: AnyOperator) -> None:
    encodes, applies = encoder._signature, linear._signature
    if not (encodes.parameters and encodes.results):
        raise ArgumentError(f"{encodes.name} must take the weights, and give their encoding")
    if len(applies.parameters) <= len(encodes.results) or len(applies.results) != 1:
        raise ArgumentError(
            f"{applies.name} must take the activations and then {encodes.name}'s results "
            f"({', '.join(encodes.results)}), and give one result"
        )


def _first(op: AnyOperator) -> ParameterDeclaration:
    return next(param for param in op._signature.declaration.params if param.name not in op._signature.taken)


def _dtype(op: AnyOperator, param: ParameterDeclaration, wanted: torch.dtype) -> torch.dtype:
    """The dtype to pass for `param`: `wanted`, if the op leaves the choice open."""
    declared = str(op._signature.fixed.get(param.type_name, param.type_name))
    return _FLOATS.get(declared, wanted if wanted in _FLOATS.values() else torch.float32)
