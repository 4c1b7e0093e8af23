"""What the compiler finds in a format's formula: the integer product, and codes as narrow as the file's."""

import functools

import pytest

from benchmarks.layers import operators
from benchmarks.weights import LAYERS
from benchmarks.workloads import small_gguf
from benchmarks.workloads.binding import most_bound_bytes
from qcc.cli import main
from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.ir.machine import Specialization
from qcc.passes.pipeline import plan_op
from qcc.passes.schedule.describe import Report

parsed = functools.cache(parse)
TYPE_NAMES = {"float32": "f32", "float16": "f16", "float8_e4m3fn": "e4m3", "uint8": "u8"}
TYPE_NAMES["float8_e8m0fnu"] = "e8m0"
K, N = 2048, 1152  # bind keeps a copy of weights that are much smaller
FLOAT_CODES = ("NF4", "MXFP8", "FP8")
BYTE_DOTS = {
    "avx512vnni": {"vpdpbusd"},
    "avx2": {"vpmaddubsw", "vpmaddwd", "vpsignb"},
    "neon": {"sdot", "udot"},
}


def instance(layer):
    """The op on f32 activations, and the optional tensors that the layer leaves out."""
    program = parsed(layer.source)
    types = {
        param.type_name: TYPE_NAMES[layer.arrays[param.name].dtype.name]
        for param in program.ops[layer.op].params
        if param.type_name in ("S", "Q") and param.name in layer.arrays
    }
    op = program.instantiate(layer.op, {**types, **layer.parameters, "X": "f32"})
    return op, frozenset(t.name for t in op.params if t.rank and t.default is not None) - layer.arrays.keys()


@pytest.mark.parametrize("name", [name for name in LAYERS if name not in FLOAT_CODES])
def test_int8_activations_meet_the_codes_in_the_targets_dot_instruction(name):
    layer = LAYERS[name](256, 128)
    op, omitted = instance(layer)
    call = Specialization((), omitted, frozenset(layer.arrays))
    for target, dots in BYTE_DOTS.items():
        schedule = plan_op(op, TARGETS[target].machine, call, frozenset()).schedule
        report = Report(schedule)
        assert dots & report.features and not schedule.refusals, "\n".join([target, *report.lines])


@pytest.mark.parametrize("name", LAYERS)
def test_bound_weights_are_hardly_larger_than_their_file(name):
    layer = LAYERS[name](K, N)
    op, left_out = operators(1, layer.source)[layer.op], dict.fromkeys(instance(layer)[1])
    bound = op.bind(**layer.arrays, **layer.parameters, **left_out, X="f32")
    assert 0.5 * layer.nbytes < bound.nbytes <= most_bound_bytes(name, layer.nbytes, K * N)


@pytest.mark.parametrize("name", small_gguf.FORMATS)
def test_small_formats_stay_small_for_float_activations(name):
    layer = LAYERS[name](K, N)
    bound = operators(1)[f"{name.lower()}_linear"].bind(**layer.arrays, X="f32")
    assert bound.nbytes <= most_bound_bytes(name, layer.nbytes, K * N)


@pytest.mark.parametrize(("op", "has_hint"), [("q4_0_linear", True), ("q4_0_linear_int8", False)])
def test_explain_shows_the_way_from_a_float_formula_to_integers(op, has_hint, tmp_path, capsys):
    (tmp_path / "ops.q").write_text("use std")
    assert main(["explain", str(tmp_path / "ops.q"), op, "--bind", "w", "--show", "summary"]) == 0
    assert ("forbids integer instructions" in capsys.readouterr().out) == has_hint
