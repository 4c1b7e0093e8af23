"""What a family of workloads declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from benchmarks.results import Outcome


@dataclass(frozen=True)
class Setting:
    threads: int = 1
    with_peers: bool = True
    seconds: float = 1.5
    is_brief: bool = False


class NotApplicable(Exception):
    """A peer has no such kernel here, and leaves the row."""


@dataclass(frozen=True)
class Row:
    """`measure` is sent to another process, so it must pickle."""

    name: str
    description: str
    measure: Callable[[Setting], Outcome]
    only_threads: int | None = None  # the one thread count that it makes sense with
    is_in_grid: bool = False  # the table gives only its ratio, in a column for the last part of its name
    environment: tuple[tuple[str, str], ...] = ()
    build: Callable[[], Any] | None = None  # gives its `Contest`, if it is one

    @property
    def family(self) -> str:
        first, _, rest = self.name.partition("/")
        return f"{first}/{rest.partition('/')[0]}" if self.environment else first


@dataclass(frozen=True)
class Mean:
    """The geometric mean of a family's first ratios must reach `factor`."""

    family: str
    factor: float
    rows: int  # all of them must be measured


def matches(row: Row, pattern: str) -> bool:
    """Tells whether the pattern names the row, whole or up to a slash."""
    return fnmatchcase(row.name, pattern) or fnmatchcase(row.name, f"{pattern}/*")


def select(rows: Sequence[Row], patterns: Sequence[str], skipped: Sequence[str] = ()) -> list[Row]:
    """Picks the rows that match and are not skipped. With no patterns, all match."""
    for pattern in (*patterns, *skipped):
        if not any(matches(row, pattern) for row in rows):
            raise ValueError(f"no row matches {pattern!r}; --list shows their names")
    chosen = [row for row in rows if not patterns or any(matches(row, pattern) for pattern in patterns)]
    return [row for row in chosen if not any(matches(row, pattern) for pattern in skipped)]
