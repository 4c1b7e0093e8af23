"""Mistakes that a compiler's author could make, each as one replacement in the source."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    path: str
    right: str
    wrong: str

    def planted_in(self, root: Path) -> str:
        """The file's text with the fault."""
        text = (root / self.path).read_text(encoding="utf-8")
        if text.count(self.right) != 1:
            raise LookupError(f"{self.name}: {self.path} has {self.right!r} {text.count(self.right)} times")
        return text.replace(self.right, self.wrong)


def _in_passes(name: str, path: str, right: str, wrong: str) -> Fault:
    return Fault(name, f"qcc/passes/{path}", right, wrong)


def _in_c(name: str, path: str, right: str, wrong: str) -> Fault:
    return Fault(name, f"qcc/codegen/{path}", right, wrong)


FAULTS = (
    _in_passes("dropped-tail", "vector/loops.py", "cdiv(extent, lanes)", "extent // lanes"),
    _in_passes("dropped-short-block", "tensor/split.py", "cdiv(axis.hi, size)", "axis.hi // size"),
    _in_passes(
        "ties-away", "legalize/encoding.py", "clamped, mode.rounding, machine)", 'clamped, "away", machine)'
    ),
    _in_passes(
        "ties-truncate", "legalize/encoding.py", "else kept & 1 if type_.man", "else kept & 0 if type_.man"
    ),
    _in_passes("nan-to-integer", "legalize/integers.py", "if known.nan and type_.signed:", "if False:"),
    _in_passes(
        "unsaturated-i32", "legalize/integers.py", "value < 2.0**31, round", "value <= 2.0**32, round"
    ),
    _in_passes(
        "division-truncates",
        "legalize/arithmetic.py",
        "facts.range(left)).lo < 0:",
        "facts.range(left)) is None:",
    ),
    _in_passes(
        "last-argmax",
        "legalize/reductions.py",
        'reduce("min", within, where(is_best, convert(I32, within), _BLOCK))',
        'reduce("max", within, where(is_best, convert(I32, within), 0))',
    ),
    _in_passes("reordered-sum", "access.py", "PARTIAL_SUMS = 32", "PARTIAL_SUMS = 16"),
    _in_passes(
        "unfused-dot",
        "vector/folds.py",
        "fma(operands[0], operands[1], total) if",
        "operands[0] * operands[1] + total if",
    ),
    _in_passes(
        "clipped-pair-sum",
        "schedule/gemm/instructions.py",
        "if chain or not instruction.widen:",
        "if chain := max(chain, 1):",
    ),
    _in_passes("lost-offset", "schedule/gemm/dots.py", "* -choice.column_offset]", "* choice.column_offset]"),
    _in_passes(
        "unpadded-word", "schedule/gemm/operands.py", "if not self.facts.proves(spare.hi <= 0):", "if False:"
    ),
    _in_passes("lost-lower-check", "tensor/check_bounds.py", "in limits if not", "in limits[1:] if not"),
    _in_passes("check-off-by-one", "guards.py", "at < node.tensor.extent", "at <= node.tensor.extent"),
    _in_passes("unbuffered-scatter", "tensor/buffer_scatters.py", "if sees_new_values(value) or (", "if ("),
    _in_passes("spare-bits-read", "vector/loads.py", "if view.is_foreign and", "if False and"),
    _in_passes("spare-bits-cleared", "vector/stores.py", "(fills_bytes or not store.is_scatter)", "True"),
    _in_passes(
        "scratch-overrun",
        "nest/builder.py",
        "self.worker[0] * scratch.size",
        "(self.worker[0] + 1) * scratch.size",
    ),
    _in_c("overread-tail", "targets/avx512.py", 'mask="vec_span(first, end)"', 'mask="vec_span(0, 16)"'),
    _in_c("overwritten-tail", "targets/avx2.py", "count == QCC_LANES, 1", "count >= QCC_LANES - 1, 1"),
    _in_c("unsigned-bytes", "targets/x86.py", '("vpmovsxbd", 1)', '("vpmovzxbd", 1)'),
    _in_c("half-rounds-down", "targets/x86.py", '"vcvtps2ph $0, $a, $p"', '"vcvtps2ph $3, $a, $p"'),
    _in_c("swapped-transpose", "targets/common.py", "for i in (0, 2, 1, 3)]", "for i in (0, 1, 2, 3)]"),
    _in_c(
        "flushed-subnormals",
        "prelude.py",
        "if ((*saved & 0xffc0) != 0x1f80) qcc_set_mode(0x1f80);",
        "qcc_set_mode(0x9fc0);",
    ),
)
