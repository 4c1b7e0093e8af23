"""Reading a compiler's assembly for x86-64 or AArch64."""

import re
from typing import NamedTuple

_VECTOR = re.compile(r"%[xyz]mm\d|\b[vqds]\d")
_STACK = re.compile(r"\(%rsp|\[sp\b")
_COPY = re.compile(r"v?mov(aps|ups|apd|dq[au]\d*) %\wmm\d+, %\wmm\d+$|mov v\d+\.16b, v\d+\.16b$")
_JUMP = re.compile(r"(?:j\w+|b\.?(?:eq|ne|lt|le|gt|ge|hi|ls|cc|cs|hs|lo|mi|pl)|[ct]bn?z) .*?(\.L\w+)$")


class Loop(NamedTuple):
    function: str
    instructions: list[str]
    has_frame_pointer: bool

    def count(self, opcode):
        return sum(bool(re.match(rf"(\{{vex\}} )?{opcode}", line)) for line in self.instructions)

    @property
    def vector_instructions(self):
        return list(filter(_VECTOR.search, self.instructions))

    @property
    def spills(self):
        """The instructions that move a vector to or from the stack."""
        lines = self.vector_instructions
        return [line for line in lines if _STACK.search(line) or (self.has_frame_pointer and "(%rbp" in line)]

    @property
    def copies(self):
        return list(filter(_COPY.match, self.instructions))


def inner_loops(assembly):
    """Return each range from a label to a branch back to it that holds no other, and no plain jump."""
    function, lines, labels, floor = "", [], {}, 0
    for line in assembly.splitlines():
        line = " ".join(re.split(r"//|# |^#", line)[0].split())
        if line.endswith(":") and not line.startswith("."):
            function, lines, labels, floor = line[:-1], [], {}, 0
        elif line.endswith(":"):
            labels[line[:-1]] = len(lines)
        elif line and not line.startswith((".", "#")):
            lines.append(line)
            if line.startswith(("ret", "jmp ", "b ")):
                floor = len(lines)
            elif (jump := _JUMP.match(line)) and (start := labels.get(jump[1], -1)) >= floor:
                floor = len(lines)
                yield Loop(function, lines[start:], "movq %rsp, %rbp" in lines)
