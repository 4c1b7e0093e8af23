"""The table of an operator's tensors: the types and the shapes that each may have."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from qcc.npu._dtypes import DType
from qcc.npu._errors import either
from qcc.npu._operand import Operand
from qcc.npu._plan import Plan
from qcc.npu._views import Shape

P = ParamSpec("P")
Types = DType | str | Sequence[DType | str]
Sizes = dict[str, Any]


def tensors(**table: tuple[Types, str]) -> Callable[[Callable[P, Plan]], Callable[P, Plan]]:
    """Checks the tensors in the table's order, and passes them to the rules as operands.

    Among the types, the name of an earlier tensor means its type. A shape is written as in `"*T H 64"`: a
    name has one size throughout the table, a star makes it any number of axes, and `|` separates choices.
    """

    def decorate(rules: Callable[..., Plan]) -> Callable[..., Plan]:
        parameters = inspect.signature(rules).parameters

        @functools.wraps(rules)
        def checked(**arguments: Any) -> Plan:
            sizes: Sizes = {}
            for name, (types, shapes) in table.items():
                if arguments.get(name) is not None or not parameters[name].annotation.endswith("| None"):
                    listed = [types] if isinstance(types, DType | str) else types
                    allowed = [arguments[each].type if isinstance(each, str) else each for each in listed]
                    arguments[name] = Operand(name, arguments[name], allowed)
                    sizes = _fitted(arguments[name], [shape.split() for shape in shapes.split("|")], sizes)
            return rules(**arguments)

        return checked

    return decorate


def _fitted(operand: Operand, patterns: list[list[str]], sizes: Sizes) -> Sizes:
    """Gives the sizes that are known once the operand has been matched."""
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
