"""Loops, tasks, outlined functions, buffers, constants and awkward names."""

import numpy as np

from qcc.ir import loops
from qcc.ir.expr import cast, const, where
from qcc.ir.types import F32, I8, I32, I64, U16
from tests.codegen.building import DTYPES, Case, buffers_for, get, kernel, length, loop, put, random_bits

AWKWARD_NAMES = (
    *("int", "linux", "NULL", "INT32_MAX", "int64_t", "__LINE__", "_Bool", "L_tmpnam"),
    *("context", "kept", "closure", "task", "done", "status", "shared", "mode"),
    *("qcc_enter", "vec_i32", "QCC_AT", "names_run", "names_run_body"),
    *("v", "v", "v_2", "", "2x", "größe", "a;b", "x" * 999),
)
AWKWARD_TEXTS = (
    "*/ return 9; /*",
    "/*/",
    "ends in \\",
    "ends in ??/",
    "a\n#error b\r#error c",
    "\0\u202e\ud800",
)


def _names():
    """As variables, buffers and functions, which a task takes from outside."""
    expected = np.arange(len(AWKWARD_NAMES), dtype=np.int64) + len(AWKWARD_NAMES)
    (out,) = buffers_for(expected)
    body, outlines = [*map(loops.Comment, AWKWARD_TEXTS)], []
    for number, name in enumerate(AWKWARD_NAMES):
        variable, view = loops.Variable(name, I64), loops.Buffer(name, I64)
        body += [loops.Let(variable, length(0) + number), loops.Argument(view, 0)]
        outlines.append(loops.Outline(name, (put(view, number, variable.expr),)))
    task, worker = loops.Variable("int", I64), loops.Variable("int", I64)
    once = loops.If(task.expr < 1, tuple(outlines))
    body.append(loops.Parallel("main", task, worker, const(2), const(2), (once,)))
    return Case(kernel([out], *body), [expected * 0], expected)


def _constants(type_):
    edges = {
        F32: np.uint32([0, 1, 0x7FFFFF, 0x800000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000, 0x3DCCCCCD]),
        I32: np.uint32([0, 1, 0x7FFFFFFF, 5000]),
        I64: np.uint64([0, 1 << 31, 1 << 32, (1 << 63) - 1]),
    }[type_]
    edges = np.concatenate([edges, edges | 1 << type_.bits - 1, random_bits(edges.dtype, 40)])
    expected = edges.view(DTYPES[type_])
    (out,) = buffers_for(expected)
    body = [put(out, at, const(value, type_)) for at, value in enumerate(expected)]
    return Case(kernel([out], *body), [np.ones_like(expected)], expected, keeps_nans=False)


def _small_literals_of_i64():
    """In C they would be `int`s."""
    expected = np.int64([1 << 40, 10**10, 10**10, 1 << 31, 1 << 35])
    (out,) = buffers_for(expected)
    chosen = where(length(0) > 0, const(100000), const(1))
    values = const(1) << length(0) * 8, const(100000) * 100000, chosen * chosen, -const(-(1 << 31))
    body = [put(out, at, value) for at, value in enumerate([*values, const(1 << 30) + (1 << 35) - (1 << 30)])]
    return Case(kernel([out], *body), [expected * 0], expected)


def _tables():
    numbers, floats = np.int8([-128, 5, 127]), np.float32([0.1, -0.0, np.inf])
    expected = np.concatenate([np.float32(numbers), floats])
    (out,), small, real = buffers_for(expected), loops.Buffer("table", I8), loops.Buffer("table", F32)
    tables = (small, tuple(numbers.tolist())), (real, tuple(floats.view(np.uint32).tolist()))
    copy = loop(
        length(0) // 2, lambda i: [put(out, i, cast(F32, get(small, i))), put(out, i + 3, get(real, i))]
    )
    return Case(
        kernel([out], loops.Outline("copy", (copy,)), tables=tables), [np.ones_like(expected)], expected
    )


def _branches():
    """Counts the steps of Collatz's sequence, whose condition needs a temporary on each turn."""
    starts, expected = np.int64([1, 6, 27]), np.int64([0, 8, 111])
    source, out = buffers = buffers_for(starts, expected)
    n, steps = loops.Variable("a_rather_long_name", I64), loops.Variable("steps", I64)
    odd = loops.If(n.expr % 2 > 0, (loops.Assign(n, n.expr * 6 + 2),))
    halve = loops.Assign(n, n.expr // 2)
    square = n.expr * n.expr
    turns = loops.While(square + square > 2, (odd, halve, loops.Assign(steps, steps.expr + 1)))

    def count(i):
        yield from (loops.Let(n, get(source, i), mutable=True), loops.Let(steps, const(0), mutable=True))
        yield from (turns, put(out, i, steps.expr))

    return Case(kernel(buffers, loop(length(0), count)), [starts, expected * 0], expected)


def _tasks(lanes):
    """Each halves subnormals, which the wrong mode would flush, through its worker's part of a workspace."""
    values = (np.arange(9 * lanes, dtype=np.uint32) * 3).view(np.float32).reshape(9, lanes)
    source, out = buffers = buffers_for(values, values)
    task, worker, half = loops.Variable("t", I64), loops.Variable("w", I64), loops.Variable("half", F32, True)
    scratch, mine = loops.Buffer("scratch", F32), worker.expr * lanes
    threads = loops.setting(loops.Setting("threads"))
    body = (
        loops.Prefetch(source, task.expr * 10**6),
        loops.Prefetch(source, -task.expr),
        put(scratch, mine, get(source, task.expr * lanes, vector=True) * half.expr, vector=True),
        put(out, task.expr * lanes, get(scratch, mine, vector=True), vector=True),
    )
    run = (
        loops.Allocate(scratch, (threads, const(lanes))),
        loops.Let(half, const(0.5, F32)),
        loops.Parallel("none", task, worker, const(0), threads, (put(out, 10**6, const(0, F32)),)),
        loops.Parallel("halve", task, worker, length(0), const(100), body),
    )
    return Case(kernel(buffers, *run), [values, np.ones_like(values)], values * np.float32(0.5))


def _kept_and_cleared():
    values = np.arange(1, 9, dtype=np.uint16)
    expected = np.uint16([1, 0, 0, 4, 5, 0, 7, 8])
    source, out = buffers = buffers_for(values, expected)
    kept, local = loops.Buffer("kept", U16), loops.Buffer("local", U16)
    prepare = (
        loops.Allocate(kept, (length(0),), kept_slot=1),
        loop(8, lambda i: [put(kept, i, get(source, i))]),
    )
    run = (
        loops.Argument(kept, 1, kept=True),
        loops.Local(local, 8),
        loop(8, lambda i: [put(local, i, get(kept, i))]),
        *(loops.Clear(local, const(at), count) for at, count in ((1, length(0) - 6), (5, const(1)))),
        *(loops.Clear(local, const(3), count) for count in (const(0), const(-1), -length(0))),
        loop(8, lambda i: [put(out, i, get(local, i))]),
    )
    return Case(kernel(buffers, *run, prepare=prepare, kept_slots=2), [values, values * 0], expected)


def control_cases(lanes):
    return {
        "names": _names(),
        **{f"constants_{type_}": _constants(type_) for type_ in (I32, I64, F32)},
        "small_literals": _small_literals_of_i64(),
        "tables": _tables(),
        "branches": _branches(),
        "tasks": _tasks(lanes),
        "kept": _kept_and_cleared(),
    }
