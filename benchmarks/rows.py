"""What a family of workloads declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from benchmarks.results import Outcome


@dataclass(frozen=True)
class Setting:
    threads: int = 1
    with_peers: bool = True
    seconds: float = 1.5


@dataclass(frozen=True)
class Row:
    """`measure` is sent to another process, so it must pickle."""

    name: str
    description: str
    measure: Callable[[Setting], Outcome]
    is_threaded: bool = True  # if not, it is measured with one thread only


def select(rows: Sequence[Row], patterns: Sequence[str]) -> list[Row]:
    """The rows that a pattern names, whole or up to a slash; with no patterns, all of them."""

    def matches(row: Row, pattern: str) -> bool:
        return fnmatchcase(row.name, pattern) or fnmatchcase(row.name, f"{pattern}/*")

    for pattern in patterns:
        if not any(matches(row, pattern) for row in rows):
            raise ValueError(f"no row matches {pattern!r}; --list shows their names")
    return [row for row in rows if not patterns or any(matches(row, pattern) for pattern in patterns)]
