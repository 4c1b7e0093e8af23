"""The C functions of a library: their names, and the parameters that each takes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from qcc.codegen.names import safe_name
from qcc.ir.dimensions import dims_given
from qcc.ir.errors import ArgumentError
from qcc.ir.expr import Expr, Kind
from qcc.ir.tensor import Op, Tensor
from qcc.ir.traverse import walk
from qcc.ir.types import F32, IntType, Type

STATUSES = ("OK", "BAD_ARGUMENT", "OUT_OF_BOUNDS", "OUT_OF_MEMORY", "UNSUPPORTED_CPU")  # from 0, for good
_OWN_NAMES = ("status", "options", "task", "target", "last_error")
_CPP_KEYWORDS = """
    catch class co_await co_return co_yield concept const_cast consteval constinit contract_assert decltype
    delete dynamic_cast explicit export friend mutable namespace new noexcept operator private protected
    public reinterpret_cast requires static_cast template this throw try typeid typename using virtual
"""
_LIBRARY_NAME = re.compile(r"(?!(?i:qcc|vec)(?:_|$))[A-Za-z][A-Za-z0-9_]*")
LONGEST_LIBRARY_NAME = 100


def element_type(type_: Type) -> str:
    """Return the C type of an element. A type that C cannot name crosses as codes, a packed one as bytes."""
    if type_ == F32:
        return "float"
    is_signed = isinstance(type_, IntType) and type_.signed and not type_.is_packed
    return f"{'' if is_signed else 'u'}int{max(type_.storage_bits, 8)}_t"


def is_pointer(tensor: Tensor) -> bool:
    return tensor.rank > 0 or tensor.is_output


class Parameter(NamedTuple):
    """An argument of the op, or with no `tensor` a dimension."""

    name: str
    c_name: str
    tensor: Tensor | None

    @property
    def declaration(self) -> str:
        if self.tensor is None:
            return f"int64_t {self.c_name}"
        element = element_type(self.tensor.type)
        if not is_pointer(self.tensor):
            return f"{element} {self.c_name}"
        return f"{'' if self.tensor.is_output else 'const '}{element} *{self.c_name}"


@dataclass(frozen=True, eq=False)
class Function:
    """One instance of an op. If some parameters are `bound`, it is three functions and a handle's type."""

    library: str
    export: str
    op: Op
    bound: frozenset[str]
    spelling: str  # what follows `=` in its export line
    doc: str
    fillers: Mapping[str, int]  # for each tensor that may be NULL, eight bytes of its default

    @property
    def name(self) -> str:
        return f"{self.library}_{self.export}"

    @property
    def c_names(self) -> list[str]:
        suffixes = ("", "_prepare", "_release", "_bound") if self.bound else ("",)
        return [self.name + suffix for suffix in suffixes]

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The dimensions, then the op's arguments."""
        dims = dict.fromkeys(size.name for size in dims_given(self.op.params))
        taken = {"options", "bound", *_CPP_KEYWORDS.split(), *self.c_names, *_own_names(self.library)}
        parameters = []
        for name, tensor in [*dims.items(), *((tensor.name, tensor) for tensor in self.op.arguments)]:
            c_name = safe_name(name)
            while c_name in taken:
                c_name += "_"
            taken.add(c_name)
            parameters.append(Parameter(name, c_name, tensor))
        return parameters

    @cached_property
    def prepared(self) -> list[Parameter]:
        """What `prepare` takes: the bound arguments, and all that their shapes depend on."""
        tensors = [tensor for tensor in self.op.params if tensor.name in self.bound]
        names = self.bound | _names_in(size for tensor in tensors for size in tensor.shape)
        by_name = {parameter.name: parameter for parameter in self.parameters}
        return [by_name[name] for name in dict.fromkeys([*_lone_dims(tensors), *by_name]) if name in names]

    @property
    def remembered(self) -> list[Parameter]:
        """The numbers that the handle keeps, so that no call has to repeat them."""
        return [each for each in self.prepared if each.tensor is None or not is_pointer(each.tensor)]

    @property
    def passed(self) -> list[Parameter]:
        known = self.bound | {parameter.name for parameter in self.remembered}
        return [parameter for parameter in self.parameters if parameter.name not in known]

    def prototype(self, suffix: str = "") -> tuple[str, list[str]]:
        """Return the text up to the opening bracket, and the parameters."""
        handle, options = f"{self.name}_bound", f"const {self.library}_options *options"
        if suffix == "_release":
            return f"void {self.name}_release(", [f"{handle} *bound"]
        if suffix == "_prepare":
            items = [*(parameter.declaration for parameter in self.prepared), f"{handle} **bound"]
        else:
            items = [f"const {handle} *bound"] if self.bound else []
            items += [parameter.declaration for parameter in self.passed]
        return f"{self.library}_status {self.name}{suffix}(", [*items, options]


def _lone_dims(tensors: Iterable[Tensor]) -> list[str]:
    """C takes dimensions in the order in which they stand alone in shapes, which no rewriting can change."""
    return [size.name for tensor in tensors for size in tensor.shape if size.kind is Kind.DIM]


def _names_in(sizes: Iterable[Expr]) -> set[str]:
    leaves = [node for node in walk(*sizes) if node.kind in (Kind.DIM, Kind.LOAD)]
    return {leaf.name if leaf.kind is Kind.DIM else leaf.tensor.name for leaf in leaves}


def _own_names(library: str) -> list[str]:
    return [f"{library}_{name}" for name in _OWN_NAMES] + [f"{library.upper()}_{name}" for name in STATUSES]


def is_library_name(name: str) -> bool:
    return len(name) <= LONGEST_LIBRARY_NAME and bool(_LIBRARY_NAME.fullmatch(name))


def public_names(library: str, functions: Sequence[Function], internal: Iterable[str]) -> list[str]:
    """Return all that the header declares. No two may be the same, and none may be among `internal`."""
    names = [*_own_names(library), *(name for function in functions for name in function.c_names)]
    uses = Counter([*names, *set(internal)])
    for name in names:
        if uses[name] > 1:
            raise ArgumentError(
                f"the C name {name} would have two meanings; export the op under another name, or choose "
                "another name for the library with --name"
            )
    return names
