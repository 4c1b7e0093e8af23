"""Lists that divide rows into groups. Upstream's kernels trust them; here they are checked."""

import itertools

import numpy as np

from qcc.npu._errors import invalid
from qcc.npu._operand import Operand
from qcc.npu._views import Array


def group_ends(groups: Operand, rows: int, counts: bool = False, may_end_early: bool = False) -> list[int]:
    """The row after each group's last, from a list of such ends or of counts."""
    entries: list[int] = groups.of_rank(1, 1).not_empty().array.tolist()
    return checked_ends(groups.name, entries, rows, counts, may_end_early)


def checked_ends(
    name: str, entries: list[int], rows: int, counts: bool, may_end_early: bool = False
) -> list[int]:
    ends = list(itertools.accumulate(entries)) if counts else entries
    for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        if end < start:
            rule = "counts that are not negative" if counts else "end rows that never fall, from 0 up"
            raise invalid(name, rule, f"{entries[group]} at position {group}")
    if ends[-1] > rows or (ends[-1] < rows and not may_end_early):
        rule = f"a list that covers {'at most' if may_end_early else 'exactly'} the {rows} rows"
        raise invalid(name, rule, f"one that covers {ends[-1]}")
    return ends


def ends_array(ends: list[int]) -> Array:
    return np.array(ends, np.int64)
