"""Makes a row of each function, which is named as its op, in the file that is named as its kind."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from benchmarks.contest import Contest, Contestant, timed_row
from benchmarks.layers import program
from benchmarks.rows import Row

Ours = Callable[..., Contestant]  # takes the op's arguments, and by name those to bind
Kinds = Mapping[str, Sequence[Callable[[Ours], Contest]]]

DESCRIPTION = (
    "two more programs of each kind that `natural` samples, in other words, layouts, types and sizes, and "
    "with the same targets."
)


def _in_qcc(kind: str, op: str, /, *arguments: Any, **bound: Any) -> Contestant:
    return lambda setting: partial(program(f"further/{kind}", setting, op, **bound), *arguments)


def _row(kind: str, build: Callable[[Ours], Contest]) -> Row:
    name, ours = f"further/speed/{kind}/{build.__name__}", partial(_in_qcc, kind, build.__name__)
    return timed_row(name, DESCRIPTION, build, ours, only_threads=1)


def speed_rows(kinds: Kinds) -> list[Row]:
    return [_row(kind, build) for kind, builds in kinds.items() for build in builds]
