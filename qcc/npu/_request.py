"""The arguments of a quantized product, and the checks that its modes share."""

from collections.abc import Sequence
from dataclasses import dataclass

from qcc.npu._dtypes import DType
from qcc.npu._errors import either, integer, invalid
from qcc.npu._operand import Operand
from qcc.npu._product import Factors

GroupSizes = tuple[int, ...]
_INFERRED = (0, 0, 0)


@dataclass
class Request:
    """The arguments of a quantized product. Their types are known ones, but may not suit each other."""

    factors: Factors
    output: DType
    scale: Operand
    x_scale: Operand | None = None
    offset: Operand | None = None
    bias: Operand | None = None
    y_scale: Operand | None = None
    group_sizes: GroupSizes = _INFERRED
    cuts_scales: bool = False  # whether a float32 scale with none for each row is cut to fp19

    @property
    def context(self) -> str:
        return f" for {self.factors.types} to {self.output} with a {self.scale.type} scale"

    def allow(self, *outputs: DType, mode: str = "") -> None:
        if self.output not in outputs:
            raise invalid("output_dtype", f"{either(outputs)} for {self.factors.types}{mode}", self.output)

    def refuse(self, *operands: Operand | None) -> None:
        for operand in filter(None, operands):
            raise invalid(operand.name, "None" + self.context, f"a tensor of shape {operand.shape}")

    def need(self, name: str, operand: Operand | None, dtype: DType) -> Operand:
        if not operand:
            raise invalid(name, "given" + self.context, None)
        return operand.of_type(dtype, context=self.context)

    def columns(self, operand: Operand) -> Operand:
        n = self.factors.n
        return operand.of_shape((1,), (n,), (1, n)).vector(n)

    def bias_rows(self, *allowed: DType) -> Operand | None:
        """Gives the bias as (N,), or (B, N) if each batch has its own."""
        if not self.bias:
            return None
        n, batch = self.factors.n, self.factors.batch
        shapes = [(*batch, 1, n), (1, 1, n)] if len(batch) == 1 else [] if batch else [(1, n)]
        bias = self.bias.of_type(*allowed, context=self.context).of_shape((n,), *shapes)
        return bias.reshaped(*bias.shape[:-2], n)


def group_sizes_argument(value: Sequence[int] | None) -> GroupSizes:
    if not value:
        return _INFERRED
    if len(value) != 3:
        raise invalid("group_sizes", "three integers", repr(value))
    sizes = tuple(integer("each of group_sizes", size) for size in value)
    if not all(0 <= size <= 65535 for size in sizes):
        raise invalid("group_sizes", "three integers in 0..65535", list(sizes))
    return sizes


def check_no_groups(group_sizes: GroupSizes) -> None:
    if group_sizes != _INFERRED:
        raise invalid("group_sizes", "None or [0, 0, 0] unless the scales change along K", list(group_sizes))


def check_group_sizes(given: GroupSizes, lengths: GroupSizes, counts: GroupSizes, wanted: GroupSizes) -> None:
    """A 0 stands for the axis's length over its number of scales, which must then be the wanted size."""
    for axis, size, length, count, want in zip("MNK", given, lengths, counts, wanted, strict=True):
        if size != want and (size or length != count * want):
            reason = "" if size else f" (0 cannot be inferred from {axis} = {length} and {count} scales)"
            raise invalid("group_sizes", f"{list(wanted)}", f"{list(given)}{reason}")
