"""The tensor IR: an op is a list of stages, each of which stores one expression over some axes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from qcc.ir.expr import TRUE, Expr
from qcc.ir.expr import Role as Role
from qcc.ir.expr import Tensor as Tensor
from qcc.ir.traverse import tensors_read


@dataclass(frozen=True)
class Origin:
    """The statement that something came from."""

    file: str = ""
    line: int = 0
    text: str = ""


@dataclass(frozen=True, eq=False)
class Stage:
    """`target[subscripts] = value` for all `axes`, which start at 0; an axis's bound may use earlier axes.

    A definition writes each element of a new tensor once; as the front end gives it, its subscripts are its
    axes. A scatter updates a tensor where `condition` holds: `value` sees the old contents, and the last
    write in axis order wins. Every write to an `inout` is a scatter.
    """

    target: Tensor
    axes: tuple[Expr, ...]
    subscripts: tuple[Expr, ...]
    value: Expr
    origin: Origin = Origin()
    is_scatter: bool = False
    condition: Expr = TRUE

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.axes, *self.subscripts, self.value, self.condition)

    @cached_property
    def reads(self) -> list[Tensor]:
        return tensors_read(*self.expressions, *self.target.shape)

    def map(self, function: Callable[[Expr], Expr]) -> Stage:
        """Return the stage with `function` applied to each of its expressions. Axes must stay indices."""
        return replace(
            self,
            axes=tuple(map(function, self.axes)),
            subscripts=tuple(map(function, self.subscripts)),
            value=function(self.value),
            condition=function(self.condition),
        )


@dataclass(frozen=True, eq=False)
class Check:
    """A closed condition that stops the op when it is false, with `message`."""

    condition: Expr
    message: str
    origin: Origin = Origin()

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @cached_property
    def reads(self) -> list[Tensor]:
        return tensors_read(self.condition)

    def map(self, function: Callable[[Expr], Expr]) -> Check:
        return replace(self, condition=function(self.condition))


Statement = Stage | Check


@dataclass(frozen=True, eq=False)
class Op:
    """One instance of an operator: compile-time parameters are fixed, and calls are inlined.

    A false `requires` is an `ArgumentError`; a false check in `body` is a `BoundsError`. So is an integer
    sum that overflows, until the passes have checked for that and set `sums_wrap`.
    """

    name: str
    params: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    requires: tuple[Check, ...]
    body: tuple[Statement, ...]
    sums_wrap: bool = False

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.params + self.results

    @property
    def stages(self) -> list[Stage]:
        return [statement for statement in self.body if isinstance(statement, Stage)]

    def with_body(self, body: Sequence[Statement]) -> Op:
        return replace(self, body=tuple(body))

    def map(self, function: Callable[[Expr], Expr]) -> Op:
        return self.with_body([statement.map(function) for statement in self.body])

    def map_stages(self, rule: Callable[[Stage], Sequence[Stage]], pinned: Collection[Statement] = ()) -> Op:
        """Replace each stage that is not `pinned` by those that `rule` returns for it."""
        body: list[Statement] = []
        for statement in self.body:
            body += (
                rule(statement) if isinstance(statement, Stage) and statement not in pinned else [statement]
            )
        return self.with_body(body)
