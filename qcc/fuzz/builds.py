"""How a batch of kernels becomes machine code: the target, the C compiler, its level, and sanitizers."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from qcc.codegen.targets import TARGETS, Target
from qcc.ir.errors import ToolchainError
from qcc.jit.targets import named_target, offered_targets
from qcc.jit.toolchain import Compiler, find_compiler, named_compiler

# The C compiler takes much of the time, and qcc's own faults show at any level.
_LEVELS = {"-O2": 1, "-O0": 3}
_EMULATED_SHARE = 0.04
_SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


class Build(NamedTuple):
    target_name: str
    compiler_name: str = ""  # empty for the one that qcc would use
    level: str = "-O2"
    sanitize: bool = False

    @property
    def target(self) -> Target:
        """Emulated if it cannot run here."""
        target = named_target(self.target_name)
        return target if target.is_emulated or target in offered_targets() else target.emulated()

    @property
    def compiler(self) -> Compiler:
        return named_compiler(self.compiler_name) if self.compiler_name else find_compiler()

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.target.flags, self.level, *_SANITIZERS * self.sanitize)


def draw_build(seed: int, targets: Sequence[str], compilers: Sequence[str], sanitize: bool) -> Build:
    random = Random(f"build {seed}")
    names = targets or list(TARGETS)
    target = names[seed % len(names)]
    # Sanitizers cannot see into assembly, so they get more of the portable forms.
    if random.random() < (0.5 if sanitize else _EMULATED_SHARE) and not targets and TARGETS[target].features:
        target += ":emulated"
    level = random.choices(list(_LEVELS), list(_LEVELS.values()))[0]
    return Build(target, random.choice(compilers), level, sanitize)


def default_compilers() -> list[str]:
    """`CC` if that is set; else gcc and clang, as far as they are installed."""
    found = (
        [] if os.environ.get("CC", "").strip() else [name for name in ("gcc", "clang") if shutil.which(name)]
    )
    return found or [""]


def sanitizer_environment(compiler: Compiler) -> dict[str, str]:
    """What a process needs from its start to load sanitized kernels. GCC's libraries serve clang too."""
    libraries = []
    for name in ("libasan.so", "libubsan.so"):
        answer = subprocess.run(
            (*compiler.command, f"-print-file-name={name}"), capture_output=True, text=True
        )
        if not Path(answer.stdout.strip()).is_file():
            raise ToolchainError(f"{compiler} has no {name}, which --sanitize needs")
        libraries.append(answer.stdout.strip())
    return {"LD_PRELOAD": ":".join(libraries), "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
