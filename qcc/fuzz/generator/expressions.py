"""Typed expressions, grown around a value that they must use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from qcc.fuzz.generator import loads, palette
from qcc.fuzz.generator.draft import Axis, Draft, Value, grouped
from qcc.fuzz.generator.palette import Sort, mixed, sort_of
from qcc.ir.types import BOOL, F32, I32, I64, widened

_INDICES = ("j", "i1", "i2", "i3", "i4")  # of reductions; no tensor has such a name
_ELEMENTARY = ("exp", "exp2", "log", "log2", "tanh", "erf", "sigmoid", "sin", "cos")
_REDUCTIONS = {"sum": 5, "max": 4, "min": 2, "mean": 2, "dot": 3, "argmax": 1.5, "argmin": 1.5}
_MOST_INDICES = 4


def infix(left: Value, operator: str, right: Value) -> Value:
    text = f"{grouped(left.text)} {operator} {grouped(right.text)}"
    if operator in ("<", "<=", "==", "!=", ">=", ">", "and", "or"):
        return Value(text, BOOL)
    if operator in ("<<", ">>"):
        return Value(text, widened(left.type))
    return Value(text, F32 if operator == "/" else mixed(left, right))


def call(function: str, *arguments: Value) -> Value:
    return Value(f"{function}({', '.join(argument.text for argument in arguments)})", mixed(*arguments))


def reduction(name: str, indices: str, *operands: Value) -> Value:
    value = call(f"{name}[{indices}]", *operands)
    return value._replace(type={"mean": F32, "argmax": I64, "argmin": I64}.get(name, value.type))


def number(value: int | str) -> Value:
    return Value(str(value), I32)


@dataclass(frozen=True)
class Scope:
    """Where an expression stands. In a `fn` it is `closed`: it has only `leaves` and literals."""

    draft: Draft
    axes: tuple[Axis, ...] = ()
    leaves: tuple[Value, ...] = ()
    closed: bool = False

    def within(self, *axes: Axis) -> Scope:
        return replace(self, axes=(*self.axes, *axes))

    def expression(self, sort: Sort, depth: int, core: Value | None = None) -> Value:
        """Gives a value of `sort` with about `depth` operations in a row, which uses `core`."""
        if depth <= 0:
            return self.coerced(core, sort) if core else self.leaf(sort)
        forms = _FORMS[sort]
        return self.coerced(self.draft.file.weighted(forms)(self, sort, depth - 1, core), sort)

    def operands(self, sorts: Sequence[Sort], depth: int, core: Value | None) -> list[Value]:
        """Gives operands, of which one carries `core` and the depth. The rest are shallow."""
        file = self.draft.file
        fitting = [at for at, sort in enumerate(sorts) if core and sort_of(core.type) == sort]
        main = file.pick(fitting or range(len(sorts)))
        carrier = self.expression(sorts[main], depth, core)
        # Equal operands are what identities look for.
        beside = replace(self, leaves=(*self.leaves, carrier)) if len(carrier.text) < 40 else self
        return [
            carrier if at == main else beside.expression(sort, min(depth, file.chance(0.25)))
            for at, sort in enumerate(sorts)
        ]

    def leaf(self, sort: Sort) -> Value:
        file = self.draft.file
        leaves = [leaf for leaf in self.leaves if sort_of(leaf.type) == sort]
        if leaves and file.chance(0.5 if self.closed else 0.2):
            return file.pick(leaves)
        if self.closed or file.chance(0.05 if sort == "bool" else 0.3):
            return self._constant(sort)
        if sort == "int" and self.axes and file.chance(0.2):
            axis = file.pick(self.axes)
            return Value(axis.extent if axis.extent.isalpha() and file.chance(0.2) else axis.name, I64)
        if sort == "bool" and file.chance(0.7):
            return _comparison(self, sort, 0, None)
        return loads.load(self.draft, self.axes, sort)

    def _constant(self, sort: Sort) -> Value:
        file = self.draft.file
        value = palette.literal(file, sort)
        if sort == "bool" or not file.chance(0.03):
            return value
        name = file.name("constant")
        file.declarations.append(f"const {name}: {value.type.name} = {value.text}")
        return Value(name, value.type)

    def coerced(self, value: Value, sort: Sort) -> Value:
        file = self.draft.file
        if sort_of(value.type) == sort:
            return value
        if sort == "bool" and file.chance(0.8):
            return infix(value, file.pick(("<", ">", "<=", "!=")), self.leaf(sort_of(value.type)))
        if sort == "float" and file.chance(0.6):
            return infix(value, "*", self.leaf("float"))
        return palette.cast(file, palette.any_type(file, sort), value)

    def reduced(self, axes: Sequence[Axis], depth: int, core: Value) -> Value:
        """Gives a reduction of an expression around `core`, in which each of `axes` stands alone."""
        file, inner = self.draft.file, self.within(*axes)
        name = file.weighted(_REDUCTIONS)
        if len(axes) > 1 and name in ("argmax", "argmin"):
            return self.reduced(axes[:1], 0, self.within(axes[0]).reduced(axes[1:], depth, core))
        indices = ", ".join(axis.ranged if axis.span or file.chance(0.05) else axis.name for axis in axes)
        sort = sort_of(core.type) if file.chance(0.85) else palette.any_sort(file)
        operands = inner.operands([sort] * (1 + (name == "dot")), depth, core)
        if name in ("argmax", "argmin") and file.chance(0.5):
            operands.append(Value(f"rank = {self.rank().text}", I64))
        return reduction(name, indices, *operands)

    def rank(self) -> Value:
        file = self.draft.file
        if self.axes and file.chance(0.4):
            return Value(file.pick(self.axes).name, I64)
        return number(file.pick((1, 1, 2, 7, -1))) if file.chance(0.5) else self.expression("int", 1)


Form = Callable[[Scope, Sort, int, Value | None], Value]


def _arithmetic(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    file = scope.draft.file
    operators = ("+", "-", "*", "*", "/") if sort == "float" else ("+", "-", "*", "//", "%", "&", "|", "^")
    other = palette.any_sort(file) if sort == "float" and file.chance(0.2) else sort
    left, right = scope.operands((sort, "bool" if file.chance(0.02) else other), depth, core)
    return infix(left, file.pick(operators), right)


def _by_constant(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    """Gives the forms that ranges and the simplifier know most about."""
    file, value = scope.draft.file, scope.expression(sort, depth, core)
    operator = file.pick(("<<", ">>", ">>", "//", "%", "&", "*", "+"))
    if operator in ("<<", ">>"):
        return infix(value, operator, number(file.pick((0, 1, 2, 3, 4, 7, 8, 16, 24, 28, 31))))
    return infix(value, operator, number(file.pick((2, 3, 4, 7, 8, 15, 16, 32, 255, 256, 1000, -3, -4))))


def _shift(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    count = scope.leaves[0] if scope.closed else loads.load(scope.draft, scope.axes, "int")
    count = palette.cast(scope.draft.file, I32, count) if scope.closed else count
    return infix(scope.expression(sort, depth, core), scope.draft.file.pick(("<<", ">>")), count)


def _unary(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    value = scope.expression(sort, depth, core)
    if sort == "bool":
        return Value(f"not {grouped(value.text)}", BOOL)
    own = ("~", "popcount") if sort == "int" else ("sqrt", "rsqrt", "floor", "ceil", "round")
    name = scope.draft.file.pick(("-", "abs", "abs", *own))
    return call(name, value) if name.isalpha() else Value(name + grouped(value.text), mixed(value))


def _function(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    name = scope.draft.file.pick(("min", "max", "clamp", "fma" if sort == "float" else "cdiv"))
    return call(name, *scope.operands([sort] * (3 if name in ("clamp", "fma") else 2), depth, core))


def _elementary(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    return call(scope.draft.file.pick(_ELEMENTARY), scope.expression(sort, depth, core))


def _where(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    condition, chosen, otherwise = scope.operands(("bool", sort, sort), depth, core)
    type_ = chosen.type if chosen.type == otherwise.type else mixed(chosen, otherwise)
    return call("where", condition, chosen, otherwise)._replace(type=type_)


def _cast(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    file = scope.draft.file
    source = sort_of(core.type) if core else palette.any_sort(file)
    return palette.cast(file, palette.any_type(file, sort), scope.expression(source, depth, core))


def _bitcast(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    file = scope.draft.file
    value = scope.expression(sort_of(core.type) if core else palette.any_sort(file), depth, core)
    type_ = palette.same_width(file, value.type)
    return Value(f"bitcast({type_.name}, {value.text})", type_) if type_ else value


def _comparison(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    file = scope.draft.file
    compared = file.pick(("float", "int")) if not core or core.type == BOOL else sort_of(core.type)
    left, right = scope.operands((compared, compared), depth, core)  # type: ignore[arg-type]
    return infix(left, file.pick(("<", "<=", "==", "!=", ">=", ">")), right)


def _isnan(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    return call("isnan", scope.expression("float", depth, core))._replace(type=BOOL)


def _logic(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    left, right = scope.operands((sort, sort), depth, core)
    return infix(left, scope.draft.file.pick(("and", "or")), right)


def _reduction(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    draft, file = scope.draft, scope.draft.file
    if scope.closed or len(scope.axes) >= _MOST_INDICES:
        return scope.expression(sort, depth, core)
    used = {axis.name for axis in scope.axes}
    name = next(name for name in _INDICES if name not in used and not (core and f"[{name}" in core.text))
    if file.chance(0.2):
        axis = Axis(name, str(file.pick((1, 2, 3, 4, 8, 16, 33))))
    else:
        axis = Axis(name, file.pick(draft.dims) if draft.dims and file.chance(0.4) else draft.dim("J"))
    if file.chance(0.3):
        axis = axis._replace(span=loads.span_within(draft, axis.extent, scope.axes))
    along = [*loads.some_axes(draft, scope.axes, 0.6), axis]
    along = along[::-1] if file.chance(0.25) else along
    element = draft.input("x", palette.any_type(file, sort), along)
    if core and file.chance(0.5):
        return scope.reduced([axis], 0, infix(element, file.pick(("*", "-")), core))
    value = scope.reduced([axis], min(depth, 1), element)
    return infix(scope.expression(sort, depth, core), file.pick(("+", "*", "-")), value) if core else value


def _own_function(scope: Scope, sort: Sort, depth: int, core: Value | None) -> Value:
    draft, file = scope.draft, scope.draft.file
    arguments = scope.operands([sort] * file.pick((1, 2)), max(depth - 1, 0), core)
    params = tuple(Value(name, argument.type) for name, argument in zip("uv", arguments, strict=False))
    body = Scope(draft, (), params, closed=True).expression(sort, 1, params[0])
    if len(params) > 1:
        body = infix(body, "and" if sort == "bool" else "+", params[1])
    name = file.name("formula")
    file.declarations.append(f"fn {name}({', '.join(param.text for param in params)}) = {body.text}")
    return call(name if scope.closed else draft.static("F", name), *arguments)._replace(type=body.type)


_SHARED: dict[Form, float] = {_unary: 3, _where: 2.5, _cast: 4, _bitcast: 1, _own_function: 0.6}
_NUMERIC: dict[Form, float] = {**_SHARED, _function: 3, _reduction: 1.5}
_FORMS: dict[Sort, dict[Form, float]] = {
    "float": {**_NUMERIC, _arithmetic: 10, _elementary: 0.8},
    "int": {**_NUMERIC, _arithmetic: 7, _by_constant: 5, _shift: 0.7},
    "bool": {**_SHARED, _comparison: 14, _logic: 6, _isnan: 1.5},
}
