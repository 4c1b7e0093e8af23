"""Ops as custom ops: their schemas, the shapes of their results, and compiled graphs."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import qcc
from qcc.torch import custom_op


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def same(ours, expected):
    ours, expected = ((value if isinstance(value, tuple) else (value,)) for value in (ours, expected))
    return all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))
        for a, b in zip(ours, expected, strict=True)
    )


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


CALLS = {
    "leading axes": lambda: ("gate", (normal(2, 3, 20),), {}),
    "a packed result": lambda: (
        "gate",
        (normal(3, 14, dtype=torch.bfloat16), normal(7), 0.5),
        {"Q": "i4", "B": 4},
    ),
    "no result": lambda: ("append", (normal(5, 4).half(), torch.tensor([3, -1]), normal(2, 4)), {}),
    "a result and an update": lambda: ("accumulate", (normal(4), normal(3, 4)), {}),
    "sizes from scalars": lambda: ("repeat", (normal(4), None, 2), {}),
    "a default that caps a size": lambda: ("repeat", (normal(4), 1.5, 5), {}),
    "no tensor": lambda: ("ramp", (5,), {}),
    "a size that is no polynomial": lambda: ("halve", (normal(13), 2), {}),
}


@pytest.mark.parametrize("case", CALLS)
def test_opcheck_passes(ops, case):
    name, args, kwargs = CALLS[case]()
    assert set(torch.library.opcheck(custom_op(ops[name]), args, kwargs).values()) == {"SUCCESS"}


@pytest.mark.parametrize("statics", [{}, {"Q": "e4m3", "B": 3}, {"Q": "e3m4"}, {"Q": "e2m1"}, {"Q": "e3m2"}])
@pytest.mark.parametrize("shape", [(10,), (0, 6), (2, 3, 18)])
def test_meta_tensors_get_the_interpreters_shapes_and_dtypes(ops, statics, shape):
    x = normal(*shape, dtype=torch.float16)
    predicted = custom_op(ops.gate)(x.to("meta"), **statics)
    expected = ops.gate.interpret(x, **statics)
    assert [(t.shape, t.dtype, t.device.type) for t in predicted] == [
        (t.shape, t.dtype, "meta") for t in expected
    ]


def test_one_graph_serves_every_size(ops):
    gate, repeat = custom_op(ops.gate), custom_op(ops.repeat)

    def step(x):
        y, scale = gate(x + 1)
        return y, scale * 2, repeat(x[0, 0], None, x.shape[0])

    counter = CompileCounterWithBackend("aot_eager")
    graph = compiled(step, counter, dynamic=True)
    for x in (normal(2, 3, 36), normal(5, 7, 52)):
        y, scale = ops.gate.interpret(x + 1)
        assert same(graph(x), (y, scale * 2, ops.repeat.interpret(x[0, 0], None, len(x))))
    assert counter.frame_count == 1


def test_inductor_keeps_updates_in_order(ops):
    append, accumulate = custom_op(ops.append), custom_op(ops.accumulate)

    def step(append, accumulate, cache, total, slot, new):
        append(cache, slot, new)
        return accumulate(total, new), accumulate(total, new)

    def state():
        return normal(5, 4).half(), normal(4), torch.tensor([3, -1]), normal(2, 4)

    ours, expected = state(), state()
    results = compiled(lambda *args: step(append, accumulate, *args), "inductor")(*ours)
    assert same(results, step(ops.append.interpret, ops.accumulate.interpret, *expected))
    assert same(ours, expected)


def test_bound_ops_keep_their_own_weights(ops):
    x, weights = normal(2, 5), [normal(3, 5), normal(3, 5) + 1, normal(4, 5)]
    layers = [custom_op(ops.project.bind(w=w).bind(bias=w[:, 0])) for w in weights]
    results = compiled(lambda x: tuple(layer(x) for layer in layers))(x)
    assert same(results, tuple(ops.project.interpret(x, w, w[:, 0]) for w in weights))


def test_a_scalar_may_be_a_tensor(ops):
    repeat = custom_op(ops.repeat, tensor_scalars=["lambda"])
    x = normal(4)
    assert same(compiled(lambda x: repeat(x, x.max(), 2))(x), ops.repeat.interpret(x, x.max(), 2))
    with pytest.raises(qcc.ArgumentError, match="times gives the size of a result"):
        custom_op(ops.repeat, tensor_scalars=["times"])(x.to("meta"), None, torch.tensor(2))


@pytest.mark.parametrize("name", ["f", "alias"])
def test_an_integer_whose_default_is_worked_out_takes_an_integer(name):
    ops = qcc.compile("""
        const C = 2
        op f<G = 4, R = G, S = 2 * G, T = C>(x: f32[N]) -> (y: f32[R, S, T]) { y[r, s, t] = 0 }
        op alias = f<G = 1>
    """)
    assert custom_op(ops[name])(torch.empty(1, device="meta"), R=3, S=5, T=7).shape == (3, 5, 7)


def test_a_name_is_the_users_or_follows_the_program(ops):
    assert custom_op(ops.ramp, "qcc_tests::ramp") is torch.ops.qcc_tests.ramp.default
    assert custom_op(ops.ramp) is custom_op(ops.ramp)
    texts = [f"op twice(x: f32[N]) -> (y: f32[{size}]) {{ y[i] = 1 }}" for size in ("N", "2 * N")]
    assert len({custom_op(qcc.compile(text).twice).name().rpartition("_")[0] for text in texts}) == 2


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_only_a_backward_pass_is_refused(ops, wrap):
    gate, x = custom_op(ops.gate), normal(2, 3, 20).requires_grad_()
    scale = wrap(lambda x: gate(x, B=8)[1])(x)
    assert same(scale.detach(), ops.gate.interpret(x)[1])
    with pytest.raises(RuntimeError, match="gate is a qcc kernel, and has no gradient"):
        scale.sum().backward()


def test_a_compiled_call_raises_qccs_own_errors(ops):
    gate = custom_op(ops.gate)
    with pytest.raises(qcc.ArgumentError, match=r"W % 2 == 0.*W = 7"):
        compiled(lambda x: gate(x))(normal(2, 7))


def test_bad_registrations_are_named(ops):
    for arguments, options, message in [
        ((print,), {}, "takes an op"),
        ((ops.gate, "gate"), {}, "like 'mylib::norm'"),
        ((ops.gate, "aten::add"), {}, "already has an op aten::add"),
        ((ops.gate,), {"tensor_scalars": ["gains"]}, "did you mean gain"),
    ]:
        with pytest.raises(qcc.ArgumentError, match=message):
            custom_op(*arguments, **options)
