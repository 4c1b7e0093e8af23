"""The limits, in a process whose time and memory are capped."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKER = """
import json, resource, sys, time
from qcc import CompileError
from qcc.frontend import parse
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
outcomes = {}
for name, text in json.load(sys.stdin).items():
    start = time.process_time()
    try:
        parse(text).check()
        message = "valid"
    except CompileError as error:
        message = str(error)
    outcomes[name] = message, time.process_time() - start
print(json.dumps(outcomes))
"""
NESTING, NODES = "limit of 200 levels of nesting", "limit of 100,000 expression nodes"


def op(*statements):
    return "op f(x: f32[N], s: f32) -> (y: f32[N]) {\n" + "\n".join(statements) + "\n}\n"


def chain(first, step, length):
    return "\n".join([first, *(step.format(this=n + 1, last=n) for n in range(length))]) + "\n"


def rank(count):
    return ", ".join(f"k{axis} in 0..1" for axis in range(count))


CASES = {
    "4 MB": ("#" * (4 << 20), "valid"),
    "more than 4 MB": ("#" * (4 << 20) + "\n", "limit of 4 MB"),
    "more than 4 MB once encoded": ("#" + "é" * (2 << 20), "limit of 4 MB"),
    "deep calls": (op(f"y[i] = {'abs(1 + 2 * ' * 199}x[i]{')' * 199}"), "valid"),
    "deep brackets": (op(f"y[i] = {'(' * 100_000}s{')' * 100_000}"), NESTING),
    "deep signs": (op(f"y[i] = {'-' * 100_000}s"), NESTING),
    "deep lists": (f"const c: i8[1] = {'[' * 100_000}", NESTING),
    "many reduction indices": (op(f"y[i] = sum[{rank(300)}](s)"), NESTING),
    "deep fns": (chain("fn g0(v) = v", "fn g{this}(v) = g{last}(v)", 300) + op("y[i] = g300(s)"), NESTING),
    "deep ops": ("op f() { g300() }\n" + chain("op g0() {}", "op g{this}() {{ g{last}() }}", 300), NESTING),
    "deep aliases": ("op f = g300\n" + chain("op g0() {}", "op g{this} = g{last}", 300), NESTING),
    "deep constants": (op("y[i] = c300") + chain("const c0 = 1", "const c{this} = c{last}", 300), NESTING),
    "rank 8": (op(f"v[{rank(8)}] = s", "y[i] = s"), "valid"),
    "rank 9": (op(f"v[{rank(9)}] = s"), "limit of rank 8"),
    "a parameter of rank 9": (f"op f(x: f32[{'1, ' * 9}]) {{}}", "limit of rank 8"),
    "a long sum": (op(f"y[i] = x[i]{' + s' * 10_000}"), "valid"),
    "too long a sum": (op(f"y[i] = s{' + s' * 50_001}"), NODES),
    "many statements": (op(chain("v0 = s", "v{this} = v{last} * v{last}", 1000), "y[i] = v1000"), "valid"),
    "a shared operand": (f"fn g(v) = v * v\n{op('y[i] = ' + 'g(' * 100 + 'x[i]' + ')' * 100)}", "valid"),
    "fns that double": (
        chain("fn g0(v) = v", "fn g{this}(v) = g{last}(g{last}(v))", 60) + op("y[i] = g60(s)"),
        NODES,
    ),
    "ops that double": (
        "op f() { g40() }\n" + chain("op g0() {}", "op g{this}() {{ g{last}()\ng{last}() }}", 40),
        NODES,
    ),
    "a long number": (op(f"y[i] = {'9' * 100_000}"), "does not fit"),
    "a long name": (op(f"y[i] = {'n' * 100_000}"), "unknown name"),
}


@pytest.fixture(scope="module")
def outcomes():
    done = subprocess.run(
        [sys.executable, "-c", CHECKER],
        input=json.dumps({name: text for name, (text, _) in CASES.items()}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=Path(__file__).parents[2],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_limit(outcomes, name):
    message, seconds = outcomes[name]
    assert CASES[name][1] in message.partition("\n")[0]
    assert len(message) < 2000
    assert seconds < 10
