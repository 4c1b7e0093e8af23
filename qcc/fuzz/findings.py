"""What can be wrong with a program's kernel."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Literal, NamedTuple

FindingKind = Literal[
    "mismatch",  # other bits than the interpreter's
    "bounds",  # a BoundsError too many or too few, or an output changed before one
    "memory",  # a write outside the outputs, or a broken rule of the context
    "refusal",
    "crash",
    "hang",
    "exception",  # in qcc's Python
    "invalid C",
    "invalid program",  # the front end refused what the generator wrote
]
_SHOWN_FRAMES = 4


class Finding(NamedTuple):
    kind: FindingKind
    detail: str
    site: str = ""  # tells apart failures of one kind, where that is possible

    @property
    def signature(self) -> tuple[str, str]:
        return self.kind, self.site

    @classmethod
    def of(cls, error: BaseException) -> Finding:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        site = f"{type(error).__name__} in {Path(frame.filename).name}, {frame.name}"
        if isinstance(error, RecursionError):
            site = type(error).__name__
        return cls(
            "exception", "".join(traceback.format_exception(error, limit=-_SHOWN_FRAMES)).strip(), site
        )

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"
