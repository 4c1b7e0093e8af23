"""Looking up names: an op's or a fn's own, then the file's, then the language's."""

from __future__ import annotations

import re
from collections.abc import Callable

from qcc.frontend import syntax
from qcc.frontend.budget import Budget
from qcc.frontend.builder import Builder
from qcc.frontend.functions import CONSTANTS, FUNCTION_NAMES, REDUCTIONS
from qcc.frontend.modules import Declared, Module
from qcc.frontend.source import Span, suggestion
from qcc.frontend.values import Builtin, Value, Variable, describe, is_callable
from qcc.ir.errors import CompileError
from qcc.ir.expr import Expr
from qcc.ir.tensor import Tensor
from qcc.ir.types import BUILTIN_TYPES, Type

ValueOf = Callable[[Declared[syntax.Declaration], Budget, Span], Type | Tensor | Expr]

_OTHER_SPELLINGS = {
    **{"float": "f32", "float32": "f32", "float16": "f16", "half": "f16", "bfloat16": "bf16"},
    **{"int": "i32", "long": "i64", "fp8": "e4m3", "fp16": "f16", "fp32": "f32"},
    **{f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32)},
    "int64": "i64",
}


class Scope:
    def __init__(self, module: Module, builder: Builder, value_of: ValueOf) -> None:
        """`value_of` evaluates a `const` or a `format` when its name is first looked up."""
        self.module = module
        self.builder = builder
        self.names: dict[str, Value] = {}
        self.loop_indices: list[str] = []  # of the open loops of this op
        self.expired: set[str] = set()  # the names that ended with a loop
        self._value_of = value_of

    def enter(self, module: Module, names: dict[str, Value] | None = None) -> Scope:
        """Return a new scope in `module` that builds the same op, and sees none of this one's names."""
        scope = Scope(module, self.builder, self._value_of)
        scope.names = names or {}
        return scope

    def find(self, name: syntax.Name) -> Value | None:
        if name.text in self.names:
            return self.names[name.text]
        return self._declared(name) if self.module.find(name.text, name.span) else _builtin(name.text)

    def value(self, name: syntax.Name) -> Value:
        value = self.find(name)
        if value is None:
            raise self.unknown(name)
        if isinstance(value, Variable) and not value.is_defined:
            raise name.span.error(
                f"{name.text} is read before it is defined", "statements take effect in order"
            )
        return value

    def find_callee(self, name: syntax.Name) -> Value | None:
        """Look up a name that is called. A tensor or a number does not hide a function."""
        if is_callable(local := self.names.get(name.text)):
            return local
        declared = self.module.find(name.text, name.span)
        if declared and not isinstance(declared.node, syntax.Const):
            return self._declared(name)
        return builtin if is_callable(builtin := _builtin(name.text)) else None

    def callee(self, name: syntax.Name) -> Value:
        if (callee := self.find_callee(name)) is not None:
            return callee
        if (value := self.find(name)) is not None:
            is_tensor = isinstance(value, Variable) and value.tensor.rank
            hint = (
                f"subscripts take square brackets: {name.text}[...]" if is_tensor else "to multiply, write *"
            )
            raise name.span.error(f"{name.text} is {describe(value)}, so it cannot be called", hint)
        raise self.unknown(name, "function")

    def type(self, name: syntax.Name) -> Type:
        value = self.find_callee(name) or self.find(name)
        if value is None:
            hint = suggestion(name.text, self._visible(), _OTHER_SPELLINGS)
            if re.fullmatch(r"[iuf]\d+", name.text):  # the likest name would be another kind of number
                hint = f"the types are {', '.join(BUILTIN_TYPES)}, and the formats that you declare"
            other = "declare a format, or a compile-time parameter as in op f<X>(...)"
            raise name.span.error(f"there is no type {name.text}", hint or other)
        if not isinstance(value, Type):
            raise name.span.error(
                f"{name.text} is {describe(value)}, not a type", "write a type, such as f32"
            )
        return value

    def unknown(self, name: syntax.Name, noun: str = "name") -> CompileError:
        text = name.text
        if text in REDUCTIONS:
            return name.span.error(f"{text} is a reduction", f"name its index: {text}[k](...)")
        if isinstance(self.module.declarations.get(text), syntax.Export):
            return name.span.error(f"{text} is an export", "call the op that it is made from")
        if text in self.expired:
            advice = "to keep a value, define its name before the loop and update it inside"
            return name.span.error(f"{text} lives only inside its loop", advice)
        hint = self.suggest(text)
        if noun == "name" and len(text) == 1 and text.islower():
            advice = f"an index is named on the left, or by a reduction such as sum[{text}](...)"
            hint = f"{advice}; or {hint}" if hint else advice
        if noun == "function":
            hint = hint or f"declare it with fn; the language has {', '.join(sorted(FUNCTION_NAMES))}"
        if self.module.loader.library_declares(text):
            hint = "it is in the library; write use std"
        return name.span.error(f"unknown {noun} {text}", hint or "define it before it is used")

    def suggest(self, text: str) -> str | None:
        return suggestion(text, self.names) or suggestion(text, self._visible(), _OTHER_SPELLINGS)

    def _visible(self) -> set[str]:
        return {*self.names, *self.module.visible_names(), *BUILTIN_TYPES, *FUNCTION_NAMES, *CONSTANTS}

    def _declared(self, name: syntax.Name) -> Value:
        declared = self.module.find(name.text, name.span)
        assert declared is not None
        if isinstance(declared.node, syntax.Op | syntax.Fn):
            return declared
        value = self._value_of(declared, self.builder.budget, name.span)
        return Variable(self.builder.constant(value)) if isinstance(value, Tensor) else value


def is_scalar_constant(declared: Declared[syntax.Declaration] | None) -> bool:
    return declared is not None and isinstance(declared.node, syntax.Const) and declared.node.is_scalar


def _builtin(name: str) -> Value | None:
    return Builtin(name) if name in FUNCTION_NAMES else BUILTIN_TYPES.get(name) or CONSTANTS.get(name)
