"""Tensors, statements and ops as text for people, close to `.q`."""

from __future__ import annotations

from qcc.ir.expr import TRUE
from qcc.ir.notation import Printer, format_expr
from qcc.ir.tensor import Check, Loop, Op, Role, Stage, Statement, Tensor


def format_tensor(tensor: Tensor) -> str:
    sizes = "*" * tensor.starred + ", ".join(map(format_expr, tensor.shape))
    text = f"{'inout ' * (tensor.role is Role.INOUT)}{tensor.name}: {tensor.type}{f'[{sizes}]' * bool(sizes)}"
    return text if tensor.default is None else f"{text} = {format_expr(tensor.default)}"


def format_statement(statement: Statement) -> list[str]:
    """Return the statement's line, then a line for each part of it that was named."""
    if isinstance(statement, Loop):
        head = f"for {statement.index.name} in {format_expr(statement.lo)}..{format_expr(statement.hi)} {{"
        return [head, *(f"    {line}" for inner in statement.body for line in format_statement(inner)), "}"]
    printer = Printer(statement.expressions)
    if isinstance(statement, Check):
        line = f"check {printer.text(statement.condition)}  # {' '.join(statement.message.split())}"
    else:
        line = _stage_line(statement, printer)
    return [line, *(f"    {definition}" for definition in printer.definitions)]


def _stage_line(stage: Stage, printer: Printer) -> str:
    is_plain = stage.subscripts == stage.axes
    subscripts = ", ".join(map(printer.ranged if is_plain else printer.text, stage.subscripts))
    line = stage.target.name + f"[{subscripts}]" * bool(subscripts)
    line += f" {'+=' if stage.accumulates else '<-' if stage.is_scatter else '='} {printer.text(stage.value)}"
    if stage.axes and not is_plain:
        line += f" for {', '.join(map(printer.ranged, stage.axes))}"
    return line if stage.condition is TRUE else f"{line} if {printer.text(stage.condition)}"


def format_op(op: Op) -> str:
    results = f" -> ({', '.join(map(format_tensor, op.results))})" if op.results else ""
    lines = [f"require {format_expr(check.condition)}" for check in op.requires]
    for statement in op.body:
        lines += format_statement(statement)
    head = f"op {op.name}({', '.join(map(format_tensor, op.params))}){results} {{"
    return "\n".join([head, *(f"    {line}" for line in lines), "}"])
