from qcc.ir import loops, nest
from qcc.ir.expr import ONE, ZERO, const, index, load, reduce
from qcc.ir.nest_printer import format_loops
from qcc.ir.types import I32, I64, U8
from tests.ir.nests import COPY, X_DATA, Y_DATA, N, X, Y, loop, n, program_of, vector_loop


def test_a_nest_reads_as_pseudo_code():
    task, worker, other, k = nest.symbol("task"), nest.symbol("worker"), index("n", 0, 4), index("k", 0, N)
    total = nest.Reduce(Y, (other,), reduce("sum", k, load(X, k)), nest.Span(ONE, N), task > 0)
    tasks = (
        vector_loop(loops.Prefetch(X_DATA, n + 64), COPY, span=nest.Span(task, N)),
        nest.Jam(({other: ZERO}, {other: n}), (total,)),
        loop(nest.Store(nest.alias(Y, U8), (n,), load(nest.alias(X, U8), n, guarded=True)), peel=N // 4),
    )
    program = program_of(
        nest.If(N > 9, (loops.Fail(1),)),
        loops.Clear(Y_DATA, ZERO, N),
        nest.Parallel("y", task, worker, N, const(2), tasks),
    )
    assert format_loops(program).splitlines() == [
        "run:",
        "    @x: i32 = argument 0",
        "    @y: i32 = argument 1",
        "    view x: i32 at @x, strides (stride(0, 0))",
        "    view y: i32 at @y, strides (1)",
        "    bind N = shape(0, 0)",
        "    if 9 < N:",
        "        fail 1  # too long",
        "    clear(@y, 0, N)",
        "    parallel for task in 0..N on worker in 0..2:",
        "        vector for n in task..N; 1 vector a step:",
        "            prefetch @x[n + 64] to L2",
        "            y[n] = x[n]",
        "        jam n'1 = (0, n):",
        "            y[n'1] = sum[k in 0..N](x[k]); steps 1..N; resumes if 0 < task",
        "        for n in 0..N; peel at N // 4:",
        "            y<u8>[n] = x<u8>?[n]",
    ]


def test_vector_loops_tell_their_variables_apart():
    at, first, second = loops.Variable("n", I64), *(loops.Variable("v", I32, True) for _ in range(2))
    source, target = (loops.MemoryAccess(buffer, I32, True) for buffer in (X_DATA, Y_DATA))
    body = (
        loops.Let(first, loops.read(source, at.expr)),
        loops.Let(second, first.expr, mutable=True),
        loops.Assign(second, second.expr + first.expr),
        loops.Write(target, at.expr, second.expr, const(3)),
    )
    kernel = loops.Kernel(
        program_of().op, (loops.For(at, ZERO, ONE, body),), (loops.StoreFence(),), 0, (), ()
    )
    assert format_loops(kernel).splitlines() == [
        "prepare:",
        "    store_fence()",
        "run:",
        "    for n in 0..1:",
        "        let v: vector i32 = read<vector i32>(@x, n)",
        "        var v'1: vector i32 = v",
        "        v'1 = v'1 + v",
        "        write<vector i32>(@y, n, v'1); lanes 0..3",
    ]
