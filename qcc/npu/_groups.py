"""Lists that divide rows into groups. Upstream's kernels trust them; here each call checks them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcc.npu._dtypes import INT64
from qcc.npu._errors import invalid
from qcc.npu._operand import Given, Operand
from qcc.npu._plan import Result
from qcc.npu._steps import step
from qcc.npu._views import Array


def group_ends(listed: Operand | None, rows: int, counts: bool = False, may_end_early: bool = False) -> Any:
    """Gives an operand of the row after each group's last. With no list, all the rows are one group.

    The list holds such rows, or with `counts` the rows in each group.
    """
    if not listed:
        return step(lambda _: np.array([rows], np.int64), Result((1,), INT64))
    read = listed.of_rank(1, 1).not_empty().reader()

    def ends(given: Given) -> Array:
        return np.array(
            checked_ends(listed.name, read(given).tolist(), rows, counts, may_end_early), np.int64
        )

    return step(ends, Result(listed.shape, INT64))


def last_end(ends: Operand) -> Operand:
    return ends.rows(ends.shape[0] - 1, ends.shape[0])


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
