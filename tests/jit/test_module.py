"""Modules and ops as Python objects."""

import copy
import inspect
import pickle
import pydoc

import numpy as np
import pytest

import qcc
from qcc.jit import kernels, toolchain
from qcc.jit.kernels import Request

X = np.float32([[1, 2], [3, 4]])


def test_ops_are_attributes(ops):
    assert ops.affine is ops["affine"]
    assert {"affine", "to_i8"} <= set(dir(ops))
    with pytest.raises(AttributeError, match="did you mean affine"):
        _ = ops.afine


def test_a_bad_op_is_refused_before_any_call():
    with pytest.raises(qcc.CompileError, match="<string>:1:"):
        qcc.compile("op f<X>(x: X[N]) -> (y: X[N]) { y[n] = z[n] }")


def test_a_long_check_is_remembered(empty_cache, monkeypatch):
    monkeypatch.setattr(kernels, "_SLOW_CHECK_SECONDS", -1)
    program = qcc.compile("fn f(v) = v").__kernels__.program
    monkeypatch.delattr(type(program), "check")
    assert list(qcc.compile("fn f(v) = v")) == []
    with pytest.raises(AttributeError, match="check"):
        qcc.compile("fn f(v) = v + 1")


def test_an_export_fixes_compile_time_parameters(call):
    assert call("to_i8", np.float32([1.5, 300])).tolist() == [2, 127]
    with pytest.raises(qcc.ArgumentError, match="Q is already fixed as i8"):
        call("to_i8", np.float32([1]), Q="u8")


def test_help_shows_the_signature_and_the_comment(ops):
    assert list(inspect.signature(ops.affine).parameters) == ["x", "scale", "bias", "shift", "out", "X"]
    assert str(inspect.signature(ops.convert)) == "(x, *, out=None, X=None, Q='e4m3')"
    shown = pydoc.plain(pydoc.render_doc(ops.affine))
    assert "affine(x, scale, bias=None, shift=0, *, out=None, X=None)" in shown
    assert "Scales and shifts each row." in shown
    assert "x: X[*T, H]" in shown


def test_a_pickle_needs_no_files(tmp_path):
    (tmp_path / "twice.q").write_text("fn twice(v) = 2 * v")
    (tmp_path / "main.q").write_text(
        'use "twice.q"\nop f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = twice(x[m, n]) }'
    )
    module = qcc.load(tmp_path / "main.q", threads=3)
    pickled = pickle.dumps((module, module.f))
    for path in tmp_path.iterdir():
        path.unlink()
    again, op = pickle.loads(pickled)
    assert op is again.f
    assert again.__kernels__.threads == 3
    assert op.interpret(X).tolist() == (2 * X).tolist()
    assert copy.deepcopy(op) is op


def test_a_pickle_takes_its_defaults_from_where_it_lands(monkeypatch):
    monkeypatch.setenv("QCC_NUM_THREADS", "5")
    pickled = pickle.dumps(qcc.compile("use std").rms_norm)
    monkeypatch.setenv("QCC_NUM_THREADS", "7")
    assert pickle.loads(pickled)._kernels.threads == 7


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, 1 << 40])
def test_bad_thread_counts(threads):
    with pytest.raises(qcc.ArgumentError, match="threads must be a whole number"):
        qcc.compile("", threads=threads)


def test_the_environment_gives_the_defaults(monkeypatch):
    monkeypatch.setenv("QCC_TARGET", "avx512:emulated")
    monkeypatch.setenv("QCC_NUM_THREADS", "5")
    kernels = qcc.compile("").__kernels__
    assert (kernels.target.name, kernels.target.is_emulated, kernels.context().threads) == ("avx512", True, 5)
    monkeypatch.setenv("QCC_NUM_THREADS", "many")
    with pytest.raises(qcc.ArgumentError, match="QCC_NUM_THREADS must be"):
        qcc.compile("")
    with pytest.raises(qcc.ArgumentError, match="there is no target 'avx3'"):
        qcc.compile("", target="avx3")


def test_the_default_target_is_the_best():
    assert qcc.compile("").__kernels__.target.name == qcc.targets()[0]
    assert qcc.targets()[-1] == "generic"


def test_many_instances_in_one_file(monkeypatch):
    module = qcc.compile(
        "op f<K = 1>(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] * K }", target="generic"
    )
    kernels = module.__kernels__
    kernels.precompile([Request(kernels.instance("f", statics)) for statics in ({}, {"K": 2}, {"K": 3})])
    assert len({entry.library for entry in kernels.entries.values()}) == 1
    monkeypatch.delattr(toolchain.Compiler, "workshop")
    assert [module.f(X, K=k)[0, 0] for k in (1, 2, 3)] == [1, 2, 3]
    assert len(kernels.entries) == 3
