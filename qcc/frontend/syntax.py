"""The syntax tree. Nodes are compared by identity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qcc.frontend.source import Span


@dataclass(eq=False)
class Node:
    span: Span

    @property
    def children(self) -> tuple[Node, ...]:
        """An expression's operands, in the order in which they are written."""
        return ()


@dataclass(eq=False)
class Name(Node):
    text: str


@dataclass(eq=False)
class Number(Node):
    value: int | float


@dataclass(eq=False)
class Attribute(Node):
    owner: Name
    name: Name


@dataclass(eq=False)
class Unary(Node):
    operator: str
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)


@dataclass(eq=False)
class Chain(Node):
    """Operators of one precedence, applied from the left. Flat, since a long sum is not nesting."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(eq=False)
class Argument(Node):
    name: Name | None
    value: Node


@dataclass(eq=False)
class Call(Node):
    callee: Name
    arguments: tuple[Argument, ...]
    statics: tuple[Argument, ...] = ()

    @property
    def children(self) -> tuple[Node, ...]:
        return tuple(argument.value for argument in (*self.statics, *self.arguments))


@dataclass(eq=False)
class Ranged(Node):
    """`name in first..second`, or `name in block(first, second)`."""

    name: Name
    first: Node
    second: Node
    is_block: bool

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.first, self.second)


@dataclass(eq=False)
class Subscript(Node):
    name: Name
    items: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.items


@dataclass(eq=False)
class Reduction(Node):
    name: Name
    indices: tuple[Name | Ranged, ...]
    operands: tuple[Node, ...]
    options: tuple[Argument, ...] = ()  # the named arguments


@dataclass(eq=False)
class Row(Node):
    """A bracketed list in a constant."""

    items: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.items


@dataclass(eq=False)
class Assignment(Node):
    """A call that stands alone is an assignment with no targets."""

    targets: tuple[Name | Subscript, ...]
    value: Node
    condition: Node | None = None
    accumulates: bool = False


@dataclass(eq=False)
class Require(Node):
    condition: Node
    message: str | None


@dataclass(eq=False)
class Loop(Node):
    """A `for`. Its span ends with its range."""

    index: Ranged
    body: tuple[Statement, ...]


Statement = Assignment | Require | Loop


@dataclass(eq=False)
class Annotation:
    type: Name
    shape: tuple[Node, ...]
    starred: bool


@dataclass(eq=False)
class Parameter:
    name: Name
    annotation: Annotation
    inout: bool
    default: Node | None


@dataclass(eq=False)
class Static:
    name: Name
    default: Node | None


@dataclass(eq=False)
class Declaration:
    name: Name


@dataclass(eq=False)
class Op(Declaration):
    span: Span
    statics: tuple[Static, ...]
    params: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    body: tuple[Statement, ...]

    @property
    def declared_names(self) -> list[Name]:
        return [static.name for static in self.statics] + [p.name for p in (*self.params, *self.results)]


@dataclass(eq=False)
class Alias(Declaration):
    """An op that is another with some of its compile-time parameters fixed."""

    op: Name
    statics: tuple[Argument, ...]


@dataclass(eq=False)
class Fn(Declaration):
    params: tuple[Name, ...]
    body: Node


@dataclass(eq=False)
class Const(Declaration):
    annotation: Annotation | None
    value: Node

    @property
    def is_scalar(self) -> bool:
        return not (self.annotation and self.annotation.shape)


@dataclass(eq=False)
class Format(Declaration):
    definition: Call


@dataclass(eq=False)
class Export(Declaration):
    op: Name
    statics: tuple[Argument, ...]
    bound: tuple[Name, ...]


@dataclass(eq=False)
class Use(Node):
    path: str | None  # None is the standard library


def name_of(node: Name | Ranged | Subscript) -> Name:
    return node if isinstance(node, Name) else node.name


def literal(node: Node) -> int | float | None:
    """Return the value of a number, with or without a minus sign."""
    if isinstance(node, Unary) and node.operator == "-" and isinstance(node.operand, Number):
        return -node.operand.value
    return node.value if isinstance(node, Number) else None


def assignments_in(body: Sequence[Statement]) -> Iterator[Assignment]:
    for statement in body:
        if isinstance(statement, Loop):
            yield from assignments_in(statement.body)
        elif isinstance(statement, Assignment):
            yield statement


def assigned_names(op: Op) -> list[str]:
    return [name_of(target).text for statement in assignments_in(op.body) for target in statement.targets]


def scoped_children(node: Node, bound: frozenset[str]) -> list[tuple[Node, frozenset[str]]]:
    """Return a node's operands, each with the indices that reductions have bound around it."""
    if isinstance(node, Call):
        # What follows `round =` is a word, not a name.
        values = [a.value for a in (*node.statics, *node.arguments) if not _is_cast_option(a)]
        return [(value, bound) for value in values]
    if not isinstance(node, Reduction):
        return [(child, bound) for child in node.children]
    children = [(option.value, bound) for option in node.options]
    for item in node.indices:
        children += [(child, bound) for child in item.children]
        bound |= {name_of(item).text}
    return children + [(operand, bound) for operand in node.operands]


def _is_cast_option(argument: Argument) -> bool:
    return argument.name is not None and argument.name.text == "round" and isinstance(argument.value, Name)
