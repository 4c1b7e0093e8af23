"""Store values of B in bit planes, and give the expressions that read them back."""

from qcc.ir.expr import Expr, cast, cdiv, intrinsic, load, maximum
from qcc.ir.facts import Facts
from qcc.ir.tensor import Tensor
from qcc.ir.types import F32, I32, integer
from qcc.passes.legalize.primitives import repeated
from qcc.passes.schedule.gemm.record import Component, Contraction, KLayout, Plane


def next_power(bits: int) -> int:
    return 1 << max(bits - 1, 0).bit_length()


def plane_widths(bits: int) -> list[int]:
    """Return up to two powers of two that hold `bits`."""
    first = 1 << max(bits, 1).bit_length() - 1
    rest = bits - first
    if rest <= 0:
        return [first]
    return [first, rest] if rest & (rest - 1) == 0 and first < 8 else [2 * first]


def moved(word: Expr, start: Expr, to: int) -> Expr:
    """Move bit `start` to bit `to`. Once a loop is unrolled, one of the two shifts is by zero."""
    if not to:
        return intrinsic("shift_right_unsigned", I32, word, start)
    return moved(word, maximum(start - to, 0), 0) << maximum(to - start, 0)


class Planes:
    """Collects the components of one operand, whose planes start with its `name`."""

    def __init__(self, tiled: Contraction, name: str, facts: Facts) -> None:
        self.tiled, self._name, self.facts, self.components = tiled, name, facts, list[Component]()

    def store(
        self, value: Expr, layout: KLayout, bits: int, position: Expr, is_word: bool = False, to: int = 0
    ) -> Expr:
        """Add a component, and return its word at `position`. Narrow fields start at their bit `to`."""
        tiled, roles = self.tiled, self.tiled.roles
        batch = tuple(axis for axis in (*roles.batch, *roles.keys) if axis in value.free)
        planes: list[Plane] = []
        word, shift = None, 0
        for width in plane_widths(bits):
            # A load widens 8 and 16 bits for nothing.
            is_element = layout.bits == 32 and width in (8, 16) and not is_word
            per_word = 1 if is_element else layout.bits // width
            type_ = integer(width, False) if is_element else F32 if value.type == F32 else I32
            sizes = (tiled.panel.hi, cdiv(layout.words(), per_word), tiled.panel_column.hi)
            name = f"{self._name}_kept{len(self.components) or ''}{'_high' if planes else ''}"
            tensor = Tensor(name, type_, (*(axis.hi - axis.lo for axis in batch), *sizes))
            at = (tiled.panel, position // per_word, tiled.panel_column)
            part = load(tensor, *(axis - axis.lo for axis in batch), *at)
            if is_element:
                part = cast(I32, part)
            elif per_word > 1:
                field = moved(part, cast(I32, position % per_word * width), shift + to)
                part = field & repeated((1 << width) - 1 << shift + to, layout.bits)
            word = part if word is None else word | part
            planes.append(Plane(tensor, shift, width, per_word))
            shift += width
        self.components.append(Component(self.facts.simplify(value), layout, batch, tuple(planes)))
        assert word is not None
        return word
