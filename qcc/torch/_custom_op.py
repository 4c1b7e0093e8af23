"""Ops as `torch.library` custom ops."""

from __future__ import annotations

import functools
import hashlib
import itertools
import keyword
import threading
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import torch

from qcc.ir.errors import ArgumentError
from qcc.ir.types import BUILTIN_TYPES, IntType
from qcc.jit.signature import Signature, suggestion
from qcc.jit.torch_calls import refuse_gradients
from qcc.torch._shapes import AnyOperator, empty_results, known_of

if TYPE_CHECKING:
    from qcc.frontend import ParameterDeclaration

# Words that torch's schemas and generated code cannot have as names, beside Python's.
_RESERVED = {"self", "NoneType", "Ellipsis"}

_registered: dict[tuple[AnyOperator, str | None, frozenset[str]], Any] = {}
_lock = threading.Lock()


def custom_op(op: AnyOperator, name: str | None = None, *, tensor_scalars: Collection[str] = ()) -> Any:
    """Registers `op` with torch, for `torch.compile` and its kin, and gives the overload.

    It takes the op's own arguments, but no `out`. `name` is as in "mylib::norm". The scalar parameters in
    `tensor_scalars` take tensors of one element, and the others take numbers.
    """
    if not isinstance(op, AnyOperator):
        raise ArgumentError(f"custom_op takes an op, such as ops.linear, not {type(op).__name__}")
    scalars = [param.name for param in _params(op._signature) if param.is_scalar]
    for unknown in sorted(set(tensor_scalars) - set(scalars)):
        raise ArgumentError(f"{op.__name__} has no scalar {unknown}{suggestion(unknown, scalars)}")
    key = op, name, frozenset(tensor_scalars)
    with _lock:
        if key not in _registered:
            schema = _schema(op._signature, key[2])
            _registered[key] = _register(op, _checked(name) if name else _free_name(op, schema), schema)
        return _registered[key]


def _register(op: AnyOperator, name: str, schema: str) -> Any:
    signature = op._signature
    parameters = signature.parameters
    statics = {_spelling(static): static for static in signature.statics}

    def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(parameters, args, strict=False)) | {statics[key]: kwargs[key] for key in kwargs}

    def run(*args: Any, **kwargs: Any) -> Any:
        named = {statics[key]: value for key, value in kwargs.items()}
        if signature.results and not any(isinstance(value, torch.Tensor) for value in args):
            named["out"] = tuple(empty_results(op, by_name(args, kwargs)))  # or they would be NumPy's
        return op(*args, **named)

    def predict(*args: Any, **kwargs: Any) -> Any:
        with op._named_errors():
            results = empty_results(op, by_name(args, kwargs))
        return tuple(results) if len(results) > 1 else results[0] if results else None

    updated = [_spelling(param.name) for param in _params(signature) if param.inout]
    definition = torch.library.custom_op(name, run, mutates_args=updated, schema=schema)
    definition.register_fake(predict)
    namespace, _, local = name.partition("::")
    overload = getattr(getattr(torch.ops, namespace), local).default
    refuse_gradients(_library(namespace), overload, op.__name__)
    return overload


@functools.cache  # a library's kernels last as long as it does
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "FRAGMENT")


def _params(signature: Signature) -> list[ParameterDeclaration]:
    return [param for param in signature.declaration.params if param.name not in signature.taken]


def _spelling(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name in _RESERVED else name


def _schema(signature: Signature, tensor_scalars: Collection[str]) -> str:
    arguments = list(_positional(_params(signature), tensor_scalars))
    statics = [static for static in signature.declaration.statics if static.name not in signature.fixed]
    arguments += ["*"] * bool(statics)
    for static in statics:
        is_name = static.is_type or not (static.is_integer or static.default is None)
        arguments.append(f"{'str' if is_name else 'int'}? {_spelling(static.name)}=None")
    results = ", ".join(["Tensor"] * len(signature.results))
    return f"({', '.join(arguments)}) -> {results if len(signature.results) == 1 else f'({results})'}"


def _positional(params: list[ParameterDeclaration], tensor_scalars: Collection[str]) -> Iterator[str]:
    for position, param in enumerate(params):
        if param.inout:
            kind = f"Tensor(a{position}!)"
        elif not param.is_scalar or param.name in tensor_scalars:
            kind = "Tensor"
        else:
            kind = "SymInt" if isinstance(BUILTIN_TYPES.get(param.type_name), IntType) else "Scalar"
        # A schema's defaults must come last. Before that, one is asked for with `None`.
        may_be_left_out = all(later.has_default for later in params[position:])
        yield f"{kind}{'?' * param.has_default} {_spelling(param.name)}{'=None' * may_be_left_out}"


def _is_taken(name: str) -> bool:
    namespace, _, local = name.partition("::")
    return hasattr(getattr(torch.ops, namespace), local)


def _checked(name: str) -> str:
    parts = name.split("::")
    if len(parts) != 2 or not all(part.isascii() and part.isidentifier() for part in parts):
        raise ArgumentError(f"a custom op's name must be like 'mylib::norm', not {name!r}")
    if _is_taken(name):
        raise ArgumentError(f"torch already has an op {name}")
    return name


def _free_name(op: AnyOperator, schema: str) -> str:
    """Torch caches graphs on disk by their ops' names, so a name covers all that decides shapes."""
    texts = list(op._kernels.program.sources.values())
    known = known_of(op)
    facts = [sorted(part.items()) for part in (op._signature.fixed, known.shapes, known.scalars, known.dims)]
    digest = hashlib.sha256(repr((texts, schema, facts)).encode()).hexdigest()[:10]
    names = (f"qcc::{op.__name__}_{digest}_{count}" for count in itertools.count())
    return next(name for name in names if not _is_taken(name))
