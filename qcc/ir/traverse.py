"""Walking and rewriting expressions. Each shared node is visited once, and none of it recurses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from qcc.ir.expr import Expr, Kind, index

if TYPE_CHECKING:
    from qcc.ir.tensor import Tensor

BINDERS = (Kind.REDUCE, Kind.FOLD)


def walk(*roots: Expr, enter: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Every node, operands first. A node that `enter` refuses is given without its operands."""
    seen: set[Expr] = set()
    path: list[tuple[Expr, Iterator[Expr]]] = []
    siblings = iter(roots)
    while True:
        for node in siblings:
            if node not in seen:
                seen.add(node)
                if (enter is None or enter(node)) and node.args:
                    path.append((node, siblings))
                    siblings = iter(node.args)
                    break
                yield node
        else:
            if not path:
                return
            node, siblings = path.pop()
            yield node


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, bottom up. The bounds of indices are rewritten like any operand."""
    done: dict[Expr, Expr] = {}
    for node in walk(root):
        done[node] = rule(node.with_args(tuple([done[arg] for arg in node.args])))
    return done[root]


def replace(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Swap whole subexpressions, the outermost first."""
    done = dict(replacements)
    for node in walk(root, enter=lambda node: node not in replacements):
        if node not in done:
            done[node] = node.with_args(tuple([done[arg] for arg in node.args]))
    return done[root]


def substitute(root: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Give free indices values. A reduction's own index is renamed if it would clash."""
    clashing = {free.attr for value in (*values, *values.values()) for free in value.free}
    done = dict(values)

    def is_open(node: Expr) -> bool:
        if node in values or node.free.isdisjoint(values):
            done.setdefault(node, node)
        elif node.kind in BINDERS and node.args[0].attr in clashing:
            own = node.args[0]
            renamed = index(own.name, substitute(own.lo, values), substitute(own.hi, values))
            inner = {**values, own: renamed}
            done[node] = node.with_args(tuple([substitute(arg, inner) for arg in node.args]))
        return node not in done

    for node in walk(root, enter=is_open):
        if node not in done:
            done[node] = node.with_args(tuple([done[arg] for arg in node.args]))
    return done[root]


def loads(*roots: Expr) -> list[Expr]:
    return [node for node in walk(*roots) if node.kind is Kind.LOAD]


def tensors_read(*roots: Expr) -> list[Tensor]:
    return list(dict.fromkeys(node.tensor for node in loads(*roots)))
