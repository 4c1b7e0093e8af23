"""Answer what several passes ask about how stages use tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise
from math import prod
from operator import itemgetter

from qcc.ir import traverse
from qcc.ir.analysis.prover import divide_terms
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, Fold, Kind, const, dim, index, load, maximum
from qcc.ir.facts import Facts
from qcc.ir.polynomial import Polynomial
from qcc.ir.tensor import Check, Loop, Op, Role, Stage, Statement, Tensor, with_stages
from qcc.ir.traverse import BINDERS, loads, rewrite, substitute, walk
from qcc.ir.types import F32

_SHORTEST_BLOCK = 16
SHUFFLED_ROW = 4  # up to this length, rows are read together and shuffled
PARTIAL_SUMS = 32  # of a float sum; the numerics fix them

# The axis with stride 1, for each tensor where that is not the last.
UnitAxes = Mapping[Tensor, int | None]


class Stride(Enum):
    """Says how an address moves as an index rises."""

    NONE = auto()
    UNIT = auto()
    NEAR = auto()  # along the unit axis, but not one element a step
    FAR = auto()


def stride_along(tensor: Tensor, subscripts: Sequence[Expr], along: Expr, unit_axes: UnitAxes) -> Stride:
    along = next((free for at in subscripts for free in at.free if free.attr is along.attr), along)
    moving = [axis for axis, subscript in enumerate(subscripts) if along in subscript.free]
    if not moving:
        return Stride.NONE
    if moving != [unit_axes.get(tensor, tensor.rank - 1)]:
        return Stride.FAR
    rest = (Polynomial.of(subscripts[moving[0]]) - Polynomial.of(along)).to_expr()
    if along not in rest.free:
        return Stride.UNIT
    # The index is in the bounds of another one, which steps over whole blocks.
    steps_over_blocks = any(along in other.lo.free for other in rest.free)
    return Stride.FAR if steps_over_blocks else Stride.NEAR


def can_transpose(access: Expr, over: Expr, lane: Expr, unit_axes: UnitAxes) -> bool:
    """Return whether a load runs along `over`, and has a row of its own for each value of `lane`."""
    is_plain = not access.tensor.data and not access.type.is_packed and access.type.bits <= 32
    strides = [stride_along(access.tensor, access.args, own, unit_axes) for own in (over, lane)]
    return is_plain and strides == [Stride.UNIT, Stride.FAR]


def is_nearly_along(access: Expr, along: Expr) -> bool:
    """Return whether a load runs along the axis before a last one so short that shuffles can skip it."""
    length = access.tensor.shape[-1] if access.args[-2:-1] == (along,) else along
    return length.kind is Kind.CONST and length.value <= SHUFFLED_ROW


def far_loads(value: Expr, along: Expr, unit_axes: UnitAxes) -> int:
    """Count the loads of `value` that would be gathers if it were vectorized along `along`."""
    return sum(stride_along(node.tensor, node.args, along, unit_axes) is Stride.FAR for node in loads(value))


def mentioned(*roots: Expr) -> Iterator[Expr]:
    """Yield every node but those that occur only in the bounds of an index."""
    return walk(*roots, enter=lambda node: node.kind is not Kind.INDEX)


def outer_nodes(*roots: Expr) -> Iterator[Expr]:
    """Yield the outermost reductions, and the nodes outside them."""
    return walk(*roots, enter=lambda node: node.kind not in BINDERS and node.kind is not Kind.INDEX)


def outer_reductions(*roots: Expr) -> list[Expr]:
    return [node for node in outer_nodes(*roots) if node.kind in BINDERS]


def is_dot(node: Expr) -> bool:
    return node.kind in BINDERS and node.attr in ("dot", Fold())


def is_float_dot(node: Expr) -> bool:
    """Return whether `node` is a float dot: one chain of roundings, never vectorized along its index."""
    return is_dot(node) and node.type == F32


def shares_accumulator(node: Expr) -> bool:
    """Return whether `node` is an integer sum of sums or dots, which can all add to one total."""
    if node.attr != "sum" or node.type == F32 or (inner := node.args[1]).kind not in BINDERS:
        return False
    is_dot_from_zero = inner.kind is Kind.FOLD and inner.args[1] is const(0, node.type)
    return inner.args[0].lo is ZERO and (is_dot_from_zero or inner.attr in ("sum", "dot"))


def has_serial_lanes(value: Expr, along: Expr) -> bool:
    """Return whether each lane would have a dot of its own if `value` were vectorized along `along`."""
    return any(is_dot(node) and along in node.free for node in outer_reductions(value))


def divisors_of(over: Expr, *roots: Expr) -> list[Expr]:
    """Return each loop-invariant `size` in an `over // size`."""
    nodes = walk(*roots, enter=lambda node: over in node.free and node.kind is not Kind.INDEX)
    sizes = [node.args[1] for node in nodes if node.kind is Kind.FLOORDIV and node.args[0] is over]
    outer = frozenset().union(*(root.free for root in roots)) - {over}
    return [size for size in sizes if size.free <= outer and over not in size.free]


def multiples_of(size: Expr, others: Sequence[Expr], facts: Facts) -> dict[Expr, Expr]:
    """Return those of `others` that are `size` times a natural number, with that number."""
    found = {}
    for other in others if size is not ZERO else ():
        times, rest = divide_terms(Polynomial.of(other), Polynomial.of(size))
        if not rest.terms and facts.is_exact(Polynomial.of(other)) and facts.range(times.to_expr()).lo >= 0:
            found[other] = times.to_expr()
    return found | ({size: ONE} if size in others else {})


def overlaps(subscript: Expr) -> bool:
    """Return whether two indices may give `subscript` one value in several ways, as a window's do."""
    terms = Polynomial.of(subscript).terms
    steps = sorted(((abs(c), t[0]) for t, c in terms.items() if len(t) == 1 and t[0].free), key=itemgetter(0))
    for (short, inner), (long, _) in pairwise(steps):
        is_fixed = inner.kind is Kind.INDEX and inner.lo is ZERO and inner.hi.kind is Kind.CONST
        if short * inner.hi.value > long if is_fixed else long < _SHORTEST_BLOCK * short:
            return True
    return False


