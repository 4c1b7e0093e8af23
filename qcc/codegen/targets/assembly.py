"""C templates that are inline assembly.

`immintrin.h` takes longer to parse than most kernels take to compile, and the builtins behind it differ
between compilers and their versions. An instruction's name does not, and no optimiser rewrites it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

_OPERAND = re.compile(r"\$(\?)?(?:([a-z]):)?([a-z]\w*)")


@dataclass(frozen=True)
class Assembler:
    """Makes a helper's body from instructions that are separated by `;`.

    `$name` is the helper's parameter, `$?name` one that may also come from memory, and `$x:name` one printed
    with the modifier `x`. `$r` is the result, `$t` and `$u` are scratch vectors, and `$p` is the memory at
    the pointer `p`.
    """

    register: str  # the constraint of a vector or a float
    mask: str  # the constraint of `$mask`
    escapes_braces: bool = True

    def __call__(self, text: str, *, updates: str = "", result: str = "", size: int = 0, **given: str) -> str:
        """Build a template. `updates` names an operand that is also the result; `result` constrains `$r`.

        `size` counts the bytes at `$p`, which are written if there is no result. `given` are more operands,
        as C expressions.
        """
        flexible = {name: bool(mark) for mark, _, name in _OPERAND.findall(text)}
        returned = updates or ("r" if "r" in flexible else "")
        early = "&" if ";" in text else ""
        lines, outputs, inputs = [], [], []
        resized = {name for _, modifier, name in _OPERAND.findall(text) if modifier in ("x", "t")}
        for name, may_be_memory in flexible.items():
            # The quotes close and reopen the constraint's string.
            register = '" QCC_RESIZABLE "' if self.register == "v" and name in resized else self.register
            if name == "r":
                lines.append("RESULT r;")
                outputs.append(f'[r] "={early}{result or register}"(r)')
            elif name in ("t", "u"):
                lines.append(f"vec_i32 {name};")
                outputs.append(f'[{name}] "={early}{register}"({name})')
            elif name == updates:
                lines += [f"RESULT {name} = {given[name]};"] if name in given else []
                outputs.append(f'[{name}] "+{early}{register}"({name})')
            elif name == "p" and returned:
                inputs.append(f'[p] "m"(*(const qcc_bytes{size} *)p)')
            elif name == "p":
                outputs.append(f'[p] "{"+" if "mask" in flexible else "="}m"(*(qcc_bytes{size} *)p)')
            else:
                constraint = f'"{self.mask if name == "mask" else register}"'
                constraint += " QCC_OR_MEMORY" if may_be_memory else ""
                inputs.append(f"[{name}] {constraint}({given.get(name, name)})")
        lines.append(
            f'__asm__("{self._template(text)}"\n        : {", ".join(outputs)} : {", ".join(inputs)});'
        )
        return "\n".join([*lines, f"return {returned};"] if returned else lines)

    def _template(self, text: str) -> str:
        if self.escapes_braces:
            text = text.replace("{", "%{").replace("}", "%}")
        return _OPERAND.sub(lambda match: f"%{match[2] or ''}[{match[3]}]", text).replace("; ", r"\n\t")
