"""Finding a format: by its name in the library, in a `.q` file, from its ops, or from its description."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import qcc
from qcc.ir.errors import ArgumentError
from qcc.jit.module import Module
from qcc.jit.operator import BoundOperator, Operator
from qcc.torch._formats import DESCRIPTION_VERSION, ROLES, Format
from qcc.torch._programs import restore_op
from qcc.torch._shapes import AnyOperator

FormatLike = str | os.PathLike[str] | Format | tuple[AnyOperator, ...] | Mapping[str, Any]

_GGUF = (
    *("q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "tq2_0", "tq1_0", "mxfp4"),
    *("q6_k", "q5_k", "q4_k", "q3_k", "q2_k", "iq4_nl", "iq4_xs"),
)
FORMATS = (*_GGUF, "nvfp4", "nf4", "mxfp6", "mxfp8", "fp8_block")
# These fit any shape. A write that a layer's format would lose moves the layer to one of them.
WIDE_FORMATS = ("int8", "f16")
# From the fewest bits to the most.
FALLBACKS = ("iq4_nl", "q5_0", "q8_0", "int8")


class _LibraryFormat(Format):
    """Its name is enough to store it."""

    def describe(self) -> dict[str, Any]:
        return {"version": DESCRIPTION_VERSION, "name": self.name}

    def __reduce__(self) -> tuple[Any, ...]:
        return find_format, (self.name,)


def find_format(wanted: FormatLike) -> Format:
    """Takes a name, a file as in "bell.q" or "two.q:bell", ops `(encode, linear)`, or a description."""
    match wanted:
        case Format():
            return wanted
        case str() if wanted.lower() in (*FORMATS, *WIDE_FORMATS):
            return _library_format(wanted.lower())
        case str() if not re.search(r"\.q(:|$)", wanted, re.IGNORECASE):
            raise ArgumentError(f"the library has no encoder for {wanted!r}, only for {', '.join(FORMATS)}")
        case str() | os.PathLike():
            return _format_in_file(os.fspath(wanted))
        case Mapping():
            return _restore(wanted)
        case (*ops,) if len(ops) in (2, 3) and all(isinstance(op, Operator | BoundOperator) for op in ops):
            return _format_of_ops(*ops)
    raise ArgumentError("a format is a name, such as 'q4_0', a .q file, or a pair of ops, (encode, linear)")


def formats_in(path: str | os.PathLike[str]) -> list[Format]:
    """Gives the formats that a file declares, each as ops NAME_encode and NAME_linear_int8 or NAME_linear."""
    ops = qcc.load(path)
    program = ops.__kernels__.program
    encoders = [op for op in (*program.own_ops, *program.exports) if op.endswith("_encode") and op[0] != "_"]
    if not encoders:
        raise ArgumentError(f"{os.fspath(path)} has no op NAME_encode")
    formats = []
    for name in (op.removesuffix("_encode") for op in encoders):
        linear = _find(ops, f"{name}_linear_int8") or _find(ops, f"{name}_linear")
        if not linear:
            raise ArgumentError(
                f"{os.fspath(path)} has {name}_encode, but no {name}_linear_int8 or {name}_linear"
            )
        formats.append(_format_of_ops(ops[f"{name}_encode"], linear))
    return formats


def _format_in_file(wanted: str) -> Format:
    path, _, name = (wanted, "", "") if wanted.lower().endswith(".q") else wanted.rpartition(":")
    formats = {format.name: format for format in formats_in(path)}
    if name in formats or (not name and len(formats) == 1):
        return formats[name or next(iter(formats))]
    raise ArgumentError(f"{path} has {', '.join(formats)}; name one, as in {path}:{next(iter(formats))}")


def _format_of_ops(encoder: AnyOperator, linear: AnyOperator, decoder: AnyOperator | None = None) -> Format:
    """Finds the ops NAME_decode and NAME_feedback beside an encoder NAME_encode."""
    name = encoder.__name__.removesuffix("_encode").removeprefix("encode_")
    ops = encoder._module if isinstance(encoder, Operator) else None
    if not isinstance(ops, Module):
        return Format(name, linear, encoder, decoder)
    found = _find(ops, f"{name}_decode")
    if found and len(found._signature.parameters) != len(encoder._signature.results):
        found = None
    # A file's own `q4_0_encode` need not write what the library's `q4_0_feedback` does.
    own = {*ops.__kernels__.program.own_ops, *ops.__kernels__.program.exports}
    found, feedback = (
        op if op and (op.__name__ in own) == (encoder.__name__ in own) else None
        for op in (found, _find(ops, f"{name}_feedback"))
    )
    return Format(name, linear, encoder, decoder or found, feedback)


def _find(ops: Module, name: str) -> Operator | None:
    return ops[name] if name in ops else None  # noqa: SIM401


@functools.cache
def _library() -> Module:
    return qcc.load(Path(__file__).with_name("formats.q"))


@functools.cache
def _library_format(name: str) -> Format:
    ops = _library()
    # Activations are quantized wherever that makes the products integers.
    linear = ops[f"{name}_linear_int8" if name in (*_GGUF, "nvfp4") else f"{name}_linear"]
    encoder = ops["nvfp4_scaled_encode" if name == "nvfp4" else f"{name}_encode"]
    return _LibraryFormat(name, linear, encoder, ops[f"{name}_decode"], _find(ops, f"{name}_feedback"))


def _restore(description: Mapping[str, Any]) -> Format:
    if "version" not in description:
        raise ArgumentError("this is no description of a format; give formats for layers as overrides=")
    if description["version"] != DESCRIPTION_VERSION:
        raise ArgumentError(f"the format was stored by a newer qcc, in version {description['version']}")
    match description:
        case {"name": str(name), "parts": list(parts), "ops": {"linear": _} as stored, "programs": programs}:
            ops = {role: restore_op(stored[role], programs) for role in ROLES if role in stored}
            return Format(name, parts=list(map(str, parts)), **ops)
        case {"name": str(name)} if name in (*FORMATS, *WIDE_FORMATS) and "ops" not in description:
            return _library_format(name)
    raise ArgumentError(f"the stored format {description.get('name')!r} is damaged, or from a newer qcc")
