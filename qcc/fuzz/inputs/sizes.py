"""Sizes around each tile that meet an op's `require`s. Many candidates are judged at once, as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from qcc.fuzz.inputs.values import Shape, draw_codes
from qcc.ir.analysis.conditions import conjuncts
from qcc.ir.expr import ZERO, Expr, Kind, cast, equal, maximum
from qcc.ir.interpreter.memory import Memory
from qcc.ir.interpreter.program import Program
from qcc.ir.storage import Array, code_dtype, encode
from qcc.ir.tensor import Op, Role, Tensor, stages_by_round
from qcc.ir.traverse import replace, substitute, walk
from qcc.ir.types import BOOL, F32, IntType

CANDIDATES = 256
_REPAIRS = 40
_EDGES = (16, 24, 32, 32, 48, 64, 64, 96, 128, 128, 192, 256)
_SIZES = np.array([
    *(1, 1, 2, 2, 3, 4) * 9,
    *tuple(range(5, 16)) * 3,
    *range(16, 80, 3),
    *(edge + step for edge in _EDGES for step in (-1, 0, 0, 1)),
    *(171, 300, 512, 1029),
])  # fmt: skip
_SMALL = 8
_LEAST_WORK = 3e3
_UNKNOWN_EXTENT = 12


class Sizing(NamedTuple):
    dims: dict[str, int]
    scalars: dict[str, Array]  # the codes of the scalars that shapes and `require`s use
    shapes: dict[str, Shape]  # of every argument, in elements
    longest_loop: int  # of those whose bounds are loaded


def _leaves(*roots: Expr) -> list[Expr]:
    return [
        node
        for node in walk(*roots)
        if node.kind is Kind.DIM or (node.kind is Kind.LOAD and node.tensor.role is not Role.CONSTANT)
    ]


class Sizer:
    # Work is counted in steps of a reduction. A stored element costs the interpreter several.
    element_work = 8
    most_flat_work = 2e5
    most_nested_work = 1.5e6  # with three loops in a nest, it takes more to fill several tiles each way

    def __init__(self, op: Op) -> None:
        self.op = op
        self._sizes = list(dict.fromkeys(size for tensor in op.arguments for size in tensor.shape))
        conditions = [part for check in op.requires for part in conjuncts(check.condition)]
        conditions += [size >= 0 for size in self._sizes if size.kind not in (Kind.DIM, Kind.CONST)]
        conditions += _whole_bytes(op.params)
        self.leaves = _leaves(*self._sizes, *conditions)
        self._conditions = [(condition, _leaves(condition)) for condition in conditions]
        self._nests = _nests(op, set(self.leaves), self.element_work)
        is_nested = any(len(nest) > 2 for _, nest in self._nests)
        self.most_work = self.most_nested_work if is_nested else self.most_flat_work
        self._programs: dict[Expr, Program] = {}
        self._memory = _constants(*self._sizes, *conditions, *(e for _, nest in self._nests for e in nest))

    def draw(self, random: Generator) -> Iterator[Sizing]:
        """Yields sizings, the cheap ones first. There are none if the `require`s could not be met."""
        columns = self.first_candidates(random)
        is_valid, work = self.judge(random, columns)
        allowed = np.geomspace(_LEAST_WORK, self.most_work, CANDIDATES)[random.permutation(CANDIDATES)]
        order = np.argsort(np.maximum(work / allowed, 1), kind="stable")
        # Where nothing is cheap, keep to the cheaper part.
        limit = max(self.most_work, float(np.quantile(work[is_valid], 0.2))) if is_valid.any() else 0
        return self.sizings(columns, work, order[(is_valid & (work <= limit))[order]])

    def first_candidates(self, random: Generator) -> dict[Expr, Array]:
        """Gives a column of values for each dimension, and each scalar that shapes and `require`s use."""
        with np.errstate(all="ignore"):
            return {leaf: self._candidates(random, leaf) for leaf in self.leaves}

    def judge(self, random: Generator, columns: dict[Expr, Array]) -> tuple[Array, Array]:
        """Repairs `columns` in place, and gives which rows meet the `require`s, and the work of each."""
        with np.errstate(all="ignore"):
            is_valid = self._repair(random, columns)
            work = np.ones(CANDIDATES)
            for weight, nest in self._nests:
                extents = [np.maximum(self._value(extent, columns), 1).astype(float) for extent in nest]
                work += weight * np.prod(extents, axis=0)
        return is_valid, work

    def sizings(self, columns: dict[Expr, Array], work: Array, rows: Array) -> Iterator[Sizing]:
        """Yields the sizing of each of `rows`."""
        with np.errstate(all="ignore"):
            sizes = {size: self._value(size, columns).tolist() for size in self._sizes}
        for row in rows:
            yield Sizing(
                {leaf.name: int(values[row]) for leaf, values in columns.items() if leaf.kind is Kind.DIM},
                {
                    leaf.tensor.name: np.array(values[row], code_dtype(leaf.type))
                    for leaf, values in columns.items()
                    if leaf.kind is Kind.LOAD
                },
                {t.name: tuple([sizes[size][row] for size in t.shape]) for t in self.op.arguments},
                int(_UNKNOWN_EXTENT * max(4 * self.most_work / work[row], 3)),
            )

    def _value(self, expr: Expr, columns: dict[Expr, Array]) -> Array:
        if expr in columns:
            return columns[expr]
        if expr not in self._programs:
            self._programs[expr] = Program([expr], self.leaves)
        (value,), _ = self._programs[expr].run(self._memory, list(columns.values()))
        return np.broadcast_to(value, CANDIDATES)

    def _candidates(self, random: Generator, leaf: Expr) -> Array:
        if leaf.type == BOOL:
            return random.random(CANDIDATES) < 0.5
        if not isinstance(leaf.type, IntType):
            return draw_codes(random, leaf.type, (CANDIDATES,), "plain")
        is_empty = random.random(CANDIDATES) < 0.06 / len(self.leaves)
        # In every other candidate, sizes lean large together.
        sizes = random.choice(_SIZES, (2, CANDIDATES))
        sizes[0, ::2] = np.where(sizes[0, ::2] < _SMALL, sizes[1, ::2], sizes[0, ::2])
        return encode(leaf.type, np.where(is_empty, 0, sizes[0]))

    def _repair(self, random: Generator, columns: dict[Expr, Array]) -> Array:
        """Changes the candidates that break a condition, one value at a time, and gives those that hold."""
        is_valid = np.ones(CANDIDATES, bool)
        for attempt in range(_REPAIRS + 1):
            is_valid[:] = True
            for condition, leaves in self._conditions:
                holds = self._value(condition, columns)
                is_valid &= holds
                if leaves and attempt < _REPAIRS and not holds.all():
                    leaf = leaves[random.integers(len(leaves))]
                    other = self._proposal(random, condition, leaf, columns)
                    columns[leaf] = np.where(holds, columns[leaf], other)
            if is_valid.mean() > 0.9:
                # Those just changed are not counted, so what is counted still holds.
                break
        return is_valid

    def _proposal(self, random: Generator, condition: Expr, leaf: Expr, columns: dict[Expr, Array]) -> Array:
        fresh = self._candidates(random, leaf)
        if leaf.type == BOOL:
            return fresh
        parts = [node for node in walk(condition) if leaf not in _leaves(node) and not node.free]
        if not isinstance(leaf.type, IntType):
            numbers = [self._value(part, columns) for part in parts if part.type == F32]
            near = random.choice(np.array(numbers)) * random.choice([0.5, 1, 2]) if numbers else None
            return fresh if near is None or random.random() < 0.5 else encode(leaf.type, near)
        for side, other in (condition.args, condition.args[::-1]) if condition.kind is Kind.EQ else ():
            is_alone = side is leaf or (side.kind is Kind.CAST and side.args[0] is leaf)
            if is_alone and other in parts:
                return encode(leaf.type, self._value(other, columns))
        # Multiples and divisors of what else the condition mentions.
        numbers = [self._value(part, columns) for part in parts if isinstance(part.type, IntType)]
        options = [fresh.astype(np.int64)]
        for value in (number.astype(np.int64) for number in numbers):
            factor = random.choice([1, 1, 2, 2, 3, 4, 5, 8], CANDIDATES)
            options += [value * factor, value * factor, value // factor]
        chosen = np.array(options)[random.integers(len(options), size=CANDIDATES), np.arange(CANDIDATES)]
        is_usable = ((chosen > 0) | (leaf.kind is Kind.LOAD)) & (np.abs(chosen) < 1 << 20)
        return np.where(is_usable, encode(leaf.type, chosen), fresh)


def _whole_bytes(params: Sequence[Tensor]) -> list[Expr]:
    """Requires, as the API does, that a dimension which only packed axes give fills their bytes."""
    plain = {size for t in params for size in (t.shape[:-1] if t.type.is_packed else t.shape)}
    packed = [(t.shape[-1], 8 // t.type.bits) for t in params if t.type.is_packed and t.rank]
    return [equal(size % count, 0) for size, count in packed if size.kind is Kind.DIM and size not in plain]


def _nests(op: Op, known: set[Expr], element_work: int) -> list[tuple[float, tuple[Expr, ...]]]:
    """Gives the op's loop nests: the work at each point, and the extents that are known before it runs."""
    nests: dict[tuple[Expr, ...], float] = {tensor.shape: element_work for tensor in op.arguments}
    for rounds, stage in stages_by_round(op.body):
        reductions = [node for node in walk(*stage.expressions) if node.kind is Kind.REDUCE]
        loops = [{node.args[0], *node.free, *rounds} for node in reductions]
        for weight, indices in [(element_work, {*rounds, *stage.axes}), *((1, indices) for indices in loops)]:
            ordered = sorted(indices, key=lambda over: over.attr[1])
            extents = [_extent(over, known) for over in ordered]
            closed = tuple(
                extent for extent in extents if not extent.free and known.issuperset(_leaves(extent))
            )
            nests[closed] = max(
                nests.get(closed, 0), weight * _UNKNOWN_EXTENT ** (len(extents) - len(closed))
            )
    return [(weight, nest) for nest, weight in nests.items() if nest]


def _extent(over: Expr, known: set[Expr]) -> Expr:
    """Gives an index's length. One that grows with an outer index, as a causal one does, gets its mean."""
    extent = over.hi - over.lo
    if not extent.free:
        return extent
    middle = substitute(extent, {outer: outer.hi // 2 for outer in extent.free})
    loaded = {leaf: cast(leaf.type, ZERO) for leaf in _leaves(middle) if leaf not in known}
    return maximum(replace(middle, loaded), _UNKNOWN_EXTENT)


def _constants(*roots: Expr) -> Memory:
    memory = Memory({})
    for node in walk(*roots):
        if node.kind is Kind.LOAD and node.tensor.role is Role.CONSTANT:
            values = np.array([element.value for element in node.tensor.data])
            shape = [size.value for size in node.tensor.shape]
            memory.arrays[node.tensor.name] = encode(node.type, values, saturate=False).reshape(shape)
    return memory
