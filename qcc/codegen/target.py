"""What a target is: a machine for the passes, and C templates for the printer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from qcc.ir.machine import Machine

# The loops come unrolled and vectorised, so -O2 would take half as long again and make the same of them.
BASE_FLAGS = ("-O1", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-Wno-psabi")


class CTemplate(NamedTuple):
    """The body of a helper function, in which `RESULT` stands for its result's type."""

    body: str
    condition: str = ""  # for the preprocessor
    is_small: bool = True  # always inlined
    otherwise: str | CTemplate | None = None  # where the condition is false; by default, lane by lane


Templates = Mapping[str, str | CTemplate]


@dataclass(frozen=True)
class Target:
    name: str
    machine: Machine
    templates: Templates = field(default_factory=dict, compare=False, repr=False)  # by the helper's name
    architecture: str | None = None  # as `uname -m` gives it on Linux; None if any will do
    features: tuple[str, ...] = ()  # as /proc/cpuinfo names them
    extensions: tuple[str, ...] = ()  # the same, as clang's `target` attribute names them
    march: str = ""  # where the C compiler wants them as part of an architecture
    has_mask_registers: bool = False  # a vector of bools is a bit a lane, not a word a lane
    is_emulated: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        return (*BASE_FLAGS, *(f"-m{option}" for option in self.gcc_options))

    @property
    def gcc_options(self) -> tuple[str, ...]:
        """For gcc's `target` pragma, and after `-m` for any compiler."""
        return (f"arch={self.march}",) if self.march else self.extensions

    def emulated(self) -> Target:
        """Return the same machine with only portable templates, so that its kernels run anywhere."""
        return replace(Target(self.name, self.machine), is_emulated=True)
