"""Reductions, for many points at once. The reduced index is a new first axis, taken a run at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcc.ir.expr import Reduction
from qcc.ir.interpreter.arithmetic import Value, add_product, exact_product, value_dtype
from qcc.ir.interpreter.memory import Fault, Outcome, merged, only_where
from qcc.ir.types import F32, I64, IntType, Type

PARTIAL_SUMS = 32
_MAX_AXES = 24  # NumPy allows 32
_LONGEST = 1 << 62
_CHEAP = 1 << 16

Shape = tuple[int, ...]
# From the index and the values that do not depend on it, to the operands.
Body = Callable[[Sequence[Value], Sequence[Fault]], tuple[list[Value], list[Fault]]]
# From the points where a sum overflows, to their fault. Without one, sums wrap.
OnOverflow = Callable[[Value], Fault] | None


@dataclass
class Run:
    """Consecutive elements of a range, starting `offset` into it. `live` is None if no range has ended."""

    offset: int
    terms: Value
    live: Value | None

    def padded(self, identity: Value) -> Value:
        return self.terms if self.live is None else np.where(self.live, self.terms, identity)


@dataclass(frozen=True)
class Reducer:
    """One reduction, which works on about `budget` elements at a time."""

    reduction: Reduction
    operand_type: Type
    result_type: Type
    budget: int

    def reduce(
        self,
        body: Body,
        lo: Value,
        hi: Value,
        outer: Sequence[Value],
        faults: Sequence[Fault],
        on_overflow: OnOverflow,
    ) -> Outcome:
        shape = _common_shape((lo, hi, *outer))
        lengths = _lengths(lo, hi)
        sweep = _Sweep(self, body, shape, lo, lengths, outer, faults, on_overflow)
        if len(shape) >= _MAX_AXES or _is_lopsided(lengths, shape):
            return sweep.result_by_length()
        return sweep.result()

    def select(
        self, body: Body, lo: Value, hi: Value, outer: Sequence[Value], faults: Sequence[Fault], rank: Value
    ) -> Outcome:
        """Return the indices of `rank`. Points that differ only in that share one sort."""
        shape = _common_shape((lo, hi, *outer))
        # The index must be a new first axis beside the ranks too.
        shape = (1,) * (rank.ndim - len(shape)) + shape
        sweep = _Sweep(self, body, shape, lo, _lengths(lo, hi), outer, faults, None, rank=rank)
        if len(shape) < _MAX_AXES:
            return sweep.result()
        return replace(sweep, shape=np.broadcast_shapes(shape, rank.shape)).result_by_length()


def _common_shape(values: Sequence[Value]) -> Shape:
    shapes = {value.shape for value in values if value.ndim}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def _lengths(lo: Value, hi: Value) -> Value:
    if not lo.ndim and not hi.ndim:
        return np.int64(min(max(int(hi) - int(lo), 0), _LONGEST))
    difference = hi - lo
    return np.where(hi > lo, np.where(difference > 0, difference, _LONGEST), 0)


def _is_lopsided(lengths: Value, shape: Shape) -> bool:
    if not lengths.ndim:
        return False
    longest = int(lengths.max())
    return longest * math.prod(shape) > _CHEAP and longest > 4 * lengths.mean()


@dataclass
class _Sweep:
    """One pass along the longest range, with shorter ones masked."""

    reducer: Reducer
    body: Body
    shape: Shape
    lo: Value
    lengths: Value
    outer: Sequence[Value]
    outer_faults: Sequence[Fault]
    on_overflow: OnOverflow
    fault: Fault = None
    rank: Value = None

    def result(self) -> Outcome:
        reduction, type_ = self.reducer.reduction, self.reducer.operand_type
        if self.rank is not None:
            exists = (self.rank >= 0) & (self.rank < self.lengths)
            offsets = _of_rank(self._runs(), self.shape, reduction == "argmax", self.rank * exists)
            value = np.where(exists, self.lo + offsets, -1)
        elif reduction in ("argmax", "argmin"):
            offsets = _first_extreme(self._runs(), self.shape, reduction == "argmax")
            value = np.where(self.lengths > 0, self.lo + offsets, -1)
        elif reduction in ("max", "min"):
            lowest, highest = (type_.min, type_.max) if isinstance(type_, IntType) else (-np.inf, np.inf)
            start = np.full(self.shape, lowest if reduction == "max" else highest, value_dtype(type_))
            value = _extreme(self._runs(), start, reduction == "max")
        elif type_ != F32:
            assert isinstance(type_, IntType)
            value, overflows = _integer_sum(self._runs(), self.shape, type_)
            self.fault = merged((self.fault, self.on_overflow(overflows) if self.on_overflow else None))
        else:
            value = (_float_dot if reduction == "dot" else _float_sum)(self._runs(), self.shape)
        return value, self.fault

    def result_by_length(self) -> Outcome:
        """Sweep points with ranges of like length together, so that the cost follows the true lengths."""
        values = np.empty(self.shape, value_dtype(self.reducer.result_type))
        faults = np.zeros(self.shape, np.int32)
        classes = np.frexp(np.broadcast_to(self.lengths, self.shape))[1]
        for class_ in np.unique(classes):
            points = classes == class_
            values[points], fault = self._restricted(points).result()
            faults[points] = 0 if fault is None else fault
        return values, faults if faults.any() else None

    def _restricted(self, points: Value) -> _Sweep:
        def pick(value: Value) -> Value:
            return None if value is None else np.broadcast_to(value, self.shape)[points]

        lo, lengths = pick(self.lo), pick(self.lengths)
        outer, faults = list(map(pick, self.outer)), list(map(pick, self.outer_faults))
        sweep = _Sweep(self.reducer, self.body, lo.shape, lo, lengths, outer, faults, self.on_overflow)
        return replace(sweep, rank=pick(self.rank))

    def _runs(self) -> Iterator[Run]:
        lengths = self.lengths
        shortest, longest = (int(lengths.min()), int(lengths.max())) if lengths.ndim else (int(lengths),) * 2
        step = max(self.reducer.budget // math.prod(self.shape), 1)
        for start in range(0, longest, step):
            stop = min(start + step, longest)
            offsets = np.arange(start, stop, dtype=np.int64).reshape(-1, *(1,) * len(self.shape))
            operands, faults = self.body([self.lo + offsets, *self.outer], [None, *self.outer_faults])
            live = offsets < lengths if stop > shortest else None
            shape = (stop - start, *self.shape)
            terms = _terms(operands)
            yield Run(start, terms if terms.shape == shape else np.broadcast_to(terms, shape), live)

            fault = only_where(live, merged(faults))
            if fault is not None:
                self.fault = merged((self.fault, np.broadcast_to(fault, shape).max(axis=0)))
            # A range that has left its tensor may be absurdly long.
            if self.fault is not None and np.all((self.fault > 0) | (lengths <= stop)):
                return


def _terms(operands: Sequence[Value]) -> Value:
    """Return the exact products. Integers that may not fit 64 bits are Python's."""
    if len(operands) == 1:
        return operands[0]
    if operands[0].dtype == np.float32:
        return exact_product(*operands)
    dtype = np.int64 if math.prod(map(_magnitude, operands)) <= I64.max else object
    return np.asarray(np.asarray(operands[0]).astype(dtype) * np.asarray(operands[1]).astype(dtype), dtype)


