"""The targets, best first."""

from __future__ import annotations

from qcc.codegen.target import Target
from qcc.codegen.targets.amx import AMX
from qcc.codegen.targets.avx2 import AVX2, AVX_VNNI
from qcc.codegen.targets.avx512 import AVX512, AVX512_BF16, AVX512_VNNI
from qcc.codegen.targets.generic import GENERIC
from qcc.codegen.targets.neon import NEON, NEON_I8MM

__all__ = ["TARGETS", "Target"]

TARGETS: dict[str, Target] = {
    target.name: target
    for target in (AMX, AVX512_BF16, AVX512_VNNI, AVX512, AVX_VNNI, AVX2, NEON_I8MM, NEON, GENERIC)
}
