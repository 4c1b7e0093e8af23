"""The table of an operator's tensors, with the types and shapes that each may have, and of what qcc lacks."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from qcc.npu._dtypes import DType
from qcc.npu._errors import either, invalid, unimplemented
from qcc.npu._operand import Operand, reinterpreted
from qcc.npu._plan import Plan
from qcc.npu._views import Shape

P = ParamSpec("P")
Types = DType | str | Sequence[DType | str]
_Row = tuple[Types, str] | tuple[Types, str, str]
Sizes = dict[str, Any]


def tensors(**table: _Row) -> Callable[[Callable[P, Plan]], Callable[P, Plan]]:
    """Checks the tensors in the table's order, and passes them to the rules as operands.

    A row holds the types, the shapes, and perhaps the keyword that names the type to read the bytes as.
    Among the types, the name of an earlier tensor means its type. A shape is written as in `"*T H 64"`: a
    name has one size throughout the table, a star makes it any number of axes, and `|` separates choices.
    `"..."` leaves the shape to the rules.
    """

    def decorate(rules: Callable[..., Plan]) -> Callable[..., Plan]:
        parameters = inspect.signature(rules).parameters

        @functools.wraps(rules)
        def checked(**arguments: Any) -> Plan:
            sizes: Sizes = {}
            for name, row in table.items():
                if arguments.get(name) is not None or not parameters[name].annotation.endswith("| None"):
                    arguments[name] = _operand(name, row, arguments)
                    sizes = _fitted(arguments[name], row[1], sizes)
            return rules(**arguments)

        return checked

    return decorate


def lacks(names: str) -> Callable[[Callable[P, Plan]], Callable[P, Plan]]:
    """Refuses the named arguments, which the device would take."""

    def decorate(rules: Callable[..., Plan]) -> Callable[..., Plan]:
        @functools.wraps(rules)
        def checked(**arguments: Any) -> Plan:
            for name in names.split():
                if arguments.get(name) is not None:
                    raise unimplemented(f"{name} in {rules.__name__}")
            return rules(**arguments)

        return checked

    return decorate


def _operand(name: str, row: _Row, arguments: dict[str, Any]) -> Operand:
    types = [row[0]] if isinstance(row[0], DType | str) else row[0]
    for each in types:
        if isinstance(each, str) and arguments.get(each) is None:
            raise invalid(name, f"None without {each}", "a value")
    allowed = [arguments[each].type if isinstance(each, str) else each for each in types]
    if len(row) == 2:
        return Operand(name, arguments[name], allowed)
    return reinterpreted(name, arguments[name], allowed, row[2], arguments.get(row[2]))


def _fitted(operand: Operand, shapes: str, sizes: Sizes) -> Sizes:
    """Gives the sizes that are known once the operand has been matched."""
    if shapes == "...":
        return sizes
    patterns = [shape.split() for shape in shapes.split("|")]
    for pattern in patterns:
        if (found := _match(operand.shape, pattern, sizes)) is not None:
            return found
    raise operand.bad_shape(either(_spelled(pattern, sizes) for pattern in patterns))


def _match(shape: Shape, pattern: list[str], sizes: Sizes) -> Sizes | None:
    values: list[Any] = list(shape)
    if pattern[0].startswith("*") and (leading := len(shape) - len(pattern) + 1) >= 0:
        values[:leading] = [shape[:leading]]
    if len(values) != len(pattern):
        return None
    found = dict(sizes)
    for name, value in zip(pattern, values, strict=True):
        if value != (int(name) if name.isdigit() else found.setdefault(name, value)):
            return None
    return found


def _spelled(pattern: list[str], sizes: Sizes) -> str:
    axes: list[object] = []
    for name in pattern:
        axes += sizes.get(name, ["..."]) if name.startswith("*") else [sizes.get(name, name)]
    return f"({', '.join(map(str, axes))}{',' * (len(axes) == 1)})"
