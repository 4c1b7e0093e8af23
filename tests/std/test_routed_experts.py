"""Routed experts, against torch on the weights that the `gguf` package decodes, and the interpreter."""

import numpy as np
import pytest
import torch

import qcc
from tests.npu.data import assert_same, integers, normal
from tests.std.products import activations, through_int8
from tests.std.weights import STD, gguf_weights

TOKENS, EXPERTS, N = 23, 5, 19


def routed(k):
    """The first token names one expert twice, and no token names the last."""
    rng = np.random.default_rng(0)
    gate, ids = torch.from_numpy(normal(rng, (TOKENS, EXPERTS - 1))).softmax(1).topk(3)
    ids[0, 1] = ids[0, 0]
    return activations(rng, TOKENS, k), ids.numpy(), gate.numpy()


def blocks(name, k):
    arguments, dense = gguf_weights(name, np.random.default_rng(1), EXPERTS * N, k)
    w = arguments["w"]
    return w.reshape(EXPERTS, N, *w.shape[1:]), dense.reshape(EXPERTS, N, k)


def assert_routes(op, weights, dense, group=None):
    x, ids, gate = routed(dense.shape[-1])
    y, layer = op.interpret(x, ids, gate, **weights), op.bind(**weights)
    for tokens in (0, 1, TOKENS):
        assert_same(layer(x[:tokens], ids[:tokens], gate[:tokens]), y[:tokens])
    factors = [torch.tensor(a).double() for a in (gate, through_int8(x, group) if group else x, dense[ids])]
    expected, size = (torch.einsum("ts,tk,tsnk->tn", *each) for each in (factors, map(abs, factors)))
    assert np.all(abs(y - expected.numpy()) <= 2e-6 * size.numpy())


def test_float_weights():
    w = normal(np.random.default_rng(1), (EXPERTS, N, 70), np.float16)
    assert_routes(STD.routed_experts, {"w": w}, w)


def test_integer_weights_with_a_short_last_group():
    rng = np.random.default_rng(1)
    code, d = integers(rng, (EXPERTS, N, 70)), normal(rng, (EXPERTS, N, 3))
    assert_routes(STD.routed_experts_int8, {"code": code, "d": d}, code * d.repeat(32, 2)[..., :70], 32)


@pytest.mark.parametrize(("name", "group"), [("q4_0_experts", None), ("q4_0_experts_int8", 32)])
def test_q4_0(name, group):
    w, dense = blocks("q4_0", 96)
    assert_routes(STD[name], {"w": w}, dense, group)


def test_any_format_by_its_decoder():
    ops = qcc.compile("use std\nop layer = decoded_experts<DECODE = q4_k_decode, BYTES = 144, G = 256>")
    w, dense = blocks("q4_k", 256)
    assert_routes(ops.layer, {"w": w}, dense)


def test_one_expert_gives_the_dense_layers_bits():
    (w, _), (x, ids, gate) = blocks("q4_0", 96), routed(96)
    y = STD.q4_0_experts_int8(x, np.full_like(ids[:, :1], 2), np.ones_like(gate[:, :1]), w)
    assert_same(y, STD.q4_0_linear_int8.interpret(x, w[2]))


@pytest.mark.parametrize("expert", [-1, EXPERTS])
def test_an_expert_that_does_not_exist_is_an_error(expert):
    (w, _), (x, ids, gate) = blocks("q4_0", 96), routed(96)
    ids[-1, -1] = expert
    with pytest.raises(qcc.BoundsError):
        STD.q4_0_experts_int8.bind(w=w)(x, ids, gate)
