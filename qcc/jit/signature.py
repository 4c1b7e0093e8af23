"""Matching Python's arguments to an op's parameters."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qcc.ir.errors import ArgumentError
from qcc.ir.misspellings import closest
from qcc.ir.types import BUILTIN_TYPES, Type
from qcc.jit.arrays import Given
from qcc.jit.dtypes import type_of_dtype

if TYPE_CHECKING:
    from qcc.frontend import OpDeclaration, ParameterDeclaration

Static = int | str
Statics = tuple[tuple[str, Static], ...]

USUAL_TYPES = ("f32", "f16", "bf16")  # what a type parameter is guessed to be, before any call
_PACKED_BY_QCC = {"int2": "i2", "uint2": "u2", "int4": "i4", "uint4": "u4", "float4_e2m1fn": "e2m1"}


def freeze(statics: Mapping[str, Static]) -> Statics:
    return tuple(sorted(statics.items()))


def suggestion(name: str, known: Iterable[str]) -> str:
    close = closest(name, known)
    return f"; did you mean {close}?" if close else ""


class Matched(NamedTuple):
    values: dict[str, Any]  # the parameters and results that were given, and are not None
    statics: dict[str, Static]


@dataclass(frozen=True)
class Signature:
    """A declaration, less the parameters in `taken` and the compile-time parameters in `fixed`."""

    name: str
    declaration: OpDeclaration
    fixed: Mapping[str, Static]
    taken: frozenset[str] = frozenset()

    @property
    def parameters(self) -> list[str]:
        return [param.name for param in self.declaration.params if param.name not in self.taken]

    @property
    def statics(self) -> list[str]:
        return [static.name for static in self.declaration.statics if static.name not in self.fixed]

    @property
    def results(self) -> list[str]:
        return [result.name for result in self.declaration.results]

    def match(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Matched:
        parameters = self.parameters
        if len(args) > len(parameters):
            raise ArgumentError(
                f"{len(args)} arguments were given, but it takes only {', '.join(parameters)}"
            )
        values = dict(zip(parameters, args, strict=False))
        for name in values.keys() & kwargs.keys():
            raise ArgumentError(f"{name} was given twice, by position and by name")
        named, statics = self.match_names({name: kwargs[name] for name in kwargs if name != "out"})
        values |= named | self._match_out(kwargs.get("out"))
        values = {name: value for name, value in values.items() if value is not None}
        required = [param.name for param in self.declaration.params if not param.has_default]
        if missing := [name for name in required if name not in values and name not in self.taken]:
            raise ArgumentError(f"missing the argument{'s' * (len(missing) > 1)} {', '.join(missing)}")
        return Matched(values, statics)

    def match_names(self, kwargs: Mapping[str, Any]) -> Matched:
        """Sorts keyword arguments into parameters, `None`s included, and compile-time parameters."""
        values, statics = {}, dict(self.fixed)
        for name, value in kwargs.items():
            if name in self.parameters:
                values[name] = value
            elif name in self.taken:
                raise ArgumentError(f"{name} is already bound")
            elif name not in self.statics and name not in self.fixed:
                raise self.unknown(name)
            elif value is not None and statics.setdefault(name, _static(name, value)) != _static(name, value):
                raise ArgumentError(f"{name} is already fixed as {statics[name]}")
        return Matched(values, statics)

    def unknown(self, name: str) -> ArgumentError:
        known = self.parameters + self.statics
        hint = suggestion(name, known) or f"; it takes {', '.join(known) or 'none'}"
        return ArgumentError(f"there is no parameter {name}{hint}")

    def check_bindable(self, values: Mapping[str, Any]) -> None:
        for param in self.declaration.params:
            if param.name in values and param.inout:
                raise ArgumentError(f"{param.name} is inout, so it cannot be bound")
            if param.name in values and values[param.name] is None and not param.has_default:
                raise ArgumentError(f"{param.name} has no default, so it cannot be None")

    def infer_types(self, statics: Mapping[str, Static], arrays: Mapping[str, Given]) -> dict[str, str]:
        """Finds the argument that gives each type that is not in `statics`. Tensors come first."""
        declared = (*self.declaration.params, *self.declaration.results)
        open_types = {static.name for static in self.declaration.statics} - statics.keys()
        givers: dict[str, str] = {}
        for param in sorted(declared, key=lambda param: param.is_scalar):
            if param.type_name in open_types and param.name in arrays:
                givers.setdefault(param.type_name, param.name)
        return givers

    def type_from(self, static_name: str, name: str, given: Given, chosen: Mapping[str, Static]) -> Static:
        """Names an array's type. `uint8` stands for many, so the default is taken if it is one of them."""
        default = next(static.default for static in self.declaration.statics if static.name == static_name)
        if default is not None:
            builtin = BUILTIN_TYPES.get(str(self._values(chosen)[static_name]))
            if given.holds(builtin) if builtin else given.dtype_name in ("uint8", "uint16"):
                return default
        if packed := _PACKED_BY_QCC.get(given.dtype_name):
            raise ArgumentError(
                f"{name} has the dtype {given.dtype_name}, a byte an element; pack its codes into uint8 "
                f"along the last axis, lowest bits first, and pass {static_name}={packed!r}"
            )
        if given.type is None:
            nearest = BUILTIN_TYPES["i64" if "int" in given.dtype_name else "f32"]
            advice = given.family.cast_advice(name, nearest)
            raise ArgumentError(
                f"{name} has the dtype {given.dtype_name}, which is no type of qcc's; use {advice}"
            )
        return given.type.name

    def _values(self, chosen: Mapping[str, Static]) -> dict[str, Static | None]:
        """Gives each choice, or else the default, which may name an earlier one as in `<X, Y = X>`."""
        values: dict[str, Static | None] = {}
        for static in self.declaration.statics:
            value = chosen.get(static.name, static.default)
            values[static.name] = values.get(str(value), value) if value == static.default else value
        return values

    def for_inspect(self) -> inspect.Signature:
        """Gives the signature for `help`. A name that is a keyword of Python gets a `_` after it."""
        parameter, shown = inspect.Parameter, []
        declared = {param.name: param for param in self.declaration.params}
        for name in self.parameters:
            default = _shown_default(declared[name])
            shown.append(parameter(_shown(name), parameter.POSITIONAL_OR_KEYWORD, default=default))
        if self.results:
            shown.append(parameter("out", parameter.KEYWORD_ONLY, default=None))
        for static in self.declaration.statics:
            if static.name not in self.fixed:
                shown.append(parameter(_shown(static.name), parameter.KEYWORD_ONLY, default=static.default))
        # Python's own rules are stricter: here a parameter without a default may follow one with.
        return inspect.Signature(shown, __validate_parameters__=False)

    def _match_out(self, out: Any) -> dict[str, Any]:
        if out is None:
            return {}
        results = self.results
        outs = out if isinstance(out, tuple | list) else (out,)
        if not results:
            raise ArgumentError("it has no results, so it takes no out")
        if len(outs) != len(results):
            raise ArgumentError(f"out must have an array, or None, for each of ({', '.join(results)})")
        return dict(zip(results, outs, strict=True))


def _shown_default(param: ParameterDeclaration) -> object:
    """`None` stands for a tensor's default, and for one that has to be worked out."""
    if not param.has_default:
        return inspect.Parameter.empty
    return param.default if param.is_scalar else None


def _shown(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def _static(name: str, value: Any) -> Static:
    """Reads an integer, or the name of a type, a `fn` or an op. A dtype names its type."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Type):
        return value.name
    if isinstance(value, int | np.integer):
        return int(value)
    is_numpy = isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))
    type_ = type_of_dtype(np.dtype(value).name if is_numpy else str(value).removeprefix("torch."))
    if type_ is None:
        raise ArgumentError(f"{name} must be an integer, a dtype, or a name such as 'f16', not {value!r}")
    return type_.name
