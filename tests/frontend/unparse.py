"""An op as `.q` text again, with its calls inlined and every range and conversion written out."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import partial

from qcc.frontend.budget import Budget
from qcc.frontend.builder import Builder
from qcc.ir.expr import COMPARISONS, TRUE, Expr, Kind, cast, const, index
from qcc.ir.notation import ATOM, INFIX, LOGIC, SIGN, Phrase, bracket, call, cast_options, format_float, infix
from qcc.ir.tensor import Check, Loop, Op, Role, Stage, Statement, Tensor, statements_in, with_stages
from qcc.ir.traverse import replace, walk
from qcc.ir.types import BOOL, BUILTIN_TYPES, I32, I64, FloatType, IntType, TableType, Type


def unparse(op: Op) -> str:
    """A program whose one op gives the same bits as `op`, which has been through no pass."""
    if any(isinstance(statement, Check) for statement in statements_in(op.body)):
        raise ValueError("the language cannot spell a check among the statements")
    op = op.with_body(with_stages(op.body, _unshifted))
    writer = _Writer(op)
    params, results = (", ".join(map(writer.parameter, group)) for group in (op.params, op.results))
    lines = [f'require {writer.text(check.condition)}, "{check.message}"' for check in op.requires]
    lines += writer.lines(op.body)
    head = f"op {op.name}({params}){f' -> ({results})' * bool(results)} {{"
    return "\n".join([*writer.declarations(), head, *(f"    {line}" for line in lines), "}\n"])


def _unshifted(stage: Stage) -> list[Stage]:
    """A subscript `lo + k` stands for an index whose range starts at `lo`."""
    for position in range(len(stage.subscripts)):
        at, earlier = stage.subscripts[position], set(walk(*stage.subscripts[:position]))
        if at.kind is Kind.ADD and (axis := at.args[1]) in set(stage.axes) - earlier - at.args[0].free:
            own = index(axis.name, at.args[0], at.args[0] + axis.hi)
            stage = dataclasses.replace(stage, axes=tuple(own if a is axis else a for a in stage.axes))
            stage = stage.map(partial(replace, replacements={at: own, axis: own - own.lo}))
    return [stage]


class _Writer:
    def __init__(self, op: Op) -> None:
        roots = [e for statement in (*op.requires, *op.body) for e in statement.expressions]
        roots += [e for tensor in op.arguments for e in (*tensor.shape, tensor.default) if e is not None]
        self._nodes = list(walk(*roots))
        read = [node.tensor for node in self._nodes if node.kind is Kind.LOAD]
        self._tensors = list(dict.fromkeys([*op.arguments, *(stage.target for stage in op.stages), *read]))
        dims = [node.name for node in self._nodes if node.kind is Kind.DIM]
        self._names = Builder(Budget(), [*dims, *(tensor.name for tensor in self._tensors)])
        self._phrases: dict[Expr, Phrase] = {}
        for node in self._nodes:
            self._phrases[node] = self._spell(node, [self._phrases[arg] for arg in node.args])

    def text(self, e: Expr) -> str:
        return self._phrases[e][0]

    def declarations(self) -> Iterator[str]:
        for type_ in dict.fromkeys([t.type for t in self._tensors] + [node.type for node in self._nodes]):
            if type_.name not in BUILTIN_TYPES:
                yield f"format {type_} = {_definition(type_)}"
        for tensor in self._tensors:
            if tensor.role is Role.CONSTANT:
                shape = [size.value for size in tensor.shape]
                yield f"const {tensor.name}: {tensor.type}{shape} = {_rows(tensor.data, shape)}"

    def parameter(self, tensor: Tensor) -> str:
        sizes = "*" * tensor.starred + ", ".join(map(self._size, tensor.shape))
        text = f"{'inout ' * (tensor.role is Role.INOUT)}{tensor.name}: {tensor.type}{_brackets(sizes)}"
        return text if tensor.default is None else f"{text} = {self.text(tensor.default)}"

    def lines(self, body: Sequence[Statement]) -> Iterator[str]:
        for statement in body:
            if isinstance(statement, Loop):
                lo, hi = self._size(statement.lo), self._size(statement.hi)
                yield f"for {statement.index.name} in {lo}..{hi} {{"
                yield from (f"    {line}" for line in self.lines(statement.body))
                yield "}"
            elif isinstance(statement, Stage):
                yield self.stage(statement)

    def stage(self, stage: Stage) -> str:
        """An axis that first appears inside a subscript gets its range as it did before."""
        items, seen = [], set[Expr]()
        for subscript in stage.subscripts:
            is_new = subscript in stage.axes and subscript not in seen
            items.append(self._ranged(subscript) if is_new else self._size(subscript))
            seen |= subscript.free
        sign = "+=" if stage.accumulates else "="
        line = f"{stage.target.name}{_brackets(', '.join(items))} {sign} {self.text(stage.value)}"
        return line if stage.condition is TRUE else f"{line} if {self.text(stage.condition)}"

    def _size(self, e: Expr) -> str:
        return repr(e) if e.kind is Kind.CONST else self.text(e)

    def _ranged(self, over: Expr) -> str:
        return f"{self.text(over)} in {self._size(over.lo)}..{self._size(over.hi)}"

    def _spell(self, node: Expr, operands: list[Phrase]) -> Phrase:
        if node.kind in INFIX:
            return _operator(node, operands)
        match node.kind:
            case Kind.CONST:
                is_typed = node.type == I64 or (node.type == I32 and node.value == I32.min)
                return call(node.type.name, _number(node)) if is_typed else _number(node)
            case Kind.DIM:
                return node.name, ATOM
            case Kind.INDEX:
                return self._names.fresh_name(node.name), ATOM
            case Kind.LOAD:
                return node.tensor.name + _brackets(", ".join(map(self._size, node.args))), ATOM
            case Kind.REDUCE:
                if node.attr != "dot":
                    operands[2:] = [(f"rank = {text}", ATOM) for text, _ in operands[2:]]
                return call(f"{node.attr}[{self._ranged(node.args[0])}]", *operands[1:])
            case Kind.NEG:
                return f"-{bracket(operands[0], ATOM)}", SIGN
            case Kind.NOT:
                return f"not {bracket(operands[0], ATOM)}", LOGIC
            case Kind.CAST:
                return call(node.type.name, *operands, *_cast_options(node))
            case Kind.BITCAST:
                return call("bitcast", (node.type.name, ATOM), *operands)
        return call(node.attr if node.kind is Kind.ELEMENTARY else node.kind.name.lower(), *operands)


def _operator(node: Expr, operands: list[Phrase]) -> Phrase:
    is_shift = node.kind in (Kind.SHL, Kind.SHR)
    if is_shift and node.args[1].kind is Kind.CONST:
        operands[1] = _number(const(node.args[1].value % node.type.bits))
    elif not is_shift:
        # Beside an i64, a plain number widens by itself.
        for side in (1, 0):
            if node.args[side].kind is Kind.CONST and node.args[side].type == I64:
                operands[side] = _number(node.args[side])
                break
    phrase = infix(node.kind, *operands)
    return call("bool", phrase) if node.type == BOOL and node.kind not in COMPARISONS else phrase


def _cast_options(node: Expr) -> list[Phrase]:
    """Without those that change nothing, which the language refuses."""
    type_, (operand,) = node.type, node.args
    if type_ == BOOL or (isinstance(type_, TableType) and not type_.is_float):
        return []
    return cast_options(cast(type_, operand, node.attr.rounding) if isinstance(type_, IntType) else node)


def _brackets(items: str) -> str:
    return f"[{items}]" if items else ""


def _number(constant: Expr) -> Phrase:
    text = repr(constant)
    return text, SIGN if text.startswith("-") else ATOM


def _rows(data: Sequence[Expr], shape: Sequence[int]) -> str:
    if not shape:
        return repr(data[0])
    step = math.prod(shape[1:])
    return f"[{', '.join(_rows(data[row * step : (row + 1) * step], shape[1:]) for row in range(shape[0]))}]"


def _definition(type_: Type) -> str:
    if isinstance(type_, FloatType):
        return f"float(exp = {type_.exp}, man = {type_.man}, bias = {type_.bias}, special = {type_.special})"
    assert isinstance(type_, TableType)
    return f"table({', '.join(format_float(value) for value in type_.values if not math.isnan(value))})"
