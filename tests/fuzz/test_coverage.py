"""The fuzzer knows every path that the passes have, so none goes unreached without a word."""

import ast
from pathlib import Path

import qcc.passes
from qcc.fuzz.coverage import PATHS


def nodes_of_the_passes():
    for path in Path(qcc.passes.__file__).parent.rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text("utf-8")))


def names_in(node):
    """The plain strings that a value can be or hold."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not isinstance(node, ast.JoinedStr | ast.Compare):
        for child in ast.iter_child_nodes(node):
            yield from names_in(child)


def test_the_listed_paths_are_those_that_the_passes_name():
    named = set()
    for node in nodes_of_the_passes():
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("features.add", "features.update")
        ):
            named.update(names_in(node))
        elif isinstance(node, ast.FunctionDef) and "features" in node.name:
            named.update(set(names_in(node)) - {ast.get_docstring(node, clean=False)})
    assert sorted(named) == list(PATHS), "make PATHS in qcc/fuzz/coverage.py the list on the left"
