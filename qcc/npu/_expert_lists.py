"""The lists that `npu_grouped_matmul` takes, and each group's share of them."""

import itertools
from typing import Any, NamedTuple

from qcc.npu._dtypes import INT64
from qcc.npu._errors import choose, integer, invalid, refuse_given
from qcc.npu._groups import checked_ends
from qcc.npu._operand import Given, Operand

_BY_ROW = ("x", "per_token_scale")
_ENDS, _COUNTS, _PAIRS = 0, 1, 2


class Group(NamedTuple):
    expert: int
    start: int
    stop: int


class ExpertLists:
    """Each list has a tensor for each expert, or one for all: with x's rows divided, or stacked weights."""

    def __init__(self, **lists: list[Operand]) -> None:
        self.x, weight = lists["x"], lists["weight"]
        self.lists = {name: operands for name, operands in lists.items() if operands}
        self.is_stacked = len(weight) == 1 and weight[0].rank == 3
        self.experts = weight[0].shape[0] if self.is_stacked else len(weight)
        for name, operands in self.lists.items():
            count = len(self.x if name in _BY_ROW else weight)
            if len(operands) != count:
                raise invalid(f"the length of {name}", str(count), len(operands))
            if self.is_stacked and name not in _BY_ROW and operands[0].shape[:1] != (self.experts,):
                raise operands[0].bad_shape(f"({self.experts}, ...), an entry for each expert")
        for x, x_scale in zip(self.x, self.lists.get("per_token_scale", ()), strict=False):
            if x_scale.shape[:1] != x.of_rank(2, 6).shape[:1]:
                raise x_scale.bad_shape(f"({x.shape[0]}, ...), an entry for each row of x")

    def operands(self, expert: int) -> dict[str, Operand]:
        """Gives what `share` gives for a group of this expert, if it has all the rows of its x."""
        chosen = {name: operands[expert % len(operands)] for name, operands in self.lists.items()}
        return {
            name: operand.one_entry() if self.is_stacked and name not in _BY_ROW else operand
            for name, operand in chosen.items()
        }

    def share(self, given: Given, group: Group) -> Given:
        share = {}
        for name in self.lists:
            tensors = given[name]
            if name in _BY_ROW:
                is_divided = len(tensors) == 1
                share[name] = tensors[0][group.start : group.stop] if is_divided else tensors[group.expert]
            else:
                share[name] = tensors[0][group.expert] if self.is_stacked else tensors[group.expert]
        return share


class Division:
    """Which rows each expert has. `known` holds the groups, unless a tensor's values decide them."""

    def __init__(self, lists: ExpertLists, group_list: Any, group_type: object, list_type: object) -> None:
        if group_type == -1:
            refuse_given("with group_type=-1", group_list=group_list)
        kind = choose("group_list_type", list_type or 0, (_ENDS, _COUNTS, _PAIRS))
        self.is_in_pairs, self._is_counts = kind == _PAIRS and group_list is not None, kind != _ENDS
        self.count = self._experts = lists.experts
        self.known: list[Group] | None = None
        if group_list is None or len(lists.x) > 1:
            if len(lists.x) != self.count:
                rule = f"a tensor for each of the {self.count} weights, or one with a group_list"
                raise invalid("x", rule, len(lists.x))
            ends = list(itertools.accumulate(x.of_rank(2, 6).shape[0] for x in lists.x))
            self.known, self.rows = _in_turn(range(self.count), ends), ends[-1]
        else:
            self.rows = lists.x[0].of_rank(2, 2).shape[0]
        self._is_tensor = group_list is not None and not isinstance(group_list, list | tuple)
        if self._is_tensor:
            listed = Operand("group_list", group_list, (INT64,)).not_empty()
            if self.is_in_pairs:
                self.count = listed.of_rank(2, 2).of_shape((listed.shape[0], 2)).shape[0]
            else:
                listed.of_shape((self.count,), context=", an entry for each weight")
        elif group_list is not None:
            if self.is_in_pairs:
                raise invalid("group_list", "a tensor with group_list_type=2", type(group_list).__name__)
            if len(group_list) != self.count or not self.count:
                raise invalid(
                    "the length of group_list", f"{self.count}, one for each weight", len(group_list)
                )
            self.known = self._checked([integer("each of group_list", entry) for entry in group_list])

    def groups(self, given: Given) -> list[Group]:
        return self._checked(given["group_list"].tolist()) if self._is_tensor else self.known or []

    def _checked(self, entries: list[Any]) -> list[Group]:
        experts: Any = range(self._experts)
        if self.is_in_pairs:
            experts, entries = zip(*entries, strict=True)  # type: ignore[assignment]
            for expert in (min(experts), max(experts)):
                if not 0 <= expert < self._experts:
                    raise invalid("the experts in group_list", f"in 0..{self._experts - 1}", expert)
        ends = checked_ends("group_list", entries, self.rows, self._is_counts, may_end_early=self._is_tensor)
        groups = _in_turn(experts, ends)
        if self.known and groups != self.known:
            lengths = [[group.stop - group.start for group in each] for each in (self.known, groups)]
            raise invalid("group_list", f"groups of {lengths[0]} rows in turn, as in x", lengths[1])
        return groups


def _in_turn(experts: Any, ends: list[int]) -> list[Group]:
    return list(map(Group, experts, [0, *ends], ends))
