"""The ONNX example, on the node cases that the onnx package generates and on what those leave out."""

import importlib
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import qcc
from examples.onnx.operators import OPERATORS, run


def generated_cases():
    """The public way to collect them generates those of some 200 other operators too."""
    with np.errstate(all="ignore"):
        for name in OPERATORS:
            importlib.import_module(f"{node_cases.__name__}.{name.lower()}")
    return [case for case in node_cases._NodeTestCases if "_expanded" not in case.name]


CASES = generated_cases()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def spelling(array):
    """Tells the zeros apart, but no NaN from another."""
    array = np.asarray(array)
    return array.dtype, array.shape, list(map(repr, array.astype(np.float64).ravel().tolist()))


def call(name, *inputs, **attributes):
    return run(helper.make_node(name, [], [], **attributes), inputs)[0]


def test_every_operator_has_cases():
    counts = Counter(case.model.graph.node[0].op_type for case in CASES)
    assert counts.keys() == OPERATORS.keys()
    assert counts.total() >= 122


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    (node,) = case.model.graph.node
    for inputs, outputs in case.data_sets:
        for actual, expected in zip(run(node, map(as_array, inputs)), map(as_array, outputs), strict=True):
            if node.op_type == "RMSNormalization":  # ONNX leaves the order of its sum open
                assert spelling(actual)[:2] == spelling(expected)[:2]
                np.testing.assert_allclose(actual, expected, case.rtol, case.atol)
            else:
                assert spelling(actual) == spelling(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_double_rounds_once_and_comes_back(dtype):
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        codes = np.frombuffer(random.bytes(4000 * dtype().itemsize), dtype)
        low = np.array([*codes, 0, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max], dtype)
        ties = low.astype(np.float64) + np.spacing(low).astype(np.float64) / 2
        x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        x = np.concatenate([x, np.frombuffer(random.bytes(8000)), [-0.0, np.inf, 5e-324]])
        expected = x.astype(dtype)
    assert spelling(call("Cast", x, to=helper.np_dtype_to_tensor_dtype(expected.dtype))) == spelling(expected)
    assert spelling(call("Cast", expected, to=TensorProto.DOUBLE)) == spelling(expected.astype(np.float64))


def reference(name, *inputs, **attributes):
    feeds = {f"x{number}": value for number, value in enumerate(inputs)}
    return ReferenceEvaluator(helper.make_node(name, list(feeds), ["y"], **attributes)).run(None, feeds)[0]


def test_tensors_longer_than_a_vector_with_short_last_blocks():
    random = np.random.default_rng(0)
    x, scale = (
        random.normal(0, 3, (3, 70, 19)).astype(np.float32),
        random.random((3, 5, 19), np.float32) + 0.5,
    )
    zero = random.integers(-3, 3, scale.shape).astype(ml_dtypes.int4)
    for name in ("QuantizeLinear", "DequantizeLinear"):
        expected = reference(name, x, scale, zero, block_size=16)
        x = call(name, x, scale, zero, block_size=16)
        assert spelling(x) == spelling(expected)


def test_a_product_with_a_zero_point_for_each_row_and_column():
    shapes = (2, 7, 33), (33, 21), (2, 7, 1), (21,)
    a, b, a_zero, b_zero = (np.random.default_rng(0).integers(0, 256, shape, np.uint8) for shape in shapes)
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    assert spelling(call("MatMulInteger", a, b, a_zero, b_zero)) == spelling(expected)


def test_a_linear_write_past_the_cache_is_refused():
    with pytest.raises(qcc.BoundsError):
        call("TensorScatter", np.zeros((1, 4, 5), np.float32), np.ones((1, 2, 5), np.float32), np.int64([3]))


def test_an_operator_of_another_domain_is_refused():
    with pytest.raises(NotImplementedError, match="no Cast of the domain custom"):
        call("Cast", np.float32([1]), to=TensorProto.FLOAT, domain="custom")
