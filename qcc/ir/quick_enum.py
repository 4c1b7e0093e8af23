"""As much of `enum.Enum` as `Kind` needs.

Python 3.11 takes four times as long to find a real `Enum`'s member, and the passes do little else.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import auto
from typing import TYPE_CHECKING

__all__ = ["Enum"]

if TYPE_CHECKING:
    from enum import Enum
else:

    class _Members(type):
        def __iter__(cls) -> Iterator[Enum]:
            return (member for member in vars(cls).values() if isinstance(member, cls))

    class Enum(metaclass=_Members):
        def __init_subclass__(cls) -> None:
            names = [name for name, value in vars(cls).items() if isinstance(value, auto)]
            for value, name in enumerate(names, 1):
                setattr(cls, name, cls(name, value))

        def __init__(self, name: str, value: int) -> None:
            self.name, self.value = name, value

        def __repr__(self) -> str:
            return f"{type(self).__name__}.{self.name}"

        def __reduce__(self) -> tuple[object, ...]:
            return getattr, (type(self), self.name)
