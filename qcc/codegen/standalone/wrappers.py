"""The bodies of the header's functions. They describe their arguments to runtime/standalone/call.c."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from qcc.codegen.function import wrapped
from qcc.codegen.standalone.interface import Function, is_pointer
from qcc.codegen.standalone.sizes import print_size
from qcc.codegen.standalone.text import string_literal
from qcc.ir.tensor import Tensor


def print_wrappers(library: str, functions: Sequence[Function]) -> str:
    parts = [
        f"const char *{library}_last_error(void) {{ return qcc_call_last_error(); }}",
        f"const char *{library}_target(void) {{\n"
        "    return qcc_call_chosen_target() ? qcc_call_chosen_target()->name : NULL;\n}",
    ]
    for number, function in enumerate(functions):
        parts += ("\n".join(lines) for lines in _Wrapper(function, number).parts())
    return "\n\n".join(parts)


class _Wrapper:
    def __init__(self, function: Function, number: int) -> None:
        self._function = function
        self._number = number
        self._description = f"qcc_about_{function.export}"
        self._status = f"({function.library}_status)"
        self._c_names = {parameter.name: parameter.c_name for parameter in function.parameters}

    def parts(self) -> Iterator[list[str]]:
        function = self._function
        yield self._describe()
        if not function.bound:
            yield self._run("NULL", [])
            return
        fields = [f"    {parameter.declaration};" for parameter in function.remembered]
        yield [f"struct {function.name}_bound {{", "    qcc_call_binding qcc_binding;", *fields, "};"]
        yield self._prepare()
        recalled = [f"    {each.declaration} = bound->{each.c_name};" for each in function.remembered]
        yield self._run("bound->qcc_binding.kept", [self._refuse_no_handle(), *recalled])
        yield [*self._head("_release"), "    qcc_call_release(bound);", "}"]

    def _describe(self) -> list[str]:
        function, arguments = self._function, self._function.op.arguments
        fields = f"{string_literal(function.name)}, {self._number}, {len(arguments)}"
        rows = [f"    {{{self._parameter(tensor)}}}," for tensor in arguments] or ["    {0},"]
        start = (
            f"static const qcc_call_function {self._description} = {{{fields}, (const qcc_call_parameter[]){{"
        )
        return [start, *rows, "}};"]

    def _parameter(self, tensor: Tensor) -> str:
        fields = [f".name = {string_literal(tensor.name)}, .rank = {tensor.rank}"]
        fields.append(f".bits = {tensor.type.storage_bits}")
        fields += [".is_output = 1"] * tensor.is_output
        fields += [".is_bound = 1"] * (tensor.name in self._function.bound)
        if tensor.name in self._function.fillers:
            fields.append(f".is_optional = 1, .filler = {self._function.fillers[tensor.name]:#x}")
        return ", ".join(fields)

    def _head(self, suffix: str = "") -> list[str]:
        return wrapped(*self._function.prototype(suffix), ") {")

    def _refuse_no_handle(self) -> str:
        return (
            f'    if (!bound) return {self._status}qcc_call_refuse(&{self._description}, "bound", "is NULL");'
        )

    def _arguments(self, names: Collection[str]) -> list[str]:
        rows = [
            f"        {{{self._descriptor(tensor) if tensor.name in names else '0'}}},"
            for tensor in self._function.op.arguments
        ]
        return ["    qcc_tensor qcc_arguments[] = {", *(rows or ["        {0},"]), "    };"]

    def _descriptor(self, tensor: Tensor) -> str:
        name = self._c_names[tensor.name]
        data = (
            name if tensor.is_output else f"(void *)(uintptr_t){name}" if is_pointer(tensor) else f"&{name}"
        )
        sizes = ", ".join(print_size(size, self._c_names) for size in tensor.shape)
        return f".data = {data}" + f", .shape = {{{sizes}}}" * bool(sizes)

    def _run(self, kept: str, opening: list[str]) -> list[str]:
        return [
            *self._head(),
            *opening,
            *self._arguments(self._c_names.keys() - self._function.bound),
            f"    return {self._status}qcc_call_run(&{self._description}, qcc_arguments, {kept}, options);",
            "}",
        ]

    def _prepare(self) -> list[str]:
        function = self._function
        known = ", ".join(f".{each.c_name} = {each.c_name}" for each in function.remembered) or "0"
        call = [f"&{self._description}", "qcc_arguments", "&qcc_known", "sizeof qcc_known", "options"]
        return [
            *self._head("_prepare"),
            self._refuse_no_handle(),
            *self._arguments(function.bound),
            f"    {function.name}_bound qcc_known = {{{known}}};",
            "    int qcc_status;",
            *wrapped("    *bound = qcc_call_prepare(", [*call, "&qcc_status"], ");"),
            f"    return {self._status}qcc_status;",
            "}",
        ]
