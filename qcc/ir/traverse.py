"""Walking and rewriting expressions. Each shared node is visited once, and none of it recurses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from qcc.ir.node import Kind, Node, NodeT, TensorT

BINDERS = (Kind.REDUCE, Kind.FOLD)


def walk(*roots: NodeT, enter: Callable[[NodeT], bool] | None = None) -> Iterator[NodeT]:
    """Yield every node, operands first. A node that `enter` refuses is given without its operands."""
    seen: set[NodeT] = set()
    path: list[tuple[NodeT, Iterator[NodeT]]] = []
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


def rewrite(root: NodeT, rule: Callable[[NodeT], NodeT]) -> NodeT:
    """Apply `rule` to every node, bottom up. The bounds of indices are rewritten like any operand."""
    done: dict[NodeT, NodeT] = {}
    for node in walk(root):
        done[node] = rule(node.with_args(tuple([done[arg] for arg in node.args])))
    return done[root]


def replace(root: NodeT, replacements: Mapping[NodeT, NodeT]) -> NodeT:
    """Swap whole subexpressions, the outermost first."""
    done = dict(replacements)
    for node in walk(root, enter=lambda node: node not in replacements):
        if node not in done:
            done[node] = node.with_args(tuple([done[arg] for arg in node.args]))
    return done[root]


def substitute(root: NodeT, values: Mapping[NodeT, NodeT]) -> NodeT:
    """Give free indices values. A reduction's own index is renamed if it would clash."""
    clashing = {free.attr for value in (*values, *values.values()) for free in value.free}
    done = dict(values)

    def is_open(node: NodeT) -> bool:
        if node in values or node.free.isdisjoint(values):
            done.setdefault(node, node)
        elif node.kind in BINDERS and node.args[0].attr in clashing:
            own = node.args[0]
            renamed = own.new_index(
                own.name, substitute(own.lo, values), substitute(own.hi, values), *own.attr[2:]
            )
            inner = {**values, own: renamed}
            done[node] = node.with_args(tuple([substitute(arg, inner) for arg in node.args]))
        return node not in done

    for node in walk(root, enter=is_open):
        if node not in done:
            done[node] = node.with_args(tuple([done[arg] for arg in node.args]))
    return done[root]


def rebind(root: NodeT, values: Mapping[NodeT, NodeT]) -> NodeT:
    """Do as `substitute` does, but also find an index whose bounds have been rewritten."""
    by_identity = {over.attr: value for over, value in values.items()}
    found = {free: by_identity[free.attr] for free in root.free if free.attr in by_identity}
    return substitute(root, found) if found else root


def uses(root: NodeT, over: NodeT) -> bool:
    """Return whether `root` depends on the index `over`, with whatever bounds."""
    return any([free.attr is over.attr for free in root.free])


def loads(*roots: NodeT) -> list[NodeT]:
    return [node for node in walk(*roots) if node.kind is Kind.LOAD]


def tensors_read(*roots: Node[TensorT]) -> list[TensorT]:
    return list(dict.fromkeys(node.tensor for node in loads(*roots)))
