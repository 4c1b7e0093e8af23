"""Each example op gives the interpreter's bits: on each target, on 1 and 2 threads, bound and not."""

import functools
from pathlib import Path

import numpy as np
import pytest

import qcc
from tests.examples.cases import CASES
from tests.targets import runnable
from tests.tasks import tasks_taken

EXAMPLES = Path(__file__).parents[2] / "examples"
TARGETS = ("generic", "avx2", "avx512", "avx512vnni")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)


def targets_of(case):
    """The ops of rows.q have no dots, so VNNI changes none of their loops."""
    return [target for target in TARGETS if (case.file, target) != ("rows.q", "avx512")]


def load(case, target, threads):
    return qcc.load(EXAMPLES / case.file, target=runnable(target), threads=threads)


def outputs(op, arguments):
    """The results and what was updated in place, with all NaNs as one."""
    updated = {name: arguments[name].copy() for name in arguments.keys() & {"y", "cache"}}
    results = op(**{**arguments, **updated})
    arrays = [*updated.values(), *(results if isinstance(results, tuple) else [results] * (not updated))]
    bits = [array.view(f"u{array.itemsize}").astype(np.int64) for array in arrays]
    return [
        np.where(np.isnan(array.astype(np.float32)), -1, codes)
        for array, codes in zip(arrays, bits, strict=True)
    ]


def assert_same(found, expected, place):
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, place, strict=True)


def test_every_op_has_a_case():
    for file in ("rows.q", "matmuls.q"):
        assert set(qcc.load(EXAMPLES / file)) == {case.op for case in CASES if case.file == file}


@each_case
def test_kernels_equal_the_interpreter(case):
    ops = {
        (target, threads): load(case, target, threads)[case.op]
        for target in targets_of(case)
        for threads in (1, 2)
    }
    for seed, sizes in enumerate(case.sizes()):
        arguments = case.make(np.random.default_rng(seed), *sizes)
        fixed = {name: arguments[name] for name in case.bound}
        rest = {name: value for name, value in arguments.items() if name not in fixed}
        expected = outputs(ops["generic", 1].interpret, arguments)
        for (target, threads), op in ops.items():
            place = f"sizes {sizes} on {target} with {threads} threads"
            assert_same(outputs(op, arguments), expected, place)
            assert_same(outputs(op.bind(**fixed, **case.statics), rest), expected, f"{place}, bound")


@each_case
def test_the_large_case_is_threaded_and_its_tasks_may_run_in_any_order(case):
    arguments = case.make(np.random.default_rng(0), *case.large[0])
    for target in targets_of(case):
        ops = load(case, target, 2)
        call = functools.partial(outputs, ops[case.op], arguments)
        expected = call()
        with tasks_taken(ops, order=reversed) as phases:
            assert_same(call(), expected, target)
        assert phases, target
