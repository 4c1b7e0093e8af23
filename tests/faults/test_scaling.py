"""Compile time grows about linearly. `pytest -s` shows the times, which include the C compiler's."""

import gc
import resource
import time

import numpy as np
import pytest

import qcc

X = np.linspace(-1, 1, 120, dtype=np.float32).reshape(3, 40)


def statements(count):
    """In each five, a row's maximum, and four pointwise steps that depend on it."""
    lines = ["v0[t, h] = x[t, h]"]
    for n in range(1, count - 1):
        if n % 5 == 1:
            lines.append(f"v{n}[t] = max[h](abs(v{n - 1}[t, h])) + {n}")
        elif n % 5 == 2:
            lines.append(f"v{n}[t, h] = v{n - 2}[t, h] / v{n - 1}[t]")
        else:
            lines.append(f"v{n}[t, h] = v{n - 1}[t, h] * {n} + x[t, h]")
    lines.append(f"y[t, h] = v{count - 2}[t, h]")
    return "op f(x: f32[T, H]) -> (y: f32[T, H]) {\n" + "\n".join(lines) + "\n}\n"


def updates(count):
    lines = [f"y[{n % 3}, {n % 40}] = y[{n % 2}, {n % 37}] + {n}" for n in range(count)]
    return "op f(x: f32[T, H]) -> (y: f32[T, H]) {\ny[t, h] = x[t, h]\n" + "\n".join(lines) + "\n}\n"


def gathers(count):
    lines = [f"a{n + 1}[h] = a{n}[a{n}[h]]" for n in range(count)]
    lines = ["a0[h] = i64(x[0, h] * 99) % H", *lines, f"y[t, h] = x[t, a{count}[h]]"]
    return "op f(x: f32[T, H]) -> (y: f32[T, H]) {\n" + "\n".join(lines) + "\n}\n"


def ops(count):
    return "".join(statements(5).replace("op f", f"op f{'_' * bool(n)}{n or ''}") for n in range(count))


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime


def first_call(text):
    gc.collect()
    start = cpu_seconds()
    op = qcc.compile(text, threads=1).f
    y = op(X)
    seconds = cpu_seconds() - start
    assert y.tobytes() == op.interpret(X).tobytes()
    return seconds


@pytest.mark.parametrize("program", [statements, updates, gathers, ops])
def test_ten_times_the_text_takes_about_ten_times_as_long_at_most(builds, program):
    first_call(statements(5))  # imports the passes
    few, many = first_call(program(20)), first_call(program(200))
    print(f"\n20 {program.__name__}: {few:.2f} s; 200: {many:.2f} s")
    assert many < 20 * few
    assert [source.count("_run(") for source in builds] == [1, 1, 1]
