"""The verifier names each way in which an op can be malformed."""

from dataclasses import replace
from pathlib import Path

import pytest

from qcc.codegen.targets import TARGETS
from qcc.frontend import parse_file
from qcc.ir.expr import FALSE, Expr, Kind, bitcast, const, index, load, reduce
from qcc.ir.tensor import Check, Role
from qcc.ir.types import F32, I8, I32, I64
from qcc.ir.verify import InvalidOpError, verify
from qcc.passes.pipeline import compile_op
from tests.ir.building import define, op_of, scatter, tensor
from tests.ir.programs import for_random_programs

i, from_one = index("i", 0, 4), index("j", 1, 4)
ragged = index("k", 0, i)
x = tensor("x", F32, 4)
value, small = load(x, i), load(tensor("small", I8, 4), i)
y = define("y", [i], value)
count = define("count", [], const(2))

MALFORMED = [
    ("types do not agree", op_of(define("y", [i], Expr(Kind.ADD, F32, (value, i))))),
    ("types do not agree", op_of(define("y", [i], small + small))),
    ("types do not agree", op_of(define("y", [i], value // value))),
    ("types do not agree", op_of(define("y", [i], small < small))),
    ("types do not agree", op_of(define("y", [i], bitcast(I64, value)))),
    ("types do not agree", op_of(define("y", [i], load(x, i, i)))),
    ("types do not agree", op_of(define("y", [], load(x, const(0, I32))))),
    ("types do not agree", op_of(define("y", [], reduce("dot", i, value)))),
    ("types do not agree", op_of(define("y", [], reduce("sum", const(1), const(1))))),
    ("nothing binds an index", op_of(define("y", [], value))),
    ("nothing binds an index", op_of(Check(i > 0, ""))),
    ("not a bool", op_of(Check(const(1), ""))),
    ("not an index from 0", op_of(define("y", [from_one], from_one))),
    ("repeated", op_of(define("y", [i, i], value))),
    ("uses a later index", op_of(y, scatter(y.target, [ragged, i], [i], value))),
    ("bad size", op_of(replace(y, target=tensor("y", F32, i, role=Role.RESULT)))),
    ("bad subscripts", op_of(replace(y, subscripts=()))),
    ("y is f32, but is given i64", op_of(replace(y, value=i))),
    ("read before it is written", op_of(define("z", [i], load(y.target, i)), y)),
    ("updated before it is defined", op_of(scatter(y.target, [i], [i], value))),
    ("defined twice", op_of(y, y)),
    ("has a condition", op_of(replace(y, condition=FALSE))),
    ("x cannot be written", op_of(scatter(x, [i], [i], value))),
    ("never written", op_of(y).with_body([])),
    ("not an argument", replace(op_of(y), results=())),
    ("wrong role", replace(op_of(y), params=(y.target,))),
    ("two tensors are called x", op_of(define("x", [i], value))),
    ("depends on the output", op_of(count, define("z", [index("i", 0, load(count.target))], const(1)))),
]


@pytest.mark.parametrize(("complaint", "op"), MALFORMED, ids=[complaint for complaint, _ in MALFORMED])
def test_a_malformed_op_is_refused(complaint, op):
    with pytest.raises(InvalidOpError, match=complaint):
        verify(op)


@for_random_programs(50)
def test_random_ops_are_accepted(programs):
    verify(programs.op())


@pytest.mark.parametrize("file", ["rows.q", "matmuls.q"])
def test_each_pass_leaves_the_examples_valid(file):
    program = parse_file(str(Path(__file__).parents[2] / "examples" / file))
    for name, declared in program.ops.items():
        op = program.instantiate(name, {s.name: "f32" for s in declared.statics if s.default is None})
        for _, rewritten in compile_op(op, TARGETS["avx512vnni"].machine).rewrites:
            verify(rewritten)
