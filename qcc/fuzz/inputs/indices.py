"""Parameters that end up in subscripts or in the bounds of loops, and values that keep those in range."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from numpy.random import Generator

from qcc.fuzz.inputs.sizes import Sizing
from qcc.ir.expr import ONE, Expr, Kind
from qcc.ir.storage import Array, encode
from qcc.ir.tensor import Op, Role, Tensor
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, F32, IntType

Axis = tuple[Tensor, int]


@dataclass
class Use:
    axes: list[Axis] = field(default_factory=list)  # that its values move along
    divisors: dict[Axis, Expr] = field(default_factory=dict)  # where a step along one takes many values
    is_bound: bool = False  # so a large value would mean a long loop

    def add(self, axis: Axis, subscript: Expr) -> None:
        if subscript.kind is Kind.FLOORDIV:
            self.divisors[axis] = subscript.args[1]
        if subscript.kind is not Kind.MOD:
            self.axes.append(axis)


def index_uses(op: Op) -> dict[str, Use]:
    """Tells how each integer parameter steers the op. Codes that pick from a constant are data."""
    uses: dict[str, Use] = defaultdict(Use)
    sources: dict[Tensor, dict[Tensor, None]] = defaultdict(dict)

    def behind(*roots: Expr) -> Iterator[Tensor]:
        for node in walk(*roots, enter=_passes_values_on):
            if node.kind is Kind.LOAD and isinstance(node.type, IntType) and node.type != BOOL:
                yield from sources[node.tensor]
                if node.tensor.role in (Role.INPUT, Role.INOUT):
                    yield node.tensor

    for stage in op.stages:
        nodes = list(walk(*stage.expressions))
        accesses = [(node.tensor, node.args) for node in nodes if node.kind is Kind.LOAD]
        for tensor, subscripts in [*accesses, (stage.target, stage.subscripts)]:
            for axis, subscript in enumerate(subscripts):
                for source in behind(subscript):
                    if tensor.role is not Role.CONSTANT or _is_direct(subscript, source):
                        uses[source.name].add((tensor, axis), subscript)
        for source in behind(*(node for node in nodes if node.kind is Kind.INDEX)):
            uses[source.name].is_bound = True
        sources[stage.target].update(dict.fromkeys(behind(stage.value)))
    return dict(uses)


def _passes_values_on(node: Expr) -> bool:
    return node.kind is not Kind.LOAD and node.type != F32


def _is_direct(subscript: Expr, source: Tensor) -> bool:
    """Tells whether `source` is the subscript as it stands, with too many codes to be a table's key."""
    inner = subscript.args[0] if subscript.kind is Kind.CAST else subscript
    return inner.kind is Kind.LOAD and source.type.bits >= 8


def draw_indices(random: Generator, tensor: Tensor, use: Use, sizing: Sizing, caution: int) -> Array:
    """Draws values up to an axis's end. With no `caution` some are past it; with more they are smaller."""
    shapes, shape = sizing.shapes, sizing.shapes[tensor.name]
    extents = [_extent(axis, use, sizing) for axis in use.axes]
    sizes = [extent for extent in extents if extent is not None]
    known = [size for other in shapes.values() for size in other]
    is_scaled, is_stray, order, reach = random.random(4)
    if not sizes or is_scaled < 0.15:
        sizes = [known[random.integers(len(known))] if known else 8]
    last = min(sizes) - (not use.is_bound or reach < 0.5)
    if use.is_bound:
        last = min(last, sizing.longest_loop)
    if caution:
        last = int(last * random.random() ** caution) if caution < 3 else 0
    values = random.integers(0, max(last, 0), shape, endpoint=True)
    flat = values.reshape(-1)
    if flat.size:
        flat[random.integers(flat.size)] = max(last, 0)
        if order < (0.7 if use.is_bound else 0.4):
            flat.sort()
        if not caution and is_stray < 0.25:
            far = [] if use.is_bound else [1 << 31, (1 << 32) + 1, -(1 << 62), 1 << 62]
            flat[random.integers(flat.size)] = random.choice([-1, -1, last + 1, last + 1, last + 1, *far])
    return encode(tensor.type, values)


def _extent(along: Axis, use: Use, sizing: Sizing) -> int | None:
    """Counts the values that stay within an axis, if that is known."""
    tensor, axis = along
    size = (
        sizing.shapes[tensor.name][axis]
        if tensor.name in sizing.shapes
        else _size(tensor.shape[axis], sizing)
    )
    return size and size * max(_size(use.divisors.get(along, ONE), sizing) or 1, 1)


def _size(size: Expr, sizing: Sizing) -> int | None:
    if size.kind is Kind.CAST:
        return _size(size.args[0], sizing)
    if size.kind is Kind.CONST:
        return int(size.value)
    return sizing.dims.get(size.name) if size.kind is Kind.DIM else None
