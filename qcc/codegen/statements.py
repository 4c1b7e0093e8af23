"""Printing the instructions of the loop IR into one C function."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, assert_never

from qcc.codegen.expressions import ExpressionPrinter, moved_as
from qcc.codegen.function import ARGUMENTS, CONTEXT, KEPT, Function, Named, declaration
from qcc.codegen.memory import ELEMENTS
from qcc.codegen.names import comment_lines
from qcc.codegen.operators import Code, Level, broadcast, call, infix, literal, prefix
from qcc.codegen.target import Target
from qcc.codegen.tiles import tile_helper
from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, convert
from qcc.ir.recursion import recursive
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, I32, I64


class Outlined(NamedTuple):
    """A body that has become a function. That of a `Parallel` also takes a task and a worker."""

    name: str
    captured: tuple[Named, ...]
    task: str = ""  # what the pool calls
    closure: str = ""  # the type that holds `captured` for it


Outliner = Callable[[loops.Outline | loops.Parallel], Outlined]


class StatementPrinter:
    def __init__(self, function: Function, target: Target, outline: Outliner, *, is_entry: bool) -> None:
        self._function = function
        self._expressions = ExpressionPrinter(function, target)
        self._outline = outline
        self._is_entry = is_entry
        self._open_loops = 0
        self.allocations: list[str] = []  # to declare at the top, and release at the label `done`
        self.status: str | None = None  # the variable that is returned there, if anything jumps to it

    @recursive
    def block(self, block: loops.Block) -> None:
        for instruction in block:
            self._instruction(instruction)

    def _repeated(self, block: loops.Block) -> None:
        self._open_loops += 1
        self.block(block)
        self._open_loops -= 1

    def _print(self, expression: Expr) -> Code:
        return self._expressions.print(expression)[0]

    def _instruction(self, instruction: loops.Instruction) -> None:
        match instruction:
            case loops.Let():
                self._define(instruction.variable, self._value_for(instruction.variable, instruction.value))
            case loops.Assign():
                self._assign(instruction)
            case loops.Write():
                self._write(instruction)
            case loops.Transpose():
                self._transpose(instruction)
            case loops.PartialTranspose():
                self._partial_transpose(instruction)
            case loops.Prefetch():
                address = self._loose_address(instruction.buffer, instruction.offset)
                self._function.line(f"__builtin_prefetch({address}, 0, {4 - instruction.level});")
            case loops.Clear():
                self._clear(instruction)
            case loops.Sort():
                self._sort(instruction)
            case loops.OnTiles():
                self._on_tiles(instruction)
            case loops.For():
                self._for(instruction)
            case loops.While():
                self._while(instruction)
            case loops.If():
                self._if(instruction)
            case loops.Parallel():
                self._parallel(instruction)
            case loops.Outline():
                outlined = self._outline(instruction)
                self._function.list_line(f"{outlined.name}(", self._names(outlined.captured), ");")
            case loops.Argument(buffer, slot, kept):
                table, field = (KEPT, "") if kept else (ARGUMENTS, ".data")
                self._define(buffer, f"{self._function.name_of(table)}[{slot}]{field}")
            case loops.Allocate():
                self._allocate(instruction)
            case loops.Local(buffer, count):
                name = self._function.declare(buffer)
                self._function.line(f"qcc_{buffer.element} {name}[{max(count, 1)}] QCC_ALIGNED;")
            case loops.StoreFence():
                self._function.line("qcc_store_fence();")
            case loops.Fail():
                self._leave(str(instruction.status))
            case loops.Comment():
                for line in comment_lines(instruction.text):
                    self._function.line(line)
            case _:
                assert_never(instruction)

    def _names(self, things: tuple[Named, ...]) -> list[str]:
        return [self._function.name_of(thing) for thing in things]

    def _loose_address(self, buffer: loops.Buffer, offset: Expr) -> str:
        return self._expressions.address(buffer, self._print(offset), may_lie_outside=True)

    def _define(self, thing: loops.Variable | loops.Buffer, value: str) -> None:
        self._function.line(f"{declaration(thing, self._function.declare(thing))} = {value};")

    def _value_for(self, variable: loops.Variable, value: Expr) -> str:
        code = self._print(value)
        if code.type != variable.type or (code.is_vector and not variable.is_vector):
            raise ValueError(f"{variable} cannot hold {code}")
        return (broadcast(code) if variable.is_vector else code).text

    def _assign(self, assign: loops.Assign) -> None:
        if not self._function.is_local(assign.variable):
            raise ValueError(f"{assign.variable.name} is assigned outside the function that declares it")
        name, value = self._function.name_of(assign.variable), self._value_for(assign.variable, assign.value)
        if value != name:
            self._function.line(f"{name} = {value};")

    def _write(self, write: loops.Write) -> None:
        access, element = write.access, moved_as(write.access.element)
        stored = convert(I32, write.value) if write.value.type == BOOL else write.value
        counts = () if write.count is None else (write.count,)
        offset, value, *count = self._expressions.print(write.offset, stored, *counts)
        if value.type != ELEMENTS.get(element, I32) or (value.is_vector and not access.is_vector):
            raise ValueError(f"{access} cannot write {value}")
        address = self._expressions.address(access.buffer, offset, may_lie_outside=bool(count))
        if access.is_vector:
            arguments = [address, broadcast(value).text, *(lanes.text for lanes in count)]
            kind = "part_" if count else ""
            if write.nontemporal is not None:
                kind, arguments = "nontemporal_", [*arguments, self._print(write.nontemporal).text]
            self._function.list_line(f"vec_write_{kind}{element}(", arguments, ");")
            return
        place = self._expressions.subscripted(access, offset)
        if place is None:
            self._function.line(f"qcc_write_{element}({address}, {value.text});")
        else:
            value = prefix(f"(qcc_{element})", value, element) if element.bits < 32 else value
            self._function.line(f"{place} = {value.text};")

    def _bytes(self, buffer: loops.Buffer, count: Code) -> str:
        size = buffer.element.bits // 8
        return count.text if size == 1 else infix("*", count, literal(size, I64), I64).text

    def _transpose(self, move: loops.Transpose) -> None:
        arguments = []
        for buffer, *place in (
            (move.target, move.target_offset, move.target_stride),
            (move.source, move.source_offset, move.source_stride),
        ):
            offset, stride = self._expressions.print(*place)
            arguments += [self._expressions.address(buffer, offset), self._bytes(buffer, stride)]
        self._function.list_line("vec_transpose(", arguments, ");")

    def _partial_transpose(self, move: loops.PartialTranspose) -> None:
        source, target = move.source, self._function.name_of(move.target)
        offset, stride, rows, count = self._expressions.print(
            move.offset, move.stride, move.rows, move.columns
        )
        start = self._expressions.address(source, offset, may_lie_outside=True)
        arguments = [target, start, self._bytes(source, stride), rows.text, self._bytes(source, count)]
        self._function.list_line(f"vec_columns_of_{move.target.element.bits}_bits(", arguments, ");")

    def _sort(self, sort: loops.Sort) -> None:
        offset, spare = self._expressions.print(sort.offset, sort.spare_offset)
        sizes = self._expressions.print(sort.length, sort.count)
        rows = self._expressions.address(sort.keys, offset), self._expressions.address(sort.spare, spare)
        self._function.list_line("qcc_sort(", [*rows, *(size.text for size in sizes)], ");")

    def _on_tiles(self, use: loops.OnTiles) -> None:
        arguments = [] if use.buffer is None else [self._function.name_of(use.buffer)]
        if use.buffer and use.offset is not None and use.stride is not None:
            offset, stride = self._expressions.print(use.offset, use.stride)
            arguments = [self._expressions.address(use.buffer, offset), self._bytes(use.buffer, stride)]
        self._function.list_line(f"{tile_helper(use.name, *use.registers)}(", arguments, ");")

    def _clear(self, clear: loops.Clear) -> None:
        offset, count = self._expressions.print(clear.offset, clear.count)
        count = self._expressions.named(count, "count")
        guard = "" if count.text.isdigit() else f"if ({count.text} > 0) "
        address = self._expressions.address(clear.buffer, offset)
        if count.text != "0":
            self._function.line(f"{guard}__builtin_memset({address}, 0, {self._bytes(clear.buffer, count)});")

    def _for(self, loop: loops.For) -> None:
        lo, hi = self._expressions.print(loop.lo, loop.hi)
        if any(node.kind in (Kind.READ, Kind.ACROSS) for node in walk(loop.hi)):
            hi = self._expressions.named(hi, f"{loop.variable.name}_end")
        head = len(self._function.lines)
        self._function.line("")
        with self._function.block():
            name = self._function.declare(loop.variable)
            self._function.lines[head] += (
                f"for (int64_t {name} = {lo.text}; {name} < {hi.at(Level.SUM)}; {name}++) {{"
            )
            self._repeated(loop.body)
        self._function.line("}")

    def _while(self, loop: loops.While) -> None:
        lines, head = self._function.lines, len(self._function.lines)
        self._function.line("")
        with self._function.block():
            condition = self._print(loop.condition)
            if len(lines) == head + 1:
                lines[head] += f"while ({condition.text}) {{"
            else:  # the condition's temporaries are computed on each turn
                lines[head] += "for (;;) {"
                self._function.line(f"if ({prefix('!', condition, BOOL).text}) break;")
            self._repeated(loop.body)
        self._function.line("}")

    def _if(self, branch: loops.If) -> None:
        condition = self._print(branch.condition)
        if condition.is_vector:
            raise ValueError(f"the condition {condition.text} is a vector")
        self._function.line(f"if ({condition.text}) {{")
        with self._function.block():
            self.block(branch.body)
        self._function.line("}")

    def _parallel(self, parallel: loops.Parallel) -> None:
        function, body = self._function, self._outline(parallel)
        context, captured = function.name_of(CONTEXT), self._names(body.captured)
        count, wanted = self._expressions.print(parallel.count, parallel.workers)
        tasks = self._expressions.named(count, "tasks").text
        workers = function.temporary(call("qcc_workers", I64, False, context, wanted, tasks), "workers").text
        function.line(f"if ({workers} > 1) {{")
        with function.block():
            closure = function.names.new("closure")
            function.list_line(f"{body.closure} {closure} = {{", captured or ["0"], "};")
            arguments = [f"{context}->user", body.task, f"&{closure}", tasks, workers]
            function.list_line(f"{context}->parallel_for(", arguments, ");")
        function.line("} else {")
        with function.block():
            task = function.names.new("task")
            function.line(f"for (int64_t {task} = 0; {task} < {tasks}; {task}++)")
            function.list_line(f"    {body.name}(", [task, "0", *captured], ");")
        function.line("}")

    def _allocate(self, allocate: loops.Allocate) -> None:
        function, buffer = self._function, allocate.buffer
        counts = self._expressions.print(*allocate.sizes)
        sizes = [str(buffer.element.bits // 8), *(count.text for count in counts)]
        if allocate.kept_slot is None:
            owner = function.names.new(f"{buffer.name}_memory", lasting=True)
            self.allocations.append(owner)
            if self._open_loops:
                context = function.name_of(CONTEXT)
                function.line(f"if ({owner}) {context}->release({context}->user, {owner});")
        else:
            owner = f"{function.name_of(KEPT)}[{allocate.kept_slot}]"
        start = f"{owner} = qcc_allocate_array({function.name_of(CONTEXT)}, {len(sizes)}, (int64_t[]){{"
        function.list_line(start, sizes, "});")
        function.line(f"if (!{owner}) {{")
        with function.block():
            self._leave("QCC_OUT_OF_MEMORY")
        function.line("}")
        self._define(buffer, owner)

    def _leave(self, status: str) -> None:
        if not self._is_entry:
            raise ValueError("a task or an outlined function can neither fail nor allocate")
        if not self.allocations:
            self._function.line(f"return {status};")
            return
        self.status = self.status or self._function.names.new("status", lasting=True)
        self._function.line(f"{self.status} = {status};")
        self._function.line("goto done;")
