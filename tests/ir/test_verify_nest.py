"""Each rule of the nest's verifier can fail."""

from dataclasses import replace

import pytest

from qcc.ir import loops, nest
from qcc.ir.expr import ONE, TRUE, ZERO, Expr, Fold, Kind, const, dim, index, load, reduce
from qcc.ir.loops import Buffer
from qcc.ir.nest import Jam, Let, Place, Reduce, Span, Store, Strategy, View, symbol
from qcc.ir.types import F32, I32
from qcc.ir.verify_nest import InvalidNestError, verify_nest
from tests.ir.building import tensor
from tests.ir.nests import COPY, X_DATA, N, X, Y, loop, n, program_of, vector_loop

s, TASK, k, SCRATCH = symbol("s"), symbol("task"), index("k", 0, N), Buffer("scratch", I32)
along = Expr.new_index("k", ZERO, N, Strategy(is_vector=True))
SUM, VECTOR_SUM = (reduce("sum", over, load(X, over)) for over in (k, along))


def tasks(*body):
    return nest.Parallel("y", TASK, symbol("worker"), N, ONE, body)


def first(value):
    return Store(Y, (ZERO,), value)


BROKEN = [
    ("nothing binds n", [COPY]),
    ("nothing binds n", [loop(COPY), COPY]),
    ("nothing binds M", [loop(over=index("m", 0, dim("M")))]),
    ("nothing binds M", [first(reduce("sum", index("m", 0, dim("M")), const(1, I32)))]),
    ("nothing binds s", [nest.If(TRUE, (Let(s, N),)), first(load(X, s))]),
    ("nothing binds s", [Place(X, View(X_DATA, I32, (s,))), loop(COPY)]),
    ("nothing binds s", [nest.While(symbol("first"), Span(ZERO, N), s)]),
    ("s is defined twice", [Let(s, N), Let(s, N)]),
    ("1 is not a name", [nest.Bind(ONE, N)]),
    ("N is not an index", [loop(over=N)]),
    ("z has no view", [first(load(nest.alias(tensor("z", I32), I32)))]),
    ("scratch is not declared", [Place(Y, View(SCRATCH, I32, (ONE,))), loop(COPY)]),
    ("scratch is not declared", [loop(loops.Local(SCRATCH, 4)), loops.Clear(SCRATCH, ZERO, ONE)]),
    ("scratch has no slot", [loops.Argument(SCRATCH, 2)]),
    ("scratch has no slot", [loops.Allocate(SCRATCH, (N,), 1)]),
    ("wrong rank", [Place(X, View(X_DATA, I32, ()))]),
    ("wrong element", [Place(X, View(X_DATA, F32, (ONE,)))]),
    ("bad subscripts for y", [Store(Y, (), SUM)]),
    ("y is i32, but is given f32", [first(const(1, F32))]),
    ("x cannot be written", [Store(X, (ZERO,), SUM)]),
    ("all tasks store to the same elements of y", [tasks(loop(COPY))]),
    ("N is not of the type bool", [nest.If(N)]),
    ("types do not agree", [first(load(X))]),
    ("types do not agree", [first(Expr(Kind.FOLD, I32, (k, ZERO, SUM, SUM), Fold()))]),
    ("types do not agree", [first(loops.splat(SUM))]),
    ("no failure has the status 2", [loops.Fail(2)]),
    ("holds a Fail", [tasks(nest.If(TRUE, (loops.Fail(1),)))]),
    ("holds a Fail", [nest.Outline("f", (loops.Fail(1),))]),
    ("holds a Allocate", [tasks(loops.Allocate(SCRATCH, (N,)))]),
    ("inside a task", [tasks(loop(tasks()))]),
    ("a vector loop holds a For", [vector_loop(loop(loop(COPY, over=k), over=index("j", 0, N)))]),
    ("a vector loop holds a Clear", [vector_loop(loops.Clear(X_DATA, ZERO, ONE))]),
    ("differs between lanes", [vector_loop(nest.If(n < 3, (COPY,)))]),
    ("differs between lanes or copies", [Jam(({s: ONE},), (vector_loop(COPY, span=Span(ZERO, s)),))]),
    ("a jam has 2 statements", [Jam(({n: ONE},), (COPY, COPY))]),
    ("a jam has 0 statements", [Jam(({n: ONE},))]),
    ("a jam holds a jam", [Jam(({s: ONE},), (Jam(({n: ONE},), (COPY,)),))]),
    ("a jam holds a Outline", [Jam(({n: ONE},), (nest.Outline("f", (COPY,)),))]),
    ("bind different indices", [Jam(({n: ONE}, {s: ONE}), (COPY,))]),
    ("not a dot or a sum", [vector_loop(Reduce(Y, (n,), load(X, n)))]),
    ("one axis of lanes", [Reduce(Y, (ZERO,), SUM)]),
    ("one axis of lanes", [vector_loop(Reduce(Y, (n,), VECTOR_SUM))]),
    ("cut into parts", [Reduce(Y, (ZERO,), VECTOR_SUM, Span(ZERO, ONE))]),
    ("outside a vector loop", [nest.Accumulate(SUM)]),
    ("nothing stores the total", [vector_loop(nest.Accumulate(SUM))]),
    ("still to be peeled", [loop(COPY, peel=ONE)]),
]


@pytest.mark.parametrize(("complaint", "body"), BROKEN, ids=[complaint for complaint, _ in BROKEN])
def test_a_broken_nest_is_refused(complaint, body):
    with pytest.raises(InvalidNestError, match=complaint):
        verify_nest(program_of(*body), is_peeled=True)


def test_a_sound_nest_passes_and_its_functions_share_no_names():
    program = program_of(
        loops.Allocate(SCRATCH, (N,)),
        tasks(Jam(({s: 2 * TASK}, {s: 2 * TASK + 1}), (vector_loop(Reduce(Y, (n + s,), SUM)),))),
        vector_loop(COPY, nest.Accumulate(SUM), peel=ONE),
        first(SUM),
    )
    verify_nest(program)
    with pytest.raises(InvalidNestError, match="nothing binds N"):
        verify_nest(replace(program, prepare=program.run, run=(loop(),)))
