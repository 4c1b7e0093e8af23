"""Other tools' layouts as formats. They have no encoder."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

import qcc
from qcc.torch import FORMATS, Format, find_format

if TYPE_CHECKING:
    from qcc.jit.module import Module
    from qcc.jit.operator import BoundOperator


@functools.cache
def ops() -> Module:
    return qcc.load(Path(__file__).with_name("formats.q"))


@functools.cache
def foreign_format(prefix: str, parts: tuple[str, ...], int8: bool, **parameters: int | str | None) -> Format:
    """Makes a format of the ops that start with `prefix`. With `int8`, its layer quantizes the activations.

    The format's name tells all of these choices.
    """
    words = [
        f"{key}{value}".replace("-1", "all").replace("None", "less") for key, value in parameters.items()
    ]
    name = "_".join([prefix, *words, _activations(int8)]).lower()
    linear, decoder = (_bound(op, parameters) for op in (_linear(prefix, int8), f"{prefix}_decode"))
    return Format(name, linear, decoder=decoder, parts=parts)


def gguf_format(kind: GGMLQuantizationType, int8: bool) -> Format:
    prefix = kind.name.lower()
    return find_format(prefix) if int8 and prefix in FORMATS else foreign_format(prefix, ("w",), int8)


@functools.cache
def reordered_format(kind: GGMLQuantizationType, int8: bool, axis: str) -> Format:
    """Makes the format of GGUF's blocks with an order for their "rows" or "columns"."""
    prefix, (weights, size) = kind.name.lower(), GGML_QUANT_SIZES[kind]
    parameters = {"LINEAR": _linear(prefix, int8), "DECODE": f"{prefix}_decode", "G": weights, "BYTES": size}
    linear, decoder = (_bound(f"reordered_{axis}_{role}", parameters) for role in ("linear", "decode"))
    return Format(f"{prefix}_{axis}_{_activations(int8)}", linear, decoder=decoder, parts=("w", "order"))


def _linear(prefix: str, int8: bool) -> str:
    return f"{prefix}_linear_int8" if int8 else f"{prefix}_linear"


def _activations(int8: bool) -> str:
    return "int8" if int8 else "float"


def _bound(name: str, parameters: Mapping[str, object]) -> BoundOperator:
    """Binds an op to those of the parameters that it has."""
    op = ops()[name]
    own = {*op._signature.statics, *op._signature.parameters}
    return op.bind(**{key: value for key, value in parameters.items() if key in own})
