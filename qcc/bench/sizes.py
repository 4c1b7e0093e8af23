"""Values for the dimensions that the user left open."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping

from qcc.ir.analysis.conditions import conjuncts
from qcc.ir.errors import ArgumentError
from qcc.ir.expr import Expr, Kind
from qcc.ir.interpreter import evaluate
from qcc.ir.tensor import Op
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, IntType
from qcc.jit.sizes import inputs_of, name_of

_USUAL_ELEMENTS, _USUAL_SCALAR = 1 << 20, 32
_NO_SIZE = ", but a scalar is timed at its default, or else at 1"


def size_names(op: Op) -> list[str]:
    """Gives the dimensions, and the integer scalars without a default that shapes and `require`s use."""
    roots = [size for tensor in op.arguments for size in tensor.shape] + [c.condition for c in op.requires]
    leaves = [leaf for root in roots for leaf in inputs_of(root)]
    return list(dict.fromkeys(name_of(leaf) for leaf in leaves if _is_size(leaf)))


def _is_size(leaf: Expr) -> bool:
    if leaf.kind is Kind.DIM:
        return True
    return isinstance(leaf.type, IntType) and leaf.type != BOOL and leaf.tensor.default is None


def value_of(expr: Expr, numbers: Mapping[str, int]) -> int:
    """Evaluates `expr` on dimensions and integer scalars. Any other scalar is its default, or 1."""
    scalars = [leaf.tensor for leaf in inputs_of(expr) if leaf.kind is Kind.LOAD]
    ones = {tensor.name: 1 for tensor in scalars if tensor.default is None}
    return int(evaluate(expr, numbers, {**ones, **numbers}))


def choose_sizes(op: Op, given: Mapping[str, int]) -> dict[str, int]:
    """Fills in `given` with a power of two, for a million elements a tensor, and meets the `require`s."""
    free = [name for name in size_names(op) if name not in given]
    shapes = [t.shape for t in op.arguments if any(_names(size) & {*free} for size in t.shape)]
    scalars = {tensor.name: _USUAL_SCALAR for tensor in op.params}
    for power in range(20, -1, -1):
        usual = {name: min(1 << power, scalars.get(name, 1 << power), _highest(op, name)) for name in free}
        sizes = {**given, **usual}
        if all(math.prod(value_of(size, sizes) for size in shape) <= _USUAL_ELEMENTS for shape in shapes):
            break
    checks = {part: check for check in op.requires for part in conjuncts(check.condition)}
    conditions = sorted(checks, key=lambda condition: len(_names(condition) & {*free}))
    for position, condition in enumerate(conditions):
        if value_of(condition, sizes):
            continue
        changes = sorted(
            (abs(math.log2(value / sizes[name])), value, name)
            for name in _names(condition) & {*free}
            for value in set(_proposals(condition, name, sizes))
            if 0 < value <= _highest(op, name)
        )
        for _, value, name in changes:
            if all(value_of(earlier, {**sizes, name: value}) for earlier in conditions[: position + 1]):
                sizes[name] = value
                break
        else:
            tried = ", ".join(f"{name}={sizes[name]}" for name in sizes if name in _names(condition))
            advice = f" for {tried}; choose others with --size" if tried else _NO_SIZE
            raise ArgumentError(checks[condition].message + advice)
    return sizes


def _names(expr: Expr) -> set[str]:
    return set(map(name_of, inputs_of(expr)))


def _highest(op: Op, name: str) -> int:
    types = [t.type for t in op.params if t.name == name and isinstance(t.type, IntType)]
    return min([_USUAL_ELEMENTS, *(type_.max for type_ in types)])


def _proposals(condition: Expr, name: str, sizes: Mapping[str, int]) -> Iterator[int]:
    """Yields powers of two, and the sums, products and quotients of the condition's other numbers."""
    yield from (1 << power for power in range(21))
    parts = [part for part in walk(condition) if isinstance(part.type, IntType) and part.type != BOOL]
    numbers = {1} | {value_of(part, sizes) for part in parts if name not in _names(part)} - {0}
    for a, b in itertools.product(numbers, repeat=2):
        yield from (a * b, a // b, a + b, a - b, sizes[name] // a * a, sizes[name] // a * a + b)
