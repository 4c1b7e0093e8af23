"""Loops and accumulating updates, compiled."""

from pathlib import Path

import numpy as np
import pytest

import qcc
from qcc.cli import main
from qcc.frontend import parse
from qcc.ir.interpreter import evaluate
from qcc.ir.storage import code_dtype
from qcc.passes.schedule.record import Gemm, Group, Prepack, Rounds, records_in, temporaries_of
from tests.passes.planning import compiled

FILE = Path(__file__).with_name("loops.q")
NAMES = [line[3:].partition("(")[0] for line in FILE.read_text().splitlines() if line.startswith("op ")]


def outputs(function, arguments):
    arguments = [array.copy() for array in arguments]
    results = function(*arguments)
    results = () if results is None else results if isinstance(results, tuple) else (results,)
    return [np.asarray(array).tobytes() for array in (*results, *arguments)]


@pytest.mark.parametrize("name", NAMES)
def test_every_size_gives_the_interpreters_bits(name):
    op, random = qcc.load(FILE)[name], np.random.default_rng(0)
    params = parse(FILE.read_text()).instantiate(name).params
    for t, n in ((0, 4), (3, 0), (1, 2), (19, 38), (531, 70)):
        shapes = [[evaluate(size, {"T": t, "N": n}) for size in param.shape] for param in params]
        arguments = [
            (random.standard_normal(shape) * 3).astype(np.int8 if param.type.bits == 8 else np.float32)
            for param, shape in zip(params, shapes, strict=True)
        ]
        arguments = [array.view(code_dtype(p.type)) for array, p in zip(arguments, params, strict=True)]
        assert outputs(op, arguments) == outputs(op.interpret, arguments), (t, n)


def records(name, kind):
    phases = compiled(FILE, name, "avx2").schedule.run.phases
    return [record for record in records_in(*phases) if isinstance(record, kind)]


@pytest.mark.parametrize("name", ["cumsum", "decay", "feedback", "recurrent", "batched", "growing"])
def test_threads_divide_the_independent_axes_outside_the_loop(name):
    tiles = compiled(FILE, name, "avx2").schedule.run.phases[-1]
    (outermost,) = tiles.members
    assert len(tiles.axes) == (2 if name == "batched" else 1) and repr(tiles.tasks.workers) != "1"
    inside = list(records_in(outermost))
    assert all(repr(r.tasks.workers) == "1" for r in inside if isinstance(r, Group) and r.tasks)
    assert all(repr(r.workers) == "1" for r in inside if isinstance(r, Gemm))


@pytest.mark.parametrize("name", ["cumsum", "decay"])
def test_a_round_that_reads_other_elements_than_it_writes_copies_nothing(name):
    (rounds,) = records(name, Rounds)
    assert [tensor.name for tensor in temporaries_of(rounds)] == ["y"]


def test_a_product_in_a_round_is_a_gemm():
    assert len(records("feedback", Gemm)) == len(records("recurrent", Gemm)) == 1


def test_butterflies_are_unrolled_into_one_fused_row():
    (group,) = compiled(FILE, "butterflies", "avx2").schedule.run.phases
    assert [tensor.name for tensor in temporaries_of(group)] == ["y"]


FAILING = {
    "the index": "for i in 0..N + 1 {\n y[i] = y[i] + 1\n }",
    "an input": "for i in 0..N {\n y[i] = 7\n y[at[i]] += 1\n }",
    "the state": "p = 0\n for i in 0..N {\n y[p] = 5\n p += at[i]\n }",
    "a bound": "y[n] = 1\n for i in at[0] - 2..N {\n y[i] = 2\n }",
    "a range": "for i in 0..N {\n y[k in i..i + 2] = 3\n }",
    "a term": "y[at[i]] += 1",
    "a sum": "for i in 0..N {\n y[i] = sum[k in 0..i](y[k] | 1 << 30)\n }",
    "a callee": "for i in 0..N {\n y[i] = 9\n _small(i)\n }",
}


@pytest.mark.parametrize("cause", FAILING)
def test_an_error_in_a_late_round_comes_before_any_output_changes(cause):
    callee = "op _small(v: i64) {\n require v < 3\n}\n"
    op = qcc.compile(f"{callee}op f(at: i32[N], inout y: i32[N]) {{\n {FAILING[cause]} \n}}").f
    for function in (op, op.interpret):
        y = np.zeros(4, np.int32)
        with pytest.raises(qcc.BoundsError):
            function(np.array([1, 1, 2, 4], np.int32), y)
        assert not y.any()


def test_a_nan_that_terms_add_up_to_has_the_defined_bits():
    op = qcc.compile("""op f(x: f32[N], at: i32[N]) -> (bits: u32[2]) {
        total[b in 0..2] = 0.0
        total[at[i]] += x[i]
        bits[b] = bitcast(u32, total[b])
    }""").f
    x, at = np.array([np.inf, -np.inf, 1], np.float32), np.array([0, 0, 1], np.int32)
    assert op(x, at).tolist() == op.interpret(x, at).tolist() == [0x7FC00000, 0x3F800000]


def test_bound_weights_are_packed_once_and_not_in_each_round():
    schedule = compiled(FILE, "recurrent", "avx2", bound=["w"]).schedule
    assert [type(phase) for phase in schedule.prepare.phases] == [Prepack] and not schedule.copies
    op, random = qcc.load(FILE).recurrent, np.random.default_rng(0)
    w = random.standard_normal((37, 37), np.float32)
    for rows in (1, 30):
        x = random.standard_normal((5, rows, 37), np.float32)
        assert op.bind(w=w)(x).tobytes() == op.interpret(x, w).tobytes()


def test_a_loop_with_no_rounds_reads_none_of_its_sizes():
    text = "op f(inout y: f32[T], n: i64[N]) { for i in 0..N { y[t in 0..n[0x100_0000_0000]] += 1 } }"
    op = qcc.compile(text).f
    op(y := np.zeros(3, np.float32), np.zeros(0, np.int64))
    assert not y.any()


def test_a_compiled_folder_runs_loops(tmp_path):
    assert main(["compile", str(FILE), "-o", str(tmp_path)]) == 0
    folder, x = qcc.load(tmp_path), np.arange(40, dtype=np.uint8).reshape(4, 10) // 7
    assert (folder.cumsum_in_c(np.float32(x)) == x.cumsum(1)).all()
    assert (folder.histogram_in_c(x.ravel()) == np.bincount(x.ravel(), minlength=256)).all()
