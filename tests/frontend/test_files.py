"""Programs in files: `use`, `export`, what callers are told, and text as editors save it."""

import codecs
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qcc
from qcc.frontend import Export, modules, parse, parse_file, syntax
from qcc.frontend.library import LibraryFile
from qcc.frontend.parser import parse_source
from qcc.frontend.source import Source
from qcc.ir.printer import format_op
from qcc.ir.verify import verify
from tests.frontend.unparse import unparse

ROOT = Path(__file__).parents[2]
PROGRAMS = sorted([*(ROOT / "examples").rglob("*.q"), *(ROOT / "qcc").rglob("*.q")])
TEXT = """# Doubles, naïvely.
op f(x: f32[N])
    -> (y: f32[N]) {
    require N > 0, "no # here"
    y[i] = 2 * x[i]  # 2 ° x
}
"""


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/')}.q"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return str(folder / "main.q")


def value_of(path, **statics):
    return qcc.load(path).f.interpret(np.float32(1), **statics)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: str(path.relative_to(ROOT)))
def test_each_op_that_ships_is_valid_and_prints_as_itself(path):
    program = parse_file(str(path))
    program.check()
    for name in program.own_ops:
        required = [static for static in program.ops[name].statics if static.default is None]
        if not all(static.is_type for static in required):
            continue  # there is no guessing a fn; the ops that give it one are tried
        open_types = [static.name for static in required]
        op = first_valid_instance(program, name, open_types)
        verify(op)
        if op.stages == list(op.body):
            again = parse(unparse(op)).instantiate(name)
            verify(again)
            assert len(again.stages) >= len(op.stages)
            assert format_op(again).partition("\n")[0] == format_op(op).partition("\n")[0]


def first_valid_instance(program, name, open_types):
    for type_name in ("f32", "i32"):
        try:
            return program.instantiate(name, dict.fromkeys(open_types, type_name))
        except qcc.CompileError:
            pass
    return program.instantiate(name, dict.fromkeys(open_types, "i8"))


def test_uses_are_relative_transitive_and_may_be_circular(tmp_path):
    path = write(
        tmp_path,
        main='use "lib/a.q"\nop f(x: f32) -> (y: f32) { y = a(x) + b(x) }\nconst BASE = 10',
        lib__a='use "b.q"\nfn a(v) = b(v) + 1',
        lib__b='use "../main.q"\nuse "a.q"\nfn b(v) = v * BASE',
    )
    assert value_of(path) == 21
    assert [Path(name).name for name in parse_file(path).sources] == ["main.q", "a.q", "b.q"]


def test_a_file_keeps_its_own_meaning_of_a_name(tmp_path):
    path = write(
        tmp_path,
        main='use "lib.q"\nfn step(v) = v + 100\nfn _hidden(v) = 0.0',
        lib="fn _hidden(v) = v + 1\nfn step(v) = _hidden(v)\nop f<F = step>(x: f32) -> (y: f32) { y = F(x) }",
    )
    assert (value_of(path), value_of(path, F="step")) == (2, 101)


def test_the_library_gives_way_to_a_programs_files(tmp_path):
    main = 'use std\nuse "lib.q"\nop f(x: f32) -> (y: f32) { y = silu(x) + relu(x) }'
    assert value_of(write(tmp_path, main=main, lib="fn silu(v) = 5")) == 6


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ('use "a.q"\nfn h(v) = _private(v)', "unknown function _private"),
        (
            'use "a.q"\nuse "b.q"\nfn h(v) = g(v)',
            r"main.q:3:11: error: g is declared in two files(.|\n)*b.q:1:4",
        ),
        ('use "brokn.q"', r"main.q:1:5: error: cannot read(.|\n)*did you mean broken.q"),
        ('use "."', "not a regular file"),
        ('use "a\0.q"', "NUL"),
        ('use "broken.q"', "broken.q:1:3: error: expected a name"),
    ],
)
def test_bad_uses(tmp_path, main, message):
    path = write(tmp_path, main=main, a="fn _private(v) = v\nfn g(v) = v", b="fn g(v) = v", broken="fn")
    with pytest.raises(qcc.CompileError, match=message):
        parse_file(path).check()


def test_a_missing_file_is_both_kinds_of_error(tmp_path):
    write(tmp_path, main="")
    with pytest.raises(FileNotFoundError, match=r"did you mean main\.q") as caught:
        parse_file(str(tmp_path / "mian.q"))
    assert isinstance(caught.value, qcc.CompileError)


def test_an_alias_fixes_parameters_in_its_own_file_and_leaves_the_rest_open(tmp_path):
    path = write(
        tmp_path,
        main="""use "kinds.q"
        op f = doubled<X = f32>
        op g(x: f16) -> (y: f16, z: f16[3]) { y, z = doubled(x) }""",
        kinds='use "lib.q"\nfn _step(v) = 2 * v\n# Doubles.\nop doubled = apply<_step, B = 1 + 2>',
        lib="""fn _step(v) = v + 100
        op apply<F, B, X, Y = X>(x: X) -> (y: Y, z: Y[B]) {
            y = Y(_step(F(x)))
            z[i] = Y(i)
        }""",
    )
    ops = qcc.load(path)
    for op, dtype in [(ops.f, np.float32), (ops.g, np.float16), (ops.doubled, np.float16)]:
        y, z = op.interpret(dtype(1))
        assert (y, z.tolist(), z.dtype) == (102, [0, 1, 2], dtype)
    declared = parse_file(path).ops
    assert declared["doubled"].doc == "Doubles.\n\nop doubled<X, Y = X>(x: X) -> (y: Y, z: Y[(1 + 2)])"
    assert declared["f"].params[0].type_name == "f32"


