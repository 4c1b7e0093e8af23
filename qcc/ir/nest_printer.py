"""The scalar loop nest and the vector loops as pseudo-code for people.

A buffer's name starts with `@`. Different things that share a name are told apart as `k`, `k'1` and `k'2`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

from qcc.ir import loops, nest
from qcc.ir.expr import FALSE, TRUE, ZERO, Expr, Kind
from qcc.ir.loops import Buffer, Failure, Variable
from qcc.ir.notation import ATOM, AnyNode, Phrase, Printer, call
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Tensor

_Statement: TypeAlias = nest.Statement | loops.Instruction
# A line is made of these. A tuple is a list with commas.
_Piece: TypeAlias = "str | int | Expr | Tensor | Buffer | Variable | tuple[_Piece, ...]"
_INDENT = "    "


def format_loops(program: nest.Program | loops.Kernel) -> str:
    """Return the `prepare` function, if there is one, and the `run` function."""
    lines = []
    for name, body in (("prepare", program.prepare), ("run", program.run)):
        if body is not None:
            lines += [f"{name}:", *_Function(program.failures).lines(body, _INDENT)]
    return "\n".join(lines)


class _Names:
    """Gives each index, variable, tensor and buffer of a function a name of its own."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._counts: Counter[tuple[bool, str]] = Counter()

    def of(self, thing: AnyNode | Tensor | Buffer | Variable) -> str:
        if isinstance(thing, nest.Alias) and thing.of:
            return f"{self.of(thing.of)}<{thing.type}>"
        key = thing if isinstance(thing, Tensor | Buffer | Variable) else thing.attr
        if key not in self._given:
            name = "@" * isinstance(thing, Buffer) + thing.name
            age = self._counts[isinstance(thing, Tensor), name]
            self._counts[isinstance(thing, Tensor), name] += 1
            self._given[key] = f"{name}'{age}" if age else name
        return self._given[key]


class _Printer(Printer):
    def __init__(self, roots: Sequence[Expr], names: _Names) -> None:
        self._names = names
        super().__init__(roots)

    def _spell(self, node: AnyNode, operands: list[Phrase]) -> Phrase:
        match node.kind:
            case Kind.INDEX | Kind.DIM:
                return self._names.of(node), ATOM
            case Kind.VARIABLE:
                return self._names.of(node.attr), ATOM
            case Kind.LOAD:
                subscripts = ", ".join(text for text, _ in operands)
                return f"{self._names.of(node.tensor)}{'?' * node.attr.guarded}[{subscripts}]", ATOM
            case Kind.READ | Kind.GATHER:
                name = f"{node.kind.name.lower()}<{_held(node.attr.element, node.attr.is_vector)}>"
                return call(name, (self._names.of(node.attr.buffer), ATOM), *operands)
        return super()._spell(node, operands)


class _Function:
    def __init__(self, failures: Sequence[Failure]) -> None:
        self._failures, self._names = failures, _Names()

    @recursive
    def lines(self, block: Sequence[_Statement], indent: str) -> list[str]:
        lines = []
        for statement in block:
            if isinstance(statement, nest.Assume):
                continue
            pieces, body = self._pieces(statement), getattr(statement, "body", None)
            line, *definitions = self._spelled([*pieces, "" if body is None else ":"])
            lines += [indent + line, *(f"{indent}{_INDENT}with {each}" for each in definitions)]
            lines += self.lines(
                statement.prefetches if isinstance(statement, nest.Reduce) else body or (), indent + _INDENT
            )
        return lines

    def _spelled(self, pieces: Sequence[_Piece]) -> list[str]:
        """Return a line, and the definitions of the long parts that it names."""
        printer = _Printer(list(_expressions(pieces)), self._names)

        def spell(piece: _Piece) -> str:
            if isinstance(piece, tuple):
                return ", ".join(map(spell, piece))
            if isinstance(piece, str | int):
                return str(piece)
            return printer.text(piece) if isinstance(piece, Expr) else self._names.of(piece)

        line, shown = "".join(map(spell, pieces)), list[str]()
        # The bounds of an index may define parts that the line does not show.
        wanted = set(re.findall(r"%\d+", line))
        for definition in reversed(printer.definitions):
            if definition.partition(" ")[0] in wanted:
                wanted.update(re.findall(r"%\d+", definition))
                shown.append(definition)
        return [line, *reversed(shown)]

    def _pieces(self, statement: _Statement) -> list[_Piece]:
        if isinstance(statement, loops.Fail):
            return [
                f"fail {statement.status}  # {' '.join(self._failures[statement.status - 1].message.split())}"
            ]
        return _control(statement) or _declaration(statement) or _effect(statement)


def _expressions(pieces: Sequence[_Piece]) -> Iterator[Expr]:
    for piece in pieces:
        if isinstance(piece, tuple):
            yield from _expressions(piece)
        elif isinstance(piece, Expr):
            yield piece


