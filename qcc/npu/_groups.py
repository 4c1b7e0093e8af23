"""Lists that divide rows into groups. Upstream's kernels trust them; here each call checks them."""

import itertools
from collections.abc import Sequence

import numpy as np

from qcc.npu._errors import invalid
from qcc.npu._operand import Given, Operand
from qcc.npu._views import Array


class Groups:
    """A tensor of the row after each group's last, or of each group's count of rows."""

    def __init__(self, listed: Operand, rows: int, counts: bool = False, may_end_early: bool = False) -> None:
        self.count = listed.of_rank(1, 1).not_empty().shape[0]
        self._name, self._rule = listed.name, (rows, counts, may_end_early)

    def ends(self, given: Given) -> Array:
        return np.array(checked_ends(self._name, given[self._name].tolist(), *self._rule), np.int64)


def checked_ends(
    name: str, entries: Sequence[int], rows: int, counts: bool, may_end_early: bool = False
) -> list[int]:
    ends = list(itertools.accumulate(entries) if counts else entries)
    if ends[0] < 0 or ends != sorted(ends):
        group = next(
            group for group, (start, end) in enumerate(itertools.pairwise([0, *ends])) if end < start
        )
        rule = "counts that are not negative" if counts else "end rows that never fall, from 0 up"
        raise invalid(name, rule, f"{entries[group]} at position {group}")
    if ends[-1] > rows or (ends[-1] < rows and not may_end_early):
        rule = f"a list that covers {'at most' if may_end_early else 'exactly'} the {rows} rows"
        raise invalid(name, rule, f"one that covers {ends[-1]}")
    return ends
