"""Lists that divide rows into groups. Upstream's kernels trust them; here they are checked."""

import itertools

import numpy as np

from qcc.npu._dtypes import INT64
from qcc.npu._errors import integer, invalid
from qcc.npu._operand import Operand
from qcc.npu._views import Array


def group_ends(groups: Operand, rows: int, counts: bool = False, may_end_early: bool = False) -> list[int]:
    """The row after each group's last, from a list of such ends or of counts."""
    entries: list[int] = groups.of_rank(1, 1).not_empty().array.tolist()
    return _checked_ends(groups.name, entries, rows, counts, may_end_early)


def _checked_ends(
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


def expert_spans(group_list: object, kind: int, experts: int, rows: int) -> list[tuple[int, int, int]]:
    """Each group's expert, first row and end."""
    if isinstance(group_list, list | tuple):
        group_list = np.array([integer("each of group_list", entry) for entry in group_list], np.int64)
    listed = Operand("group_list", group_list, (INT64,)).not_empty()
    if kind == 2:
        owners, counts = listed.of_rank(2, 2).of_shape((listed.shape[0], 2)).array.T.tolist()
        for owner in owners:
            if not 0 <= owner < experts:
                raise invalid("the experts in group_list", f"in 0..{experts - 1}", owner)
        ends = _checked_ends("group_list", counts, rows, counts=True)
    else:
        owners = range(experts)
        ends = group_ends(listed.of_shape((experts,), context=", an entry for each weight"), rows, kind == 1)
    return list(zip(owners, [0, *ends[:-1]], ends, strict=True))


def ends_array(ends: list[int]) -> Array:
    return np.array(ends, np.int64)
