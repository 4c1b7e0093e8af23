"""Which dimension the size of an argument's axis gives."""

from collections.abc import Iterable

from qcc.ir.expr import Expr, Kind, Tensor


def as_multiple(size: Expr) -> tuple[Expr, int] | None:
    """Return the dimension and the positive number whose product is `size`, if there are such."""
    factor = 1
    while size.kind is Kind.MUL:
        number, size = size.args if size.args[0].kind is Kind.CONST else size.args[::-1]
        if number.kind is not Kind.CONST:
            return None
        factor *= number.value
    return (size, factor) if size.kind is Kind.DIM and 0 < factor < 1 << 62 else None


def dims_given(tensors: Iterable[Tensor]) -> list[Expr]:
    """Return the dimensions that the tensors' shapes give, first those that stand alone."""
    sizes = sorted((size for t in tensors for size in t.shape), key=lambda size: size.kind is not Kind.DIM)
    return list(dict.fromkeys(multiple[0] for multiple in map(as_multiple, sizes) if multiple))
