"""The op under construction: its statements, its tensors' names, and the sizes that must agree."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from qcc.frontend.arithmetic import length_of
from qcc.frontend.budget import Budget
from qcc.frontend.sizes import Equations
from qcc.frontend.source import Span, called_from
from qcc.ir import traverse
from qcc.ir.errors import CompileError
from qcc.ir.expr import ZERO, Expr, Kind, dim, index, load
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Check, Loop, Origin, Role, Stage, Statement, Tensor
from qcc.ir.types import I32, I64, Type


class _Agreement(NamedTuple):
    sizes: tuple[Expr, Expr]
    error: Callable[[], CompileError]
    calls: tuple[Span, ...]


class _Length(NamedTuple):
    """How a tensor of lengths was worked out, and how often each tensor that it read had been written."""

    stage: Stage
    versions: tuple[int, ...]


def is_known_at_call(e: Expr) -> bool:
    """Return whether dimensions and scalar inputs decide `e`."""
    return not any(
        node.kind is Kind.INDEX or (node.kind is Kind.LOAD and not _is_scalar_input(node.tensor))
        for node in traverse.walk(e)
    )


def _is_scalar_input(tensor: Tensor) -> bool:
    return tensor.role is Role.INPUT and not tensor.rank


def axes_over(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(index(f"axis{axis}", 0, size) for axis, size in enumerate(shape))


class Builder:
    def __init__(self, budget: Budget, taken: Iterable[str] = ()) -> None:
        self.budget = budget
        self.body: list[Statement] = []
        self.requires: dict[Expr, Check] = {}
        self.writes: Counter[Tensor] = Counter()
        self.calls: list[Span] = []  # the op calls that are being inlined
        self.loop_indices: list[Expr] = []  # of the open loops
        self._taken = set(taken)
        self._suffixes: dict[str, itertools.count[int]] = {}
        self._constants: dict[Tensor, Tensor] = {}
        self._lengths: dict[Tensor, _Length] = {}
        self._lengths_by_formula: dict[Hashable, Tensor] = {}
        self._polynomials = Equations()
        self._unsettled: list[_Agreement] = []

    def fresh_name(self, name: str) -> str:
        unique = name
        while unique in self._taken:
            unique = f"{name}_{next(self._suffixes.setdefault(name, itertools.count(2)))}"
        self._taken.add(unique)
        return unique

    def constant(self, tensor: Tensor) -> Tensor:
        """Return a file's constant, under a name that is free in this op."""
        if tensor not in self._constants:
            self._constants[tensor] = replace(tensor, name=self.fresh_name(tensor.name))
        return self._constants[tensor]

    def emit(self, stage: Stage) -> None:
        self.body.append(stage)
        self.writes[stage.target] += 1

    @contextmanager
    def loop(self, name: str, lo: Expr, hi: Expr, carried: list[Tensor], origin: Origin) -> Iterator[Expr]:
        """Emit a loop around what is emitted meanwhile, and give the value of its index.

        A dimension is never negative, so unless `lo` is plainly small the loop counts rounds from 0.
        """
        lo, hi = (self._as_size(bound, (), name, origin) for bound in (lo, hi))
        if lo.kind is Kind.DIM or (lo.kind is Kind.CONST and 0 <= lo.value <= I32.max):
            value = counter = dim(self.fresh_name(name))
        else:
            counter = dim(self.fresh_name(f"{name}_round"))
            value, lo, hi = lo + counter, ZERO, length_of(lo, hi)
        outer, lengths = self.body, dict(self._lengths_by_formula)
        self.body = []
        self.writes.update(carried)  # by the round before
        self.loop_indices.append(counter)
        yield value
        self.loop_indices.pop()
        outer.append(Loop(counter, lo, hi, tuple(self.body), origin))
        self.body, self._lengths_by_formula = outer, lengths

    def define(self, name: str, axes: Sequence[Expr], value: Expr, origin: Origin) -> Tensor:
        """Emit the definition of a new intermediate. `name` must be unique."""
        axes = list(axes)
        for position in range(len(axes)):
            axis = axes[position]
            size = self._as_size(axis.hi, axes[:position], name, origin)
            if size is not axis.hi:
                resized = {axis: axis.with_args((ZERO, size))}
                value, *axes = [traverse.replace(e, resized) for e in (value, *axes)]
        tensor = _tensor_over(name, value.type, axes)
        self.emit(Stage(tensor, tuple(axes), tuple(axes), value, origin))
        return tensor

    def declare(self, name: str, type_: Type, shape: Sequence[Expr], origin: Origin) -> Tensor:
        """Return an intermediate that a later statement defines."""
        return Tensor(name, type_, tuple(self._as_size(size, (), name, origin) for size in shape))

    def are_equal(self, a: Expr, b: Expr) -> bool:
        """Return whether two sizes are equal as polynomials."""
        return a is b or self._polynomials.are_equal(self.spelled_out(a), self.spelled_out(b))

    def need_equal(self, a: Expr, b: Expr, error: Callable[[], CompileError]) -> None:
        """Demand that two sizes be equal. A `require` may come later, so `settle` raises the error."""
        if not self.are_equal(a, b):
            sizes = self.spelled_out(a), self.spelled_out(b)
            self._unsettled.append(_Agreement(sizes, error, tuple(self.calls)))

    def settle(self) -> None:
        equations = Equations()
        for condition in self.requires if self._unsettled else ():
            equations.learn(condition)
        for sizes, make_error, calls in self._unsettled:
            if not equations.are_equal(*sizes):
                error = make_error()
                for call in reversed(calls):
                    error = called_from(error, call)
                raise error

    @recursive
    def spelled_out(self, size: Expr) -> Expr:
        """Return `size` with the formula of each stored length, where that would still give the same."""

        def expand(node: Expr) -> Expr:
            length = self._lengths.get(node.tensor) if node.kind is Kind.LOAD else None
            if length is None or length.versions != self._versions(length.stage.value):
                return node
            axes = [self.spelled_out(axis) for axis in length.stage.axes]
            formula = self.spelled_out(length.stage.value)
            return traverse.substitute(formula, dict(zip(axes, node.args, strict=True)))

        return traverse.rewrite(size, expand) if self._lengths else size

    def _versions(self, e: Expr) -> tuple[int, ...]:
        return tuple(self.writes[tensor] for tensor in traverse.tensors_read(e))

    def _as_size(self, size: Expr, rows: Sequence[Expr], owner: str, origin: Origin) -> Expr:
        """Return `size` as a shape may hold it. One that depends on data is stored, as data may change."""
        if all(
            map(self._may_be_in_shape, traverse.walk(size, enter=lambda node: node.kind is not Kind.INDEX))
        ):
            return size
        rows = [row for row in rows if row in size.free]
        positions = {row.attr: position for position, row in enumerate(rows)}

        def anonymous(node: Expr) -> Expr:
            is_row = node.kind is Kind.INDEX and node.attr in positions
            return Expr(Kind.INDEX, I64, node.args, ("", -1 - positions[node.attr])) if is_row else node

        formula = traverse.rewrite(size, anonymous), self._versions(size)
        if formula not in self._lengths_by_formula:
            self._lengths_by_formula[formula] = self._store_length(size, rows, owner, origin)
        return load(self._lengths_by_formula[formula], *rows)

    def _store_length(self, size: Expr, rows: Sequence[Expr], owner: str, origin: Origin) -> Tensor:
        own: dict[Expr, Expr] = {}
        for row in rows:
            own[row] = index(row.name, 0, traverse.replace(row.hi, own))
        axes = tuple(own.values())
        tensor = _tensor_over(self.fresh_name(f"{owner}_length"), I64, axes)
        stage = Stage(tensor, axes, axes, traverse.replace(size, own), origin)
        self._lengths[tensor] = _Length(stage, self._versions(stage.value))
        self.emit(stage)
        return tensor

    def _may_be_in_shape(self, node: Expr) -> bool:
        if node.kind is not Kind.LOAD or _is_scalar_input(node.tensor):
            return node.kind is not Kind.REDUCE
        return node.tensor in self._lengths and all(
            row.kind is Kind.INDEX and row.hi is node.tensor.extent(axis, node.args)
            for axis, row in enumerate(node.args)
        )


def _tensor_over(name: str, type_: Type, axes: Sequence[Expr]) -> Tensor:
    shape = tuple(axis.hi for axis in axes)
    return Tensor(name, type_, shape, rows=tuple(axes) if any(size.free for size in shape) else ())
