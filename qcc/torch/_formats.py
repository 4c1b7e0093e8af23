"""A weight format as a pair of ops: an encoder, and a linear layer that takes the encoder's results."""

from __future__ import annotations

import functools
from collections.abc import Mapping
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
# Activations are quantized wherever that makes the products integers.
_LIBRARY = {
    **{
        name: (f"{name}_encode", f"{name}_linear_int8")
        for name in ("q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "tq2_0", "mxfp4")
    },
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

    def activation_dtype(self, wanted: torch.dtype) -> torch.dtype:
        return _dtype(self.linear, _first(self.linear), wanted)

    def bind(
        self, parts: Mapping[str, torch.Tensor], bias: torch.Tensor | None, rows: int, dtype: torch.dtype
    ) -> BoundOperator:
        """The layer for activations like `dtype`. It adds `bias` only if it `takes_bias`."""
        signature, dtype = self.linear._signature, self.activation_dtype(dtype)
        declared = {param.name: param for param in signature.declaration.params}
        open_types = {_first(self.linear).type_name, signature.declaration.results[0].type_name}
        arguments: dict[str, object] = dict.fromkeys(open_types.intersection(signature.statics), dtype)
        if self.takes_bias:
            if bias is None and not declared["bias"].has_default:
                bias = torch.full((rows,), -0.0)
            arguments["bias"] = (
                bias if bias is None else bias.to(_dtype(self.linear, declared["bias"], dtype))
            )
        return self.linear.bind(**parts, **arguments)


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
