"""The interpreter of loop nests, on nests written by hand."""

import numpy as np
import pytest

from qcc.ir import loops, nest
from qcc.ir.expr import ONE, ZERO, Expr, Fold, Kind, bitcast, cast, const, from_code, index, intrinsic, load
from qcc.ir.interpreter.buffers import NestError, Pointer
from qcc.ir.interpreter.nests import OUT_OF_MEMORY, Context, Descriptor, NestInterpreter, OutOfSteps
from qcc.ir.loops import Buffer, Setting, setting
from qcc.ir.machine import DotInstruction, Machine
from qcc.ir.nest import Place, Span, Store, View, symbol
from qcc.ir.types import BUILTIN_TYPES, F32, I32, U8
from qcc.ir.verify_nest import verify_nest
from tests.ir.nests import COPY, X_DATA, Y_DATA, N, X, Y, loop, n, program_of, vector_loop

DOTS = (
    DotInstruction("bytes", 8, (0, 255), (-128, 127), 1, widen="widen"),
    DotInstruction("halves", 16, (-32768, 32767), (-32768, 32767), 1),
)
MACHINE, SCRATCH = Machine("small", 4, 16, DOTS, bf16_dot="pairs"), Buffer("scratch", I32)


def run(*body, x=(1, 2, 3, 4), stride=1, kept=None, steps=1000, **context):
    """Return `y`, or the status if that is not zero."""
    program, x = program_of(*body), np.array(x, np.int64).astype(np.int32)
    verify_nest(program)
    y, start = np.zeros_like(x), x.nbytes - 4 if stride < 0 else 0
    descriptors = {
        0: Descriptor(Pointer(x.view(np.uint8), start), x.shape, [stride]),
        1: Descriptor(Pointer(y.view(np.uint8)), y.shape, [1]),
    }
    interpreter = NestInterpreter(MACHINE, steps)
    return (
        interpreter.call(program.run, Context(**context), descriptors, {} if kept is None else kept)
        or y.tolist()
    )


def test_loads_follow_strides_aliases_and_guards():
    assert run(vector_loop(COPY), stride=-1) == run(loop(COPY), stride=-1) == [4, 3, 2, 1]
    assert run(vector_loop(Store(Y, (n,), load(X, n + 2, guarded=True)))) == [3, 4, 0, 0]
    assert run(vector_loop(Store(Y, (n,), cast(I32, load(nest.alias(X, U8), n)))), x=[0x1FE]) == [0xFE]


@pytest.mark.parametrize(
    ("complaint", "statement"),
    [
        ("read of x is outside", vector_loop(Store(Y, (n,), load(X, n + 1)))),
        ("read of x is outside", nest.If(load(X, -1) > 0)),
        ("write of y is outside", loop(Store(Y, (n - 1,), load(X, n)))),
        ("write of y is outside", loops.Clear(Y_DATA, ONE, N)),
        ("read of x is outside", loops.Transpose(Y_DATA, ZERO, ZERO, X_DATA, ZERO, ONE)),
        ("cuts a step", vector_loop(COPY, span=Span(ZERO, const(3)))),
        ("does not advance", nest.While(symbol("first"), Span(ZERO, N), ZERO)),
        ("asks for 4 workers", nest.Parallel("y", symbol("task"), symbol("worker"), N, N)),
    ],
)
def test_what_the_c_must_not_do_is_an_error(complaint, statement):
    with pytest.raises(NestError, match=complaint):
        run(statement)


def test_statuses_and_the_limit_on_steps():
    assert run(nest.If(setting(Setting("l2_bytes")) < 9, (loops.Fail(1),)), l2_bytes=8) == 1
    assert run(loops.Allocate(SCRATCH, (N, const(1 << 62)))) == OUT_OF_MEMORY
    with pytest.raises(OutOfSteps):
        run(loop(COPY), steps=8)


def test_fresh_memory_is_poisoned_and_kept_memory_lasts():
    kept, view = {}, View(SCRATCH, I32, (ONE,))
    assert all(run(loops.Local(SCRATCH, 4), Place(X, view), loop(COPY)))
    run(loops.Allocate(SCRATCH, (N,), 0), Place(Y, view), loop(COPY), x=[5, 6], kept=kept)
    assert run(loops.Argument(SCRATCH, 0, kept=True), Place(X, view), loop(COPY), x=[0, 0], kept=kept) == [
        5,
        6,
    ]


def test_tasks_come_in_any_order_on_any_worker():
    task, worker = symbol("task"), symbol("worker")
    body = (Store(Y, (worker,), cast(I32, task + 1)),)
    lasts = [run(nest.Parallel("y", task, worker, N, const(2), body), threads=2, seed=s) for s in range(30)]
    first, second, *others = (set(column) - {0} for column in zip(*lasts, strict=True))
    assert first == second == {1, 2, 3, 4} and not any(others)


def test_blocks_are_transposed():
    x = np.arange(1, 17).reshape(4, 4)
    assert run(loops.Transpose(Y_DATA, ZERO, const(4), X_DATA, ZERO, const(4)), x=x.flat) == list(x.T.flat)
    part = run(loops.PartialTranspose(Y_DATA, X_DATA, ONE, const(4), const(2), const(3)), x=x.flat)
    assert part == [2, 6, 0, 0, 3, 7, 0, 0, 4, 8, 0, 0, 0, 0, 0, 0]


def fold(name, start, *operands):
    return Expr(Kind.FOLD, start.type, (index("k", 0, 2), start, *operands), Fold(name))


def words(*values):
    return [const(value, I32) for value in values]


E4M3 = from_code(BUILTIN_TYPES["e4m3"], const(0, I32))
MEANINGS = [
    (intrinsic("shift_right_unsigned", I32, *words(-1, 4)), 0x0FFFFFFF),
    (intrinsic("shift_right_unsigned", I32, *words(-7, 0)), -7),
    (intrinsic("spread_bytes", I32, *words(0xFE81)), 0x00FE0081),
    (intrinsic("lookup_bytes", I32, *words(0x0F000609, 0xA0, 0xB10000, 0xC200, 0xD3000000)), 0xD3A0B1C2),
    (intrinsic(nest.ZIP_BYTES, I32, ZERO, *words(1, -1, 3, 4)), 0x0403FF01),
    (intrinsic("decoded_pair", I32, *words(0xC0380000, 1), E4M3), 0x3F80C000),
    (intrinsic("halves", I32, *words(100, 0xFFFF0002, 0x00030005)), 107),
    (fold("bytes", *words(0x7FFFFFFF, 0x02FF, 0xFF7F)), 0x7FFFFFFF + 2 * (255 * 127 - 2)),
    (bitcast(I32, fold(None, *(const(value, F32) for value in (-0.0, -0.0, 1)))), 0x80000000),
    # Each step adds 2^24 and then 1, which is lost. In the other order, the first 1 would count.
    (cast(I32, fold("pairs", const(1, F32), *words(0x4B803F80, 0x3F803F80))), 1 << 25),
    (cast(I32, fold("pairs", const(1, F32), *words(0x3F804B80, 0x3F803F80))), (1 << 25) + 4),
]


@pytest.mark.parametrize(("value", "wanted"), MEANINGS, ids=lambda part: str(part)[:20])
def test_intrinsics_and_folds(value, wanted):
    assert run(Store(Y, (ZERO,), value))[0] == const(wanted, I32).value
