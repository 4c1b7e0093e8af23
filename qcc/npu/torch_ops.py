"""Importing this makes the operators `torch.library` custom ops, in `torch.ops.qcc_npu`.

The functions of `qcc.npu` import it themselves when they are traced. Torch cannot trace a custom op that
returns an argument, so here they return only their new tensors.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.library import Library

from qcc.jit.torch_calls import refuse_gradients, tensors_in
from qcc.jit.torch_marks import references_to
from qcc.npu._definition import DEFINITIONS, Definition, as_upstream, torch_tensors
from qcc.npu._errors import invalid
from qcc.npu._plan import Result
from qcc.npu._weights import lent_to_torch

__all__: list[str] = []

_SCHEMA_TYPES = {
    "Tensor": "Tensor",
    "Sequence[Tensor]": "Tensor[]",
    "Sequence[int]": "int[]",
    "Sequence[bool]": "bool[]",
    "Size": "SymInt",
    "Sequence[Size]": "SymInt[]",
    "TypeCode": "int?",
    **{name: name for name in ("int", "float", "bool", "str")},
}
_TENSOR_OR_LIST = "Tensor | Sequence[int] | None"
_libraries: list[Library] = []  # a library's ops last as long as it does


def _argument(parameter: inspect.Parameter, updates: tuple[str, ...], takes_list: bool) -> str:
    annotation = parameter.annotation
    if annotation == _TENSOR_OR_LIST:
        annotation = "Sequence[int] | None" if takes_list else "Tensor | None"
    kind = _SCHEMA_TYPES[annotation.removesuffix(" | None")] + "?" * annotation.endswith(" | None")
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    kind = _written(parameter.name, updates) if parameter.name in updates else kind
    return f"{kind} {parameter.name}{default}"


def _written(name: str, updates: tuple[str, ...]) -> str:
    return f"Tensor({'ab'[updates.index(name)]}!)"


def _schemas(definition: Definition) -> Iterator[tuple[str, str]]:
    """Gives each overload's name and arguments. As upstream, `List` takes integers for a tensor."""
    parameters = definition.signature.parameters.values()
    has_list_form = any(parameter.annotation == _TENSOR_OR_LIST for parameter in parameters)
    for takes_list in (False, True) if has_list_form else (False,):
        arguments = [_argument(each, definition.updates, takes_list) for each in parameters]
        positional = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        if positional < len(arguments):
            arguments.insert(positional, "*")
        yield definition.name + ".List" * takes_list, ", ".join(arguments)


def _empty(result: Result | None, like: torch.Tensor) -> Any:
    if result is None:
        return None
    shape = [torch.library.get_ctx().new_dynamic_size() if size is None else size for size in result.shape]
    return Result(tuple(shape), result.type).empty(like)


def _held_by_dispatcher(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The dispatcher holds each argument once for the CPU's kernel, and again if autograd's has run."""
    kernels = 1 if torch.is_inference_mode_enabled() else 2
    return tensors * min(kernels, *map(references_to, tensors))


def _define(library: Library, definition: Definition) -> None:
    def run(*args: Any, **kwargs: Any) -> Any:
        token = lent_to_torch.set(lambda: _held_by_dispatcher(tensors_in((args, kwargs))))
        try:
            return definition.run(args, kwargs)
        finally:
            lent_to_torch.reset(token)

    def predict(*args: Any, **kwargs: Any) -> Any:
        given = definition.bind(args, kwargs)
        results = definition.rules(**given).results
        (_, first), *others = torch_tensors(given)
        for name, tensor in others:
            if tensor.device != first.device:
                raise invalid(name, f"on {first.device}, like the first tensor", f"one on {tensor.device}")
        if definition.returns == "()":
            return None
        if isinstance(results, Result):
            return _empty(results, first)
        return type(results)(_empty(result, first) for result in results)

    for name, arguments in _schemas(definition):
        library.define(f"{name}({arguments}) -> {definition.returns}", tags=(torch.Tag.pt2_compliant_tag,))
        library.impl(name, run, "CPU")
        packet = getattr(getattr(torch.ops, library.ns), definition.name)
        refuse_gradients(library, getattr(packet, name.partition(".")[2] or "default"), definition.name)
        torch.library.register_fake(f"{library.ns}::{name}", predict, lib=library)


def _call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return getattr(torch.ops.qcc_npu, name)(*args, **kwargs)


def _library(namespace: str) -> Library:
    _libraries.append(Library(namespace, "FRAGMENT"))
    return _libraries[-1]


def _define_returning(library: Library, definition: Definition) -> None:
    """Tracers look inside this op, and find the one that returns only new tensors."""
    finish, new = as_upstream(definition), definition.returns.strip("()")
    returns = [
        *(_written(name, definition.updates) for name in definition.returned),
        new,
        *["int"] * definition.zeros,
    ]

    def run(*args: Any, **kwargs: Any) -> Any:
        return finish(_call(definition.name, args, kwargs), args, kwargs)

    for name, arguments in _schemas(definition):
        library.define(f"{name}({arguments}) -> ({', '.join(filter(None, returns))})")
        library.impl(name, run, "CompositeImplicitAutograd")


def _define_as_upstream() -> None:
    """Adds the operators under the names that `torch_npu` gives them."""
    library = _library("npu")
    for definition in DEFINITIONS.values():
        (_define_returning if definition.returned or definition.zeros else _define)(library, definition)
    _define(_library("atb"), DEFINITIONS["_npu_quant_rms_norm"])


_own = _library("qcc_npu")
for _definition in DEFINITIONS.values():
    _define(_own, _definition)
