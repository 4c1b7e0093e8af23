"""Real sizes, which cross cache blocks and task boundaries. Few dimensions are large at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from qcc.fuzz.inputs.sizes import CANDIDATES, Sizer, Sizing
from qcc.ir.expr import Expr, Kind
from qcc.ir.storage import Array, encode
from qcc.ir.tensor import Role
from qcc.ir.types import BOOL, IntType

_LARGE = np.array([513, 520, 600, 777, 1024, 1025, 1100, 1537, 2048, 3200, 4096, 4100, 8200, 14336, 65537])
_MEDIUM = np.array([5, 9, 17, 33, 40, 64, 65, 100, 129, 150, 260, 513, 1030])
_LEAST_WORK = (0, 4e6, 4e6, 3e7)  # mostly enough for several threads
# More than 16 times an L2 cache of 1 MiB, from which stores are non-temporal.
_LARGE_RESULT_BYTES = 17 << 20
# The chance of such a result, for each byte of an element. Narrow types take more elements, and so more time.
_LARGE_RESULT_SHARE = 0.05
_LARGE_RESULT_WORK = 2e9


class LargeSizer(Sizer):
    """Makes each dimension large in turn, and now and then a whole result."""

    element_work = 60
    most_flat_work = most_nested_work = 1.5e8

    def draw(self, random: Generator) -> Iterator[Sizing]:
        sizes = [leaf for leaf in self.leaves if isinstance(leaf.type, IntType) and leaf.type != BOOL]
        yield from itertools.islice(self._with_large_result(random), 1)
        if not sizes:
            yield from super().draw(random)
        for at in random.permutation(len(sizes)):
            yield from itertools.islice(self._with_large(random, sizes[at], sizes), 1)

    def _with_large(self, random: Generator, leaf: Expr, sizes: list[Expr]) -> Iterator[Sizing]:
        columns = self.first_candidates(random)
        for other in sizes:
            is_medium = random.random(CANDIDATES) < 1.5 / len(sizes)
            columns[other] = np.where(is_medium, _choice(random, other, _MEDIUM), columns[other])
        columns[leaf] = _choice(random, leaf, _LARGE)
        is_valid, work = self.judge(random, columns)
        is_valid &= (columns[leaf] >= _LARGE[0]) & (work <= self.most_work)
        is_valid &= np.all([columns[other] > 0 for other in sizes], axis=0)
        order = np.argsort(work < random.choice(_LEAST_WORK), kind="stable")
        return self.sizings(columns, work, order[is_valid[order]])

    def _with_large_result(self, random: Generator) -> Iterator[Sizing]:
        for result in self.op.arguments:
            sizes = [size for size in dict.fromkeys(result.shape) if size.kind is Kind.DIM]
            width = result.type.bits // 8
            if (
                result.role is Role.RESULT
                and len(sizes) > 1
                and random.random() < _LARGE_RESULT_SHARE * width
            ):
                columns = self.first_candidates(random)
                columns |= {size: np.ones(CANDIDATES, np.int64) for size in sizes}
                columns[sizes[-1]] = lengths = random.choice(_LARGE[4:], CANDIDATES)
                columns[sizes[-2]] = _LARGE_RESULT_BYTES // width // lengths + 1
                is_valid, work = self.judge(random, columns)
                is_valid &= columns[sizes[-1]] * columns[sizes[-2]] * width >= _LARGE_RESULT_BYTES
                order = np.argsort(work, kind="stable")
                is_valid &= np.all([values > 0 for values in columns.values()], axis=0)
                yield from self.sizings(
                    columns, work, order[(is_valid & (work <= _LARGE_RESULT_WORK))[order]]
                )


def _choice(random: Generator, leaf: Expr, sizes: Array) -> Array:
    return encode(leaf.type, random.choice(sizes, CANDIDATES))