def _magnitude(values: Value) -> int:
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def _integer_sum(runs: Iterator[Run], shape: Shape, type_: IntType) -> tuple[Value, Value]:
    """Return the sums, wrapped, and where they overflow `type_` or a product overflows an `i64`."""
    total: Value = np.zeros((1, *shape), np.int64)
    overflows, bound = np.zeros(shape, np.bool_), 0
    for run in runs:
        terms = run.padded(0)
        bound += len(terms) * _magnitude(terms)
        if bound > I64.max:
            terms = terms.astype(object)
            overflows |= ((terms < I64.min) | (terms > I64.max)).any(axis=0)
        total = total + terms.sum(axis=0, keepdims=True, dtype=object if bound > I64.max else np.int64)
    overflows |= ((total < type_.min) | (total > type_.max))[0]
    wrapped = (total - I64.min) % (1 << 64) + I64.min if bound > I64.max else total
    return wrapped.astype(np.int64).astype(value_dtype(type_))[0], overflows


def _float_dot(runs: Iterator[Run], shape: Shape) -> Value:
    total = np.zeros(shape, np.float32)
    for run in runs:
        # Adding -0 changes nothing, not even a zero's sign.
        for product in run.padded(-0.0):
            total = add_product(product, total)
    return total


def _float_sum(runs: Iterator[Run], shape: Shape) -> Value:
    partials = np.zeros((PARTIAL_SUMS, *shape), np.float32)
    for run in runs:
        terms = run.padded(np.float32(-0.0))
        first = run.offset % PARTIAL_SUMS
        while len(terms):
            row, terms = terms[: PARTIAL_SUMS - first], terms[PARTIAL_SUMS - first :]
            partials[first : first + len(row)] += row
            first = 0
    while half := len(partials) // 2:
        partials = partials[:half] + partials[half:]
    return partials[0]