def holds_vectors(size: Expr, facts: Facts) -> bool:
    """Return whether blocks of `size` may be long enough to strip-mine."""
    known = facts.range(size)
    return bool(known.lo >= 0 and known.hi >= _SHORTEST_BLOCK)


def interval(value: Expr, facts: Facts) -> tuple[int, int]:
    return int(facts.range(value).lo), int(facts.range(value).hi)


def count_points(axes: Sequence[Expr], facts: Facts) -> Expr:
    return facts.simplify(prod((maximum(axis.hi - axis.lo, 0) for axis in axes), start=ONE))


def unflattened(axes: Sequence[Expr], position: Expr) -> dict[Expr, Expr]:
    """Return the values that `axes`, which start at 0, have at `position` in their row-major order."""
    values = {}
    for axis in reversed(axes[1:]):
        values[axis], position = position % maximum(axis.hi, 1), position // maximum(axis.hi, 1)
    return values | {axes[0]: position}


def dense_strides(sizes: Sequence[Expr]) -> tuple[Expr, ...]:
    strides = [ONE] if sizes else []
    for size in reversed(sizes[1:]):
        strides.insert(0, (Polynomial.of(size) * Polynomial.of(strides[0])).to_expr())
    return tuple(strides)


def actual_shape(tensor: Tensor) -> list[Expr]:
    """Return the sizes that an argument came with, whatever it is declared with."""
    return [dim(f"{tensor.name}.{axis}") for axis in range(tensor.rank)]


def is_one_to_one(stage: Stage) -> bool:
    """Return whether every point of the stage writes, and writes an element of its own."""
    if not stage.is_scatter or stage.condition is not TRUE or stage.accumulates:
        return not stage.is_scatter
    shifted = stage.subscripts[: -1 if stage.target.type.is_packed else None]
    return all(axis in stage.subscripts or find_shift(shifted, axis) for axis in stage.axes)


def find_shift(subscripts: Sequence[Expr], axis: Expr) -> tuple[int, Expr] | None:
    """Find a subscript that is `axis` plus an offset with no index. Return its position and that offset."""
    for position, subscript in enumerate(subscripts):
        if axis in subscript.free:
            offset = (Polynomial.of(subscript) - Polynomial.of(axis)).to_expr()
            if not offset.free:
                return position, offset
    return None


