"""Other tools' layouts as formats. They have no encoder."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import qcc
from qcc.torch import Format

if TYPE_CHECKING:
    from qcc.jit.module import Module


@functools.cache
def ops() -> Module:
    return qcc.load(Path(__file__).with_name("formats.q"))


@functools.cache
def foreign_format(prefix: str, parts: tuple[str, ...], int8: bool, **parameters: int | str | None) -> Format:
    """Makes a format of the ops that start with `prefix`. With `int8`, its layer quantizes the activations.

    Each op is bound to the `parameters` that it has. The format's name tells all of these choices.
    """

    def bound(name: str) -> qcc.BoundOperator:
        signature = ops()[name]._signature
        own = {*signature.statics, *signature.parameters}
        return ops()[name].bind(**{key: value for key, value in parameters.items() if key in own})

    words = [f"{key}{value}".replace("-1", "all") for key, value in parameters.items()]
    name = "_".join([prefix, *words, *["int8"] * int8]).lower()
    linear = bound(f"{prefix}_linear_int8" if int8 else f"{prefix}_linear")
    return Format(name, linear, decoder=bound(f"{prefix}_decode"), parts=parts)
