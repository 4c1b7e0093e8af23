"""No gradient is silently wrong, and torch's transforms see each call. Most tests call twice, to go warm."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import qcc
from qcc import npu
from qcc.torch import custom_op

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

OPS = qcc.compile("""
    op double(x: f32[*T]) -> (y: f32[*T]) { y[t] = 2 * x[t] }
    op add_to(inout total: f32[*T], x: f32[*T]) { total[t] = total[t] + x[t] }
    op scale(x: f32[*T], by: f32) -> (y: f32[*T]) { y[t] = x[t] * by }
    op pick(x: f32[N], at: i64[N]) -> (y: f32[N]) { y[n] = x[at[n]] }
""")
ADD_TO, DOUBLE = custom_op(OPS.add_to), custom_op(OPS.double)
FIRST = torch.zeros(1, dtype=torch.int64)

# Each writes `s` from `a`. Both have the shape (1, 2, 4).
WRITES = {
    "inout": OPS.add_to,
    "inout of a view": lambda s, a: OPS.add_to(s[0, 1], a[0, 1]),
    "out": lambda s, a: OPS.double(a, out=s),
    "out in a tuple": lambda s, a: OPS.double(a, out=(s,)),
    "interpreter": OPS.add_to.interpret,
    "custom op": ADD_TO,
    "npu scatter": lambda s, a: npu.scatter_update_(s, FIRST, a, 1),
    "npu scatter along rows": lambda s, a: npu.scatter_update_(s, FIRST, a, -1),
}
RESULTS = {
    "op": OPS.double,
    "scalar": lambda a: OPS.scale(torch.ones(4), a[0, 0, 0]),
    "bound op": OPS.scale.bind(by=2),
    "interpreter": OPS.double.interpret,
    "custom op": DOUBLE,
    "npu": lambda a: npu.npu_dynamic_quant(a.half())[1].sum(),
    "npu scatter": lambda a: npu.scatter_update(torch.ones(1, 2, 4), FIRST, a, 1),
}


def ones(requires_grad=False):
    return torch.ones(1, 2, 4, requires_grad=requires_grad)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def updated(write):
    def function(a):
        write(s := ones(), a)
        return s

    return function


FUNCTIONS = RESULTS | {f"{name}, written": updated(write) for name, write in WRITES.items()}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_saved_tensor_fails_the_backward_pass(write, mode):
    for _ in range(2):
        s = ones()
        loss = (ones(True) * s).sum()
        with mode():
            WRITES[write](s, ones())
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_read_and_a_failed_call_are_no_writes():
    x, out = torch.ones(2), torch.ones(2)
    OPS.pick(x, torch.tensor([0, 1]), out=out)
    version = out._version
    with pytest.raises(qcc.BoundsError):
        OPS.pick(x, torch.tensor([0, 2]), out=out)
    assert (x._version, out._version) == (0, version)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_backward_pass_through_a_kernel_is_refused(name):
    function, a = FUNCTIONS[name], ones(True)
    expected = function(a.detach())
    for _ in range(2):
        y = function(a)
        assert torch.equal(y, expected)
        with pytest.raises(RuntimeError, match="is a qcc kernel, and has no gradient"):
            (y + a).sum().backward()
        with torch.no_grad():
            assert not function(a).requires_grad


@pytest.mark.parametrize("name", ["custom op, written", "npu", "npu scatter, written"])
def test_a_compiled_backward_pass_is_refused(name):
    a = ones(True)
    y = compiled(lambda a: FUNCTIONS[name](a) + a)(a)
    assert torch.equal(y, FUNCTIONS[name](a) + a)
    with pytest.raises(RuntimeError, match="has no gradient"):
        y.sum().backward()


@pytest.mark.parametrize("write", WRITES)
def test_the_history_of_what_is_overwritten_is_cut(write):
    s = ones(True) * 3
    WRITES[write](s, ones())
    with pytest.raises(RuntimeError, match="has no gradient"):
        s.sum().backward()


def test_a_parameter_is_written_only_from_constants():
    parameter = torch.nn.Parameter(ones())
    OPS.add_to(parameter, ones())
    with pytest.raises(RuntimeError, match="would write a leaf"):
        OPS.add_to(parameter, ones(True))
    with pytest.raises(RuntimeError, match="a view that autograd cannot update"):
        OPS.add_to(parameter.detach().unbind()[0], ones(True)[0])
    assert parameter.is_leaf and torch.equal(parameter, ones() * 2)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_tangent_is_refused(name):
    FUNCTIONS[name](ones())
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="has no gradient"):
        FUNCTIONS[name](forward_ad.make_dual(ones(), ones()))


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "custom op, written"])
def test_functionalize_gives_the_usual_result(name):
    def step(t):
        t = t.clone()
        part = t[4:]
        t.add_(1)
        return FUNCTIONS[name](part).add_(part.sum())

    t = torch.arange(40.0).reshape(5, 2, 4)
    expected = step(t)
    assert torch.equal(torch.func.functionalize(step)(t), expected)


@pytest.mark.parametrize(
    "transform",
    [torch.vmap, torch.func.jacrev, make_fx, lambda function: lambda x: torch.jit.trace(function, x)],
)
def test_other_transforms_and_tracers_are_sent_to_custom_op(transform):
    OPS.double(ones())
    with pytest.raises(qcc.ArgumentError, match=r"qcc\.torch\.custom_op"):
        transform(lambda x: OPS.double(x))(ones())


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_torch_compile_calls_a_bare_op_between_graphs():
    torch.compiler.reset()
    triple = OPS.scale.bind(by=3)
    step = torch.compile(lambda x: triple(x + 1) + 1, backend="aot_eager")
    assert [step(ones() * n).max() for n in (1, 2)] == [7, 10]
    with pytest.raises(RuntimeError, match="has no gradient"):
        step(ones(True)).sum().backward()


def test_a_tracer_sees_a_warm_npu_operator():
    x = ones().half()
    npu.npu_dynamic_quant(x)
    graph = make_fx(lambda x: npu.npu_dynamic_quant(x)[1])(x)
    assert torch.equal(graph(2 * x), npu.npu_dynamic_quant(2 * x)[1])