def _held(element: object, is_vector: bool) -> str:
    return f"{'vector ' * is_vector}{element}"


def _optional(label: str, piece: _Piece | None, usual: object = None) -> list[_Piece]:
    return [] if piece is None or piece is usual else [label, piece]


def _control(statement: _Statement) -> list[_Piece] | None:
    match statement:
        case nest.For(over, span, vector, peel):
            lo, hi = span or over.args
            how = [f"; {vector}", *_optional("; ahead ", vector.early)] if vector else []
            return [
                "vector for " if vector else "for ",
                over,
                " in ",
                lo,
                "..",
                hi,
                *how,
                *_optional("; peel at ", peel),
            ]
        case loops.For(variable, lo, hi):
            return ["for ", variable, " in ", lo, "..", hi]
        case nest.Jam(copies):
            pieces: list[_Piece] = ["jam "]
            for name in copies[0]:
                pieces += [", " * (len(pieces) > 1), name, " = (", tuple(copy[name] for copy in copies), ")"]
            return pieces
        case nest.While(first, (lo, hi), following):
            return ["for ", first, " in ", lo, "..", hi, "; next ", following]
        case loops.While(condition):
            return ["while ", condition]
        case nest.If(condition) | loops.If(condition):
            return ["if ", condition]
        case nest.Parallel() | loops.Parallel():
            workers: list[_Piece] = [" on ", statement.worker, " in 0..", statement.workers]
            return ["parallel for ", statement.task, " in 0..", statement.count, *workers]
        case nest.Outline(name) | loops.Outline(name):
            return [f"function {name}"]
    return None


def _declaration(statement: _Statement) -> list[_Piece] | None:
    match statement:
        case nest.Let(symbol, value):
            return ["let ", symbol, " = ", value]
        case nest.Bind(name, value):
            return ["bind ", name, " = ", value]
        case loops.Let(variable, value, mutable):
            return [
                "var " if mutable else "let ",
                variable,
                f": {_held(variable.type, variable.is_vector)} = ",
                value,
            ]
        case nest.Place(tensor, view):
            where = [view.buffer, *_optional(" + ", view.base, ZERO), ", strides (", view.strides, ")"]
            ahead = _optional(f"; prefetch to L{view.prefetch_level} ahead by ", view.prefetch)
            return ["view ", tensor, f": {'packed ' * bool(view.bytes)}{tensor.type} at ", *where, *ahead]
        case loops.Argument(buffer, slot, kept):
            return [buffer, f": {buffer.element} = {'kept' if kept else 'argument'} {slot}"]
        case loops.Allocate(buffer, sizes, slot):
            return [buffer, f": {buffer.element} = allocate(", sizes, ")", *_optional(" as kept ", slot)]
        case loops.Local(buffer, count):
            return [buffer, f": {buffer.element} = local({count})"]
        case loops.Comment(text):
            return [f"# {' '.join(text.split())}"]
    return None


def _effect(statement: _Statement) -> list[_Piece]:
    match statement:
        case nest.Store(
            target, subscripts, value, condition, is_scatter, _, narrowing, reciprocals, nontemporal
        ):
            return [
                *(target, "[", subscripts, "] <- " if is_scatter else "] = ", value),
                *_optional(" if ", condition, TRUE),
                f"; {narrowing} vectors narrowed into one" * (narrowing > 1),
                f"; divisions by reciprocal: {reciprocals}" * bool(reciprocals),
                *_optional("; non-temporal if ", nontemporal),
            ]
        case nest.Reduce(target, subscripts, value, span, resumes, in_memory):
            steps: list[_Piece] = ["; steps ", span.lo, "..", span.hi] if span else []
            how = [*steps, *_optional("; resumes if ", resumes, FALSE), "; in memory" * in_memory]
            return [target, "[", subscripts, "] = ", value, *how]
        case nest.Accumulate(value):
            return ["accumulate ", value]
        case loops.Assign(variable, value):
            return [variable, " = ", value]
        case loops.Write((buffer, element, is_vector), offset, value, count, nontemporal):
            how = [*_optional("; lanes 0..", count), *_optional("; non-temporal if ", nontemporal)]
            return [f"write<{_held(element, is_vector)}>(", (buffer, offset, value), ")", *how]
        case loops.OnTiles(name, registers, buffer, offset, stride):
            operands = (*(f"tile{number}" for number in registers), buffer, offset, stride)
            return [f"{name}(", tuple(own for own in operands if own is not None), ")"]
        case loops.Prefetch(buffer, offset, level):
            return ["prefetch ", buffer, "[", offset, f"] to L{level}"]
    name = re.sub(r"\B(?=[A-Z])", "_", type(statement).__name__).lower()
    return [f"{name}(", tuple(vars(statement).values()), ")"]
