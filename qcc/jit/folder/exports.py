"""Which instances of a program's ops a folder holds."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from qcc.ir.errors import CompileError
from qcc.jit.kernels import Instance, Kernels
from qcc.jit.signature import USUAL_TYPES, Static

if TYPE_CHECKING:
    from qcc.frontend import OpDeclaration

_MOST_TYPES_MIXED = 2  # more open types than this all get the same one


class Export(NamedTuple):
    name: str
    instance: Instance
    bound: frozenset[str] = frozenset()


class Skipped(NamedTuple):
    name: str
    reason: str


def spell(kernels: Kernels, instance: Instance, bound: Iterable[str] = ()) -> str:
    """Spells what follows `=` in the export line of an instance."""
    declaration, values = kernels.program.ops[instance.op_name], dict(instance.statics)
    chosen = [
        f"{static.name} = {values[static.name]}"
        for static in declaration.statics
        if values[static.name] != static.default
    ]
    names = [param.name for param in declaration.params if param.name in bound]
    return (
        instance.op_name
        + f"<{', '.join(chosen)}>" * bool(chosen)
        + f" bind({', '.join(names)})" * bool(names)
    )


def choose_exports(kernels: Kernels) -> Iterator[Export | Skipped]:
    """Yields the program's exports or, if it has none, each of its ops as `usual_instances` gives it."""
    program = kernels.program
    for name, export in program.exports.items():
        yield Export(name, kernels.instance(export.op_name, dict(export.statics)), frozenset(export.bound))
    if not program.exports:
        for name in program.own_ops:
            if not name.startswith("_"):
                yield from usual_instances(kernels, program.ops[name], {})


def usual_instances(
    kernels: Kernels, declaration: OpDeclaration, given: Mapping[str, Static]
) -> Iterator[Export | Skipped]:
    """Yields an op with its defaults, and each open type as each of the usual ones that checks."""
    unknown = [
        static for static in declaration.statics if static.default is None and static.name not in given
    ]
    if needed := [static.name for static in unknown if not static.is_type]:
        yield Skipped(declaration.name, f"{needed[0]} has no default, so it needs an export")
        return
    names = [static.name for static in unknown]

    for types in _assignments(len(names)):
        name = "_".join([declaration.name, *types])
        instance = kernels.instance(declaration.name, {**given, **dict(zip(names, types, strict=True))})
        try:
            kernels.op(instance)
        except CompileError as error:
            if not names:
                raise
            yield Skipped(name, str(error).partition("\n")[0])
        else:
            yield Export(name, instance)


def _assignments(count: int) -> Iterator[tuple[str, ...]]:
    if count <= _MOST_TYPES_MIXED:
        return itertools.product(USUAL_TYPES, repeat=count)
    return ((type_,) * count for type_ in USUAL_TYPES)
