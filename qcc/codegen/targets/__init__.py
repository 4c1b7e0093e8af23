"""The targets, best first."""

from __future__ import annotations

from dataclasses import dataclass, replace

from qcc.ir.machine import DotInstruction, Machine

U8, S8, S16 = (0, 255), (-128, 127), (-32768, 32767)
VPDPBUSD = DotInstruction("vpdpbusd", 8, U8, S8, cost=1)
VPDPWSSD = DotInstruction("vpdpwssd", 16, S16, S16, cost=1)
VPMADDWD = DotInstruction("vpmaddwd", 16, S16, S16, cost=2, temporaries=1)
VPMADDUBSW = DotInstruction("vpmaddubsw", 8, U8, S8, cost=2, temporaries=1, widen="widen_pairs")
DOT_PAIRS = DotInstruction("dot_pairs", 16, S16, S16, cost=2, temporaries=1)


@dataclass(frozen=True)
class Target:
    name: str
    machine: Machine
    flags: tuple[str, ...]
    features: tuple[str, ...]

    def emulated(self) -> Target:
        return replace(self, flags=_FLAGS, features=())


_FLAGS = ("-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno")
_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
TARGETS = {
    name: Target(name, Machine(name, lanes, registers, dots), _FLAGS, features)
    for name, lanes, registers, dots, features in (
        ("avx512vnni", 16, 32, (VPDPBUSD, VPDPWSSD), (*_AVX512, "avx512_vnni")),
        ("avx512", 16, 32, (VPMADDUBSW, VPMADDWD), _AVX512),
        ("avx2", 8, 16, (VPMADDUBSW, VPMADDWD), _AVX2),
        ("generic", 4, 16, (DOT_PAIRS,), ()),
    )
}
