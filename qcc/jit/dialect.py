"""How a C compiler is told to build for any CPU of its architecture, plus a target's extensions.

Left alone, zig builds for the CPU that it runs on, and so does a compiler that was given `-march=native`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

# By the macro that names the architecture. Without SSE3 there is no later vector extension either.
GCC_BASELINES = {"__x86_64__": ("-march=x86-64", "-mno-sse3"), "__aarch64__": ("-march=armv8-a",)}


class Dialect(NamedTuple):
    baseline: tuple[str, ...] = ()
    is_zig: bool = False

    def spell(self, flags: Sequence[str]) -> list[str]:
        """Gives the baseline, and then `flags`, which are in gcc's spelling."""
        if self.is_zig:  # which has no libraries but static ones, and takes that flag to ask for an archive
            flags = [_for_zig(flag) for flag in flags if flag != "-static"]
        return [*self.baseline, *flags]

    def spell_for_linking(self, flags: Sequence[str]) -> list[str]:
        """Zig builds its own libraries anew for each CPU that it links for, which can take minutes."""
        return self.spell([flag for flag in flags if not (self.is_zig and flag.startswith("-m"))])


ZIG = Dialect(("-mcpu=baseline",), is_zig=True)


def _for_zig(flag: str) -> str:
    """Zig takes a version of the Arm architecture as a feature of a CPU."""
    return re.sub(r"^-march=armv(\d)\.(\d)-a", r"-mcpu=generic+v\1_\2a", flag)
