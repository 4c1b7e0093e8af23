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
from qcc.fuzz import guest
from qcc.ir.errors import ToolchainError
from qcc.jit.targets import named_target, offered_targets
from qcc.jit.toolchain import Compiler, find_compiler, named_compiler

# The C compiler would take most of the time, and qcc's own faults show at any level. "" is qcc's own level;
# the higher ones are for those who build its C themselves.
_LEVELS = {"-O0": 76, "": 20, "-O2": 3, "-O3": 1}
_NO_INLINING = "-Dalways_inline=unused"
_PORTABLE_SHARE = 0.04
_SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


class Build(NamedTuple):
    target_name: str
    compiler_name: str = ""  # empty for the one that qcc would use
    level: str = ""
    sanitize: bool = False

    @property
    def needs_qemu(self) -> bool:
        is_foreign = named_target(self.target_name).architecture == guest.ARCHITECTURE
        return is_foreign and guest.is_available() and not self.sanitize

    @property
    def target(self) -> Target:
        """Gives the target, in its portable form if nothing here can run it."""
        target = named_target(self.target_name)
        can_run = target.is_emulated or self.needs_qemu or target in offered_targets()
        return target if can_run else target.emulated()

    @property
    def compiler(self) -> Compiler:
        compiler = named_compiler(self.compiler_name) if self.compiler_name else find_compiler()
        return guest.cross_compiler(compiler) if self.needs_qemu else compiler

    @property
    def flags(self) -> tuple[str, ...]:
        level = (self.level, _NO_INLINING) if self.level == "-O0" else self.level.split()
        return (*self.target.flags, *level, *_SANITIZERS * self.sanitize)

    def as_users_build(self) -> Build:
        """Gives this build with qcc's own flags, and in portable C if this CPU cannot run the target."""
        target = named_target(self.target_name)
        suffix = "" if target.is_emulated or target in offered_targets() else ":emulated"
        return Build(self.target_name + suffix, self.compiler_name)

    @property
    def target_label(self) -> str:
        target = self.target
        return target.name + ":emulated" * target.is_emulated + " under qemu" * self.needs_qemu

    @property
    def compiler_label(self) -> str:
        return " ".join([self.compiler_name or "cc", *self.level.split(), *["sanitized"] * self.sanitize])


def draw_build(seed: int, targets: Sequence[str], compilers: Sequence[str], sanitize: bool) -> Build:
    random = Random(f"build {seed}")
    names = targets or list(TARGETS)
    target = names[seed % len(names)]
    # Sanitizers cannot see into assembly, so they get more of the portable forms.
    # Otherwise each target first gets a batch of its own instructions.
    share = 0.5 if sanitize else _PORTABLE_SHARE * (seed >= len(names))
    if random.random() < share and not targets and TARGETS[target].features:
        target += ":emulated"
    level = random.choices(list(_LEVELS), list(_LEVELS.values()))[0]
    return Build(target, random.choice(compilers), level, sanitize)


def default_compilers() -> list[str]:
    """Gives `CC` if that is set, or else gcc and clang, as far as they are installed."""
    found = (
        [] if os.environ.get("CC", "").strip() else [name for name in ("gcc", "clang") if shutil.which(name)]
    )
    return found or [""]


def sanitizer_environment(compiler: Compiler) -> dict[str, str]:
    """Gives the variables that a process needs to load sanitized kernels. GCC's libraries serve clang too."""
    libraries = []
    for name in ("libasan.so", "libubsan.so"):
        answer = subprocess.run(
            (*compiler.command, f"-print-file-name={name}"), capture_output=True, text=True
        )
        if not Path(answer.stdout.strip()).is_file():
            raise ToolchainError(f"{compiler} has no {name}, which --sanitize needs")
        libraries.append(answer.stdout.strip())
    return {"LD_PRELOAD": ":".join(libraries), "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