@pytest.mark.parametrize("path", sorted(modules.STD_FOLDER.rglob("*.q")), ids=lambda path: path.name)
def test_each_of_the_librarys_declarations_is_found_without_parsing_the_rest(path):
    source = Source(str(path), path.read_text())
    tree, found = parse_source(source), LibraryFile(source)
    assert [use.path for use in found.uses] == [node.path for node in tree if isinstance(node, syntax.Use)]
    assert [node.name.span for node in found.values()] == [
        node.name.span for node in tree if not isinstance(node, syntax.Use)
    ]


def test_library_declarations_are_parsed_only_when_wanted(tmp_path, monkeypatch):
    write(tmp_path, more__mixed="fn good(v) = v + 1\nfn bad(", apart__all="fn apart(v) = v")
    monkeypatch.setattr(modules, "STD_FOLDER", tmp_path)
    assert qcc.compile("use std\nop f(x: f32) -> (y: f32) { y = good(abs(x)) }").f.interpret(1) == 2
    for name, message in [("bad", r"mixed\.q:2:8"), ("apart", "unknown function apart")]:
        with pytest.raises(qcc.CompileError, match=message):
            parse(f"use std\nfn g(v) = {name}(v)").check()


def test_only_the_op_asked_for_is_worked_out():
    program = parse("op bad() { s = t }\nop good() {}")
    assert program.instantiate("good").body == ()
    with pytest.raises(qcc.CompileError, match="unknown name t"):
        program.instantiate("bad")


def test_declarations():
    program = parse("""
        format book = table(0, 1)
        # Not this.

        # Two
        # lines.
        op f<X, Q = book, B = -3, F = abs, Y = X>(  # why
            x: X[N], inout n: i32, s: f32 = 1
        ) -> (y: Y[N]) { y[i] = Y(Q(F(x[i]))) }
        export g = f<f16, B = 2 * 8> bind(x)
    """)
    f = program.ops["f"]
    assert f.doc.startswith("Two\nlines.\n\nop f<X, Q = book, B = -3, F = abs, Y = X>(x: X[N], inout n")
    assert [(p.name, p.type_name, p.is_scalar, p.inout, p.has_default) for p in f.params] == [
        ("x", "X", False, False, False),
        ("n", "i32", True, True, False),
        ("s", "f32", True, False, True),
    ]
    assert [p.default for p in f.params] == [None, None, 1]
    defaults = [(None, True), ("book", True), (-3, False), ("abs", False), ("X", True)]
    assert [(static.default, static.is_type) for static in f.statics] == defaults
    assert program.exports == {"g": Export("g", "f", (("X", "f16"), ("B", 16)), ("x",))}
    assert program.instantiate("f", {"X": "bf16", "Y": "X"}).results[0].type.name == "bf16"


@pytest.mark.parametrize(
    ("statics", "message"),
    [
        ({}, "nothing gives the compile-time parameter X"),
        ({"X": "float16"}, "no such type; did you mean f16"),
        ({"X": 3}, "X must be a type"),
        ({"X": "f32", "B": "f32"}, "B must be an integer"),
        ({"X": "f32", "B": 1 << 63}, "fits in an i64"),
        ({"X": "f32", "F": "ab"}, "did you mean abs"),
        ({"X": "f32", "G": 1}, "no compile-time parameter G"),
    ],
)
def test_bad_compile_time_arguments(statics, message):
    with pytest.raises(qcc.ArgumentError, match=message):
        parse("op f<X, B = 2, F = exp>(x: X) {}").instantiate("f", statics)


SAVED = {
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "trailing spaces": TEXT.replace("\n", " \t\n").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "a comment at the end": f"{TEXT}# end".encode(),
    "a no-break space in a comment": TEXT.replace("2 ° x", "2\u00a0x").encode(),
    **{name: TEXT.encode(name) for name in ("latin-1", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{f"{name} with a mark": f"\ufeff{TEXT}".encode(name) for name in ("utf-16-be", "utf-32-be")},
}


@pytest.mark.parametrize("name", SAVED)
def test_text_as_editors_save_it(tmp_path, name):
    (tmp_path / "ops.q").write_bytes(SAVED[name])
    op = parse_file(str(tmp_path / "ops.q")).instantiate("f")
    assert unparse(op) == unparse(parse(TEXT).instantiate("f"))
    assert (op.stages[0].origin.line, op.requires[0].message) == (5, "no # here")


def test_bytes_that_are_not_text_are_named(tmp_path):
    (tmp_path / "ops.q").write_bytes("fn g(é) = 1".encode("latin-1"))
    with pytest.raises(qcc.CompileError, match="1:6: error: this is not UTF-8"):
        parse_file(str(tmp_path / "ops.q"))


def test_the_parsers_tables_are_kept_and_survive_damage(tmp_path):
    script = f"""
import pathlib, sys
from qcc.frontend import parse, parser
sys.pycache_prefix = {str(tmp_path)!r}
def load():
    parser._lark.cache_clear()
    assert parse("op f() {{}}").own_ops == ["f"]
    return next(pathlib.Path(sys.pycache_prefix).rglob("*.tables"))
tables = load()
written = tables.stat().st_mtime_ns
assert load().stat().st_mtime_ns == written
tables.write_bytes(tables.read_bytes()[:500])
assert load().stat().st_size > 500
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_the_references_examples_are_valid():
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs/language.md").read_text(), re.M | re.S)
    examples = [text for kind, text in blocks if not kind]
    assert len(examples) >= 5
    for text in examples:
        program = parse(text)
        program.check()
        for name in program.own_ops:
            verify(program.instantiate(name, {"X": "f16"} if "<X" in text else {}))
