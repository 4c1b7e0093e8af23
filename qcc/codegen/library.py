"""Everything that printed code may name, of which a file gets only what it uses."""

from __future__ import annotations

from functools import cache
from textwrap import indent

from qcc.codegen.helpers import Helper, arithmetic_helpers
from qcc.codegen.memory import memory_helpers
from qcc.codegen.names import words_in
from qcc.codegen.prelude import SUPPORT, type_definitions
from qcc.codegen.sorting import sorting_helpers
from qcc.codegen.target import CTemplate, Target
from qcc.codegen.tiles import tile_helpers
from qcc.codegen.transposes import transposing_helpers


def _function(helper: Helper, body: str, is_small: bool) -> str:
    body = body.replace("RESULT", helper.result)
    if ";" not in body:
        body = f"return {body};"
    head = f"{'QCC_INLINE' if is_small else 'QCC_STATIC'} {helper.result} {helper.name}({helper.parameters})"
    if "\n" not in body and len(head) + len(body) < 105:
        return f"{head} {{ {body} }}"
    return f"{head} {{\n{indent(body, '    ', lambda line: not line.startswith('#'))}\n}}"


def _definition(helper: Helper, template: str | CTemplate | None) -> str:
    if template is None:
        return _function(helper, helper.body, helper.is_small)
    if isinstance(template, str):
        template = CTemplate(template)
    function = _function(helper, template.body, template.is_small)
    if not template.condition:
        return function
    return f"#if {template.condition}\n{function}\n#else\n{_definition(helper, template.otherwise)}\n#endif"


@cache
def helpers_of(target: Target) -> dict[str, Helper]:
    helpers = *arithmetic_helpers(target), *memory_helpers(target), *transposing_helpers(), *sorting_helpers()
    return {helper.name: helper for helper in (*helpers, *tile_helpers(target.machine))}


def definitions_for(code: str, target: Target) -> str:
    """Return the definitions that `code` needs, each after those that it needs itself."""
    helpers, fixed = helpers_of(target), {**SUPPORT, **type_definitions(target)}
    seen: set[str] = set()
    basics: list[str] = []
    functions: list[str] = []

    def define_names_in(text: str) -> None:
        for name in words_in(text):
            if name in seen or (name not in helpers and name not in fixed):
                continue
            seen.add(name)
            definition = fixed.get(name) or _definition(helpers[name], target.templates.get(name))
            define_names_in(definition)
            (basics if name in fixed else functions).append(definition)

    define_names_in(code)
    return "\n".join([*basics, "", *functions])