def _flip_negatives(bits: Value) -> Value:
    return bits ^ (bits >> np.int32(31) & np.int32(0x7FFFFFFF))


def _ranks(values: Value, largest: bool) -> Value:
    """Return integers that are greater the more `values` deserve to win. Every NaN has the top rank."""
    if values.dtype != np.float32:
        return values if largest else ~values
    ranks = _flip_negatives(values.view(np.int32))
    return np.where(np.isnan(values), np.int32(0x7FFFFFFF), ranks if largest else ~ranks)


def _extreme(runs: Iterator[Run], identity: Value, largest: bool) -> Value:
    best = lowest = _ranks(identity, largest)
    for run in runs:
        run.terms = _ranks(run.terms, largest)
        best = np.maximum(best, run.padded(lowest).max(axis=0))
    best = best if largest else ~best
    return _flip_negatives(best).view(np.float32) if identity.dtype == np.float32 else best


def _first_extreme(runs: Iterator[Run], shape: Shape, largest: bool) -> Value:
    lowest = np.int64(np.iinfo(np.int64).min)
    best, offsets = np.full(shape, lowest), np.zeros(shape, np.int64)
    for run in runs:
        run.terms = _ranks(run.terms, largest).astype(np.int64)
        ranks = run.padded(lowest)
        top = ranks.max(axis=0)
        offsets = np.where(top > best, run.offset + ranks.argmax(axis=0), offsets)
        best = np.maximum(best, top)
    return offsets


def _of_rank(runs: Iterator[Run], shape: Shape, largest: bool, rank: Value) -> Value:
    """Return the offset that comes at `rank`, by stable sorts that keep only as many as are asked for."""
    wanted = int(rank.max(initial=0)) + 1
    keys, offsets = [np.zeros((0, *shape), np.int64)], [np.zeros((0, *shape), np.int64)]

    def sort() -> None:
        order = np.argsort(np.concatenate(keys), axis=0, kind="stable")[:wanted]
        keys[:], offsets[:] = ([np.take_along_axis(np.concatenate(own), order, 0)] for own in (keys, offsets))

    held = 0
    for run in runs:
        run.terms = ~_ranks(run.terms, largest).astype(np.int64)
        keys.append(run.padded(np.int64(I64.max)))
        own = run.offset + np.arange(len(run.terms), dtype=np.int64).reshape(-1, *(1,) * len(shape))
        offsets.append(np.broadcast_to(own, run.terms.shape))
        if (held := held + len(own)) > 2 * wanted:
            sort()
            held = wanted
    sort()
    # A fault may have ended the runs early, and an empty range has none.
    found = np.concatenate([offsets[0], np.zeros((1, *shape), np.int64)])
    at = np.minimum(rank, len(found) - 1).reshape((1,) * (found.ndim - rank.ndim) + rank.shape)
    return np.take_along_axis(found, at, 0)[0]
