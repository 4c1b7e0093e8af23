"""The fuzzer knows every path that the passes have, so none goes unreached without a word."""

import ast
from pathlib import Path

import qcc.passes
from qcc.fuzz.coverage import PATHS


def nodes_of_the_passes():
    for path in Path(qcc.passes.__file__).parent.rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text("utf-8")))


def test_the_passes_name_every_listed_path():
    named = {node.value for node in nodes_of_the_passes() if isinstance(node, ast.Constant)}
    assert set(PATHS) <= named


def test_every_path_that_the_passes_name_is_listed():
    named = set()
    for node in nodes_of_the_passes():
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if called.endswith("selected.add"):
            named.add(node.args[0].value)
        elif called == "self._decisions":
            named.update(key.value for key in node.args[0].keys if isinstance(key, ast.Constant))
    assert len(named) > 20
    assert named - {""} <= set(PATHS), "add them to PATHS in qcc/fuzz/coverage.py"
