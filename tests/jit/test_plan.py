"""Warm calls: which of them run no Python, and that they leak nothing."""

import pickle
import re
import sys
from random import Random

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import qcc
from qcc.ir.resources import runtime_folder
from qcc.jit import dispatch, operator

KINDS = {
    "numpy": lambda shape: np.ones(shape, np.float32),
    "ml_dtypes": lambda shape: np.ones(shape, ml_dtypes.bfloat16),
    "unpickled": lambda shape: pickle.loads(pickle.dumps(np.ones(shape, np.float32), protocol=4)),
    "torch": lambda shape: torch.ones(shape, dtype=torch.bfloat16),
}


@pytest.mark.parametrize("kind", KINDS)
def test_new_sizes_and_numbers_need_no_python(ops, general_calls, kind):
    ops.affine(KINDS[kind]((2, 3)), 0.5, shift=1)
    general_calls.clear()
    for number, shape in enumerate([(2, 3), (1, 1), (7, 40), (0, 3), (5,), (2, 3, 4), (300, 300)]):
        y = ops.affine(KINDS[kind](shape), number + 0.5, shift=-number)
        assert y.shape == shape and (y == 0.5).all()
    assert general_calls == []


def test_outputs_packed_axes_and_bound_ops_need_no_python(ops, general_calls):
    layer = ops.linear.bind(w=np.ones((2, 3), np.int8), w_scale=np.ones(2, np.float32)).bind(gain=2)
    for n in (1, 2, 5):
        general_calls.clear()
        x = np.ones(n, np.float32)
        assert ops.convert(x, Q="i4").tolist() == [0x11] * (n // 2) + [1] * (n % 2)
        assert ops.halves(np.ones((n, 2), np.float32), out=(None, x))[1].tolist() == [2] * n
        assert ops.ramp(n, 2, np.array(3, np.float32)).tolist() == [[3, 4]] * n
        assert layer(np.ones((n, 3), np.float32)).tolist() == [[6, 6]] * n
        assert n == 1 or general_calls == []


def random_view(random, memory, shape):
    """Mostly what a plan accepts. All views share `memory`, and some overlap."""
    strides, step = [0] * len(shape), random.choice([1, 1, 1, 1, 2, -1])
    axes = list(reversed(range(len(shape))))
    for axis in random.sample(axes, len(axes)) if random.random() < 0.2 else axes:
        strides[axis] = step * random.choice([1] * 12 + [0])
        step *= shape[axis] + random.choice([0, 0, 0, 1, -1])
    return as_strided(memory[random.randrange(300, 700) :], shape, [4 * stride for stride in strides])


def test_plans_agree_with_the_interpreter_on_any_views(ops, general_calls):
    def outcome(op, seed):
        random, memory = Random(seed), np.arange(1000, dtype=np.float32)
        shape = [random.choice([0, 1, 1, 2, 2, 3, 3, 3]) for _ in range(random.randint(1, 3))]
        x, out = (random_view(random, memory, shape) for _ in range(2))
        bias = random_view(random, memory, [shape[-1] + (random.random() < 0.05)])
        try:
            result = op(x, 2.0, bias, out=out if seed % 2 else None).tolist()
        except qcc.ArgumentError as error:
            result = str(error)
        return result, memory.tobytes()

    for seed in range(600):
        assert outcome(ops.affine, seed) == outcome(ops.affine.interpret, seed), seed
    assert len(general_calls) < 400


def test_plans_are_few(ops):
    for step in range(1, 40):
        ops.scalars(0, 0, step / 8)
    assert len(ops.scalars._plans) == operator._MAX_PLANS


def test_no_reference_is_lost_or_gained(ops):
    x, odd, out = np.ones((2, 4), np.float32), np.ones((2, 3), np.float32), np.empty(2, np.float32)
    ops.halves(x, out=(None, out))
    before = [sys.getrefcount(value) for value in (x, odd, out, x.dtype)]
    for _ in range(20):
        assert sys.getrefcount(ops.halves(x, out=(None, out))[0]) <= 2
        with pytest.raises(qcc.ArgumentError):
            ops.halves(odd, out=(None, out))
    assert [sys.getrefcount(value) for value in (x, odd, out, x.dtype)] == before


def test_unknown_layouts_leave_the_general_way(monkeypatch, general_calls):
    monkeypatch.setattr(operator, "dispatcher", lambda: None)
    op = qcc.compile("op f(x: f32[N]) -> (y: f32[N]) { y[n] = x[n] + 1 }", target="generic").f
    assert [op(np.float32([n])).item() for n in range(3)] == [1, 2, 3]
    assert len(general_calls) == 3


def test_python_and_c_agree_on_the_steps():
    source = re.sub(r"/\*.*?\*/", "", (runtime_folder() / "python/plan.h").read_text(), flags=re.S)
    assert re.findall(r"\w+", re.search(r"enum opcode \{(.*?)\}", source, re.S)[1]) == [
        s.name for s in dispatch.Step
    ]
    for name in ("MAX_VALUES", "MAX_SLOTS", "MAX_REGISTERS"):
        assert f"{name} = {getattr(dispatch, name)}" in source


def test_a_later_result_may_be_called_out(general_calls):
    op = qcc.compile("op f(x: i32[N]) -> (y: i32[N], out: i32[N]) {\n y[n] = x[n]\n out[n] = -x[n]\n}").f
    for number in (1, 2):
        y, out = np.zeros((2, 1), np.int32)
        op(np.int32([number]), out=(y, out))
        assert (y[0], out[0]) == (number, -number)
    assert len(general_calls) == 1


def test_a_kernel_that_runs_out_of_memory_changes_nothing():
    op = qcc.compile("""op f(inout calls: i32[1], n: i64[1]) -> (y: f32) {
        calls[i] = calls[i] + 1
        e[j in 0..n[0] * calls[0]] = exp(j)
        y = sum[j](e[j]) + max[j](e[j])
    }""").f
    calls = np.int32([0])
    assert op(calls, np.int64([1])) == 2
    with pytest.raises(MemoryError, match="workspace"):
        op(calls, np.int64([1 << 50]))
    assert calls[0] == 1
