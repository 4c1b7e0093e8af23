"""Store base-3 digits in 15 bits for each run of eight."""

from qcc.ir.expr import Expr, cast, index, where
from qcc.ir.facts import Facts
from qcc.ir.traverse import substitute
from qcc.ir.types import I32
from qcc.passes.access import interval
from qcc.passes.legalize.primitives import lookup_bytes, repeated
from qcc.passes.schedule.gemm.planes import Planes, moved
from qcc.passes.schedule.gemm.record import KLayout


def is_ternary(value: Expr, layout: KLayout, facts: Facts) -> bool:
    """Return whether `value` is a base-3 digit, and each block and its room are whole words of runs."""
    lengths, fields = (layout.indices[-1].hi, layout.capacities[-1]), 8 * layout.group
    return interval(value, facts) == (0, 2) and all(facts.proves(size % fields < 1) for size in lengths)


def store_ternary(planes: Planes, value: Expr, layout: KLayout) -> Expr:
    """Store five digits of each run as they are, and three as a number of 5 bits. Return their word."""
    (*outer, last), word, group = layout.indices, layout.word(), layout.group
    field, room = index("field", 0, planes.facts.simplify(last.hi // 8)), layout.capacities[-1] // 8
    runs = KLayout((*outer, field), (*layout.capacities[:-1], planes.facts.simplify(room)), layout.bits)
    places = ((field // group * 8 + number) * group + field % group for number in range(8))
    a, b, c, d, e, f, g, h = (substitute(value, {last: place}) for place in places)
    number = f + g * 3 + h * 9
    parts = (a | b << 2 | c << 4 | d << 6, 8), (e, 2), (number & 15, 4), (number >> 4, 1)
    first, fifth, low, top = (planes.store(part, runs, bits, word // 8) for part, bits in parts)
    digits = [n % 3 << 2 | n // 3 % 3 << 4 | n // 9 % 3 << 6 for n in range(32)]
    changes = lookup_bytes(bytes(digits[n] ^ digits[n + 16] for n in range(16)), low)
    rest = lookup_bytes(bytes(digits[:16]), low) ^ changes & lookup_bytes(b"\0\xff", top)
    four = where(word % 8 < 4, first, fifth | rest)
    return moved(four, cast(I32, word % 4 * 2), 0) & repeated(3, layout.bits)