def mutable_tensors(op: Op) -> set[Tensor]:
    return {stage.target for stage in op.stages if stage.is_scatter}


def with_bounds(over: Expr, lo: Expr, hi: Expr) -> Expr:
    """Return a new index with the name and the strategy of `over`."""
    return over.new_index(over.name, lo, hi, *over.attr[2:])


def fresh_axes(axes: Sequence[Expr]) -> dict[Expr, Expr]:
    """Return a new index for each of `axes`, whose bounds may use the ones before."""
    fresh: dict[Expr, Expr] = {}
    for axis in axes:
        fresh[axis] = index(axis.name, substitute(axis.lo, fresh), substitute(axis.hi, fresh))
    return fresh


def redirect(value: Expr, tensors: Mapping[Tensor, Tensor]) -> Expr:
    """Return `value` with each load of one of `tensors` reading its replacement."""

    def rule(node: Expr) -> Expr:
        is_moved = node.kind is Kind.LOAD and node.tensor in tensors
        return load(tensors[node.tensor], *node.args, guarded=node.attr.guarded) if is_moved else node

    return rewrite(value, rule)


def with_new_intermediates(op: Op, sizes: Mapping[Expr, Expr] = {}, suffix: str = "") -> Op:
    """Return `op` with a new tensor for each intermediate, and with `sizes` replaced throughout its body."""
    renewed: dict[Tensor, Tensor] = {}

    def update(value: Expr) -> Expr:
        return redirect(traverse.replace(value, sizes), renewed)

    for old in (s.target for s in op.stages if s.target.role is Role.INTERMEDIATE and not s.is_scatter):
        shape, rows = tuple(map(update, old.shape)), tuple(map(update, old.rows))
        renewed[old] = replace(old, name=old.name + suffix, shape=shape, rows=rows)
    return op.with_body(redirected(op.map(lambda value: traverse.replace(value, sizes)).body, renewed))


def redirected(body: Sequence[Statement], tensors: Mapping[Tensor, Tensor]) -> list[Statement]:
    """Return `body` with the replacement of each of `tensors` read and written in its place."""
    mapped = [statement.map(lambda value: redirect(value, tensors)) for statement in body]
    return with_stages(mapped, lambda s: [replace(s, target=tensors.get(s.target, s.target))])


def reads_data(*sizes: Expr) -> list[Tensor]:
    """Return the tensors that `sizes` read, apart from scalar inputs, which are known on entry."""
    return [own for own in traverse.tensors_read(*sizes) if own.role is not Role.INPUT or own.rank]


def has_fixed_range(axis: Expr) -> bool:
    """Return whether `axis` runs from 0 to a length that is known on entry."""
    return axis.lo is ZERO and not axis.hi.free and not reads_data(axis.hi)


def bounds_read(statement: Statement) -> list[Tensor]:
    """Return the tensors whose elements decide how long the statement's loops are."""
    if isinstance(statement, Loop):
        inner = (tensor for own in statement.body for tensor in bounds_read(own))
        return list(dict.fromkeys((*reads_data(statement.lo, statement.hi), *inner)))
    shape = statement.target.shape if isinstance(statement, Stage) else ()
    return reads_data(*shape, *(node for node in walk(*statement.expressions) if node.kind is Kind.INDEX))


def resizes(loop: Loop) -> bool:
    """Return whether `loop` computes some of its own sizes, so that its rounds must claim their memory."""
    return not loop.locals.union(loop.targets).isdisjoint(bounds_read(loop))


def can_fail(statement: Statement) -> bool:
    if isinstance(statement, Loop):
        return resizes(statement) or any(map(can_fail, statement.body))
    return isinstance(statement, Check)


def materialize(name: str, value: Expr, axes: Sequence[Expr], within: Statement) -> tuple[Stage, Expr]:
    """Return a stage that stores `value` over `axes`, and the load that reads it back."""
    fresh = fresh_axes(axes)
    own = tuple(fresh.values())
    ragged = any(axis.hi.free for axis in own)
    tensor = Tensor(name, value.type, tuple(axis.hi for axis in own), rows=own if ragged else ())
    return Stage(tensor, own, own, substitute(value, fresh), within.origin), load(tensor, *axes)
