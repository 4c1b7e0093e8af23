"""After the pass, a machine whose arithmetic makes any NaN it likes gives the interpreter's bits."""

from unittest import mock

import numpy as np
import pytest

from qcc.ir.expr import Kind, bitcast, cast, index, load, unary, where
from qcc.ir.storage import decode, encode
from qcc.ir.tensor import Role
from qcc.ir.types import BUILTIN_TYPES, F16, F32, I8, I32, U8, U16, IntType
from qcc.passes.tensor.canonical_nans import canonical_nans
from tests.ir import loop_nest
from tests.ir.building import define, floats, op_of, run, scatter, tensor

INPUT = floats(0x3F800000, 0xBF800000, 0x7F800000, 0xFF812345, 0x7FC00000)
i = index("i", 0, len(INPUT))
x = load(tensor("x", F32, i.hi), i)
root = unary(Kind.SQRT, x)


class CarelessMachine(loop_nest.LoopNest):
    def value(self, e, point):
        if e.kind is Kind.BITCAST:
            return self.value(e.args[0], point).view(loop_nest.code_dtype(e.type))
        result = super().value(e, point)
        is_copy = e.kind in (Kind.CONST, Kind.LOAD, Kind.WHERE, Kind.FROM_CODE)
        if is_copy or isinstance(e.type, IntType) or e.type.bits <= 8 or not np.isnan(decode(e.type, result)):
            return result
        return np.frombuffer(b"\xff" * 4, encode(e.type, 0).dtype)[0]


def carelessly(op):
    with mock.patch.object(loop_nest, "settled", lambda _: lambda value: value):
        return CarelessMachine(op, {"x": INPUT}, {}).array(op.results[-1]).tolist()


def seen(type_, value):
    return define("y", [i], bitcast(type_, value))


stored = define("stored", [i], root, Role.INTERMEDIATE)
copied = define("copied", [i], load(stored.target, i), Role.INTERMEDIATE)
plain = define("plain", [i], x, Role.INTERMEDIATE)
EXPOSED = {
    "arithmetic": [seen(I32, root)],
    "narrow cast": [seen(U16, cast(F16, x))],
    "one side of a where": [seen(I32, where(x < 0, root, x))],
    "copies of a stage": [stored, copied, seen(I32, load(copied.target, i))],
    "scatter": [
        plain,
        scatter(plain.target, [i], [i], root, condition=x < 0),
        seen(I32, load(plain.target, i)),
    ],
    "bitcast within a bitcast": [seen(I32, -bitcast(F32, bitcast(I32, root) ^ 0x40000000))],
}


@pytest.mark.parametrize("body", EXPOSED.values(), ids=EXPOSED)
def test_a_bitcast_sees_the_quiet_nan(body):
    op = op_of(*body)
    expected = run(op, x=INPUT)["y"].tolist()
    assert carelessly(op) != expected
    assert carelessly(canonical_nans(op)) == expected
    assert run(canonical_nans(op), x=INPUT)["y"].tolist() == expected


@pytest.mark.parametrize(
    "body",
    [
        [seen(I32, x)],
        [seen(U8, cast(BUILTIN_TYPES["e4m3"], root))],
        [seen(I32, cast(F32, cast(I8, x)) * 3)],
        [stored, define("z", [i], load(stored.target, i)), seen(I32, x)],
    ],
)
def test_nothing_is_added_where_no_computed_nan_can_be_seen(body):
    assert [stage.value for stage in canonical_nans(op_of(*body)).stages] == [stage.value for stage in body]
