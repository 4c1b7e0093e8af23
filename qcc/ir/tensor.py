"""The tensor IR: an op is a list of stages, checks and loops. A stage stores an expression over some axes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from qcc.ir import traverse
from qcc.ir.expr import TRUE, Expr, index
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

    A scatter that `accumulates` adds each `value`, in axis order, to what its element holds by then.
    """

    target: Tensor
    axes: tuple[Expr, ...]
    subscripts: tuple[Expr, ...]
    value: Expr
    origin: Origin = Origin()
    is_scatter: bool = False
    condition: Expr = TRUE
    accumulates: bool = False

    @property
    def targets(self) -> tuple[Tensor, ...]:
        return (self.target,)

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
    def targets(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @cached_property
    def reads(self) -> list[Tensor]:
        return tensors_read(self.condition)

    def map(self, function: Callable[[Expr], Expr]) -> Check:
        return replace(self, condition=function(self.condition))


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` once for each value of the dimension `index` in `lo..hi`. `lo` is not negative.

    The bounds are like the sizes of a shape, so `body` cannot change them. A tensor that `body` defines lives
    for one round.
    """

    index: Expr
    lo: Expr
    hi: Expr
    body: tuple[Statement, ...]
    origin: Origin = Origin()

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_in(self.body)

    @cached_property
    def locals(self) -> frozenset[Tensor]:
        return frozenset(stage.target for stage in self.stages if not stage.is_scatter)

    @cached_property
    def targets(self) -> tuple[Tensor, ...]:
        """The tensors that it carries from round to round."""
        return tuple(dict.fromkeys(stage.target for stage in self.stages if stage.target not in self.locals))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.lo, self.hi, *(e for statement in self.body for e in statement.expressions))

    @cached_property
    def reads(self) -> list[Tensor]:
        """The tensors from outside that it uses, with those that it carries."""
        inner = (tensor for statement in self.body for tensor in statement.reads if tensor not in self.locals)
        return list(dict.fromkeys((*tensors_read(self.lo, self.hi), *inner, *self.targets)))

    def map(self, function: Callable[[Expr], Expr]) -> Loop:
        body = tuple(statement.map(function) for statement in self.body)
        return replace(self, lo=function(self.lo), hi=function(self.hi), body=body)


Statement = Stage | Check | Loop


def statements_in(body: Sequence[Statement]) -> Iterator[Statement]:
    """Yield each statement, and then those inside it."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements_in(statement.body)


def stages_in(body: Sequence[Statement]) -> list[Stage]:
    return [statement for statement in statements_in(body) if isinstance(statement, Stage)]


def with_stages(body: Sequence[Statement], rule: Callable[[Stage], Sequence[Statement]]) -> list[Statement]:
    """Replace each stage, in loops too, by the statements that `rule` returns for it."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Loop):
            statement = replace(statement, body=tuple(with_stages(statement.body, rule)))
        result += rule(statement) if isinstance(statement, Stage) else [statement]
    return result


def stages_by_round(body: Sequence[Statement]) -> Iterator[tuple[tuple[Expr, ...], Stage]]:
    """Yield the loops around each stage as indices, and the stage in terms of those, to count its work."""
    for statement in body:
        if isinstance(statement, Stage):
            yield (), statement
        elif isinstance(statement, Loop):
            over = index(statement.index.name, statement.lo, statement.hi)
            inside = statement.map(partial(traverse.replace, replacements={statement.index: over}))
            yield from (((over, *rounds), stage) for rounds, stage in stages_by_round(inside.body))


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
        """All its stages, with those in loops."""
        return stages_in(self.body)

    def with_body(self, body: Sequence[Statement]) -> Op:
        return replace(self, body=tuple(body))

    def assuming(self, *conditions: Expr) -> Op:
        return replace(self, requires=(*self.requires, *(Check(condition, "") for condition in conditions)))

    def round_of(self, loop: Loop) -> Op:
        """Return one round of `loop` as an op. It updates tensors that it does not define."""
        return self.assuming(loop.lo <= loop.index, loop.index < loop.hi).with_body(loop.body)

    def map(self, function: Callable[[Expr], Expr]) -> Op:
        return self.with_body([statement.map(function) for statement in self.body])

    def map_rounds(self, rewrite: Callable[[Op], Op]) -> Op:
        """Rewrite the body of each outermost loop, as the op of one round."""
        bodies = {own: rewrite(self.round_of(own)).body for own in self.body if isinstance(own, Loop)}
        return self.with_body([replace(s, body=bodies[s]) if isinstance(s, Loop) else s for s in self.body])

    def map_stages(self, rule: Callable[[Stage], Sequence[Stage]], pinned: Collection[Statement] = ()) -> Op:
        """Replace each stage outside loops that is not `pinned` by those that `rule` returns for it."""
        body: list[Statement] = []
        for statement in self.body:
            body += (
                rule(statement) if isinstance(statement, Stage) and statement not in pinned else [statement]
            )
        return self.with_body(body)
