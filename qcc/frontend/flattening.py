"""A dot over several indices, as one dot over the flattened axis."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from qcc.frontend.arithmetic import combine
from qcc.ir import expr as ir
from qcc.ir.expr import ONE, ZERO, Expr, Kind, const
from qcc.ir.traverse import substitute

OUTER_DOT = "outer dot"  # stands for each index but the last, until the indices have their ranges


def nested_dot(indices: Sequence[Expr], a: Expr, b: Expr) -> Expr:
    """Return the dot, or with several indices what `flatten_dot` takes."""
    result = ir.reduce("dot", indices[-1], a, b)
    for over in reversed(indices[1:-1]):
        result = ir.reduce("sum", over, result)
    return Expr(Kind.REDUCE, a.type, (indices[0], result), OUTER_DOT) if indices[1:] else result


def flatten_dot(node: Expr, count_of: Callable[[Expr], Expr]) -> Expr:
    """Return one dot for the nested ones. A range that uses an earlier index is padded to its longest."""
    indices = [node.args[0]]
    while node.attr != "dot":
        node = node.args[1]
        indices.append(node.args[0])
    counts = [count_of(over) for over in indices]
    sizes = [_longest(count, indices[:position]) for position, count in enumerate(counts)]
    flat = ir.index("_".join(over.name for over in indices), 0, _product(sizes))
    values: dict[Expr, Expr] = {}
    exists = ir.TRUE
    for position, (over, count, size) in enumerate(zip(indices, counts, sizes, strict=True)):
        step = flat // _product(sizes[position + 1 :]) if sizes[position + 1 :] else flat
        step = step % size if position else step
        if count is not size:
            inside = step < substitute(count, values)
            exists = inside if exists is ir.TRUE else ir.where(exists, inside, ir.FALSE)
        values[over] = step if over.lo is ZERO else substitute(over.lo, values) + step
    a, b = (substitute(factor, values) for factor in node.args[1:])
    if exists is not ir.TRUE:  # adding -0.0 changes no sum
        a, b = ir.where(exists, a, const(-0.0, a.type)), ir.where(exists, b, const(0, b.type))
    return ir.reduce("dot", flat, a, b)


def _product(sizes: Sequence[Expr]) -> Expr:
    return reduce(partial(combine, Kind.MUL), [size for size in sizes if size is not ONE] or [ONE])


def _longest(count: Expr, outer: Sequence[Expr]) -> Expr:
    longest = count
    for over in reversed(outer):
        if over in longest.free:
            longest = ir.reduce("max", over, longest)
    return count if longest is count else ir.maximum(longest, 0)
