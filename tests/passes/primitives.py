"""A NumPy model of the primitives, which refuses whatever a target could not be trusted with."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from qcc.ir.expr import Expr, Kind, const, index, load
from qcc.ir.facts import Facts
from qcc.ir.interpreter import interpret
from qcc.ir.interpreter.arithmetic import add_product, exact_product
from qcc.ir.machine import Machine
from qcc.ir.storage import Array, code_dtype, decode
from qcc.ir.tensor import Op, Role, Stage, Tensor
from qcc.ir.traverse import walk
from qcc.ir.types import BOOL, F32, I32, I64, IntType, Type, register_type
from qcc.passes.legalize import legalize

WIDE = Machine(
    "wide",
    lanes=16,
    registers=32,
    dots=(),
    intrinsics=frozenset({"scale", "lesser_magnitude", "zero_if_nan"}),
)
NARROW = Machine("narrow", lanes=4, registers=16, dots=())

_REGISTERS = {BOOL: np.bool_, I32: np.int32, I64: np.int64, F32: np.float32}
_GARBAGE = 0x5A5A5A5A


def to_primitives(e: Expr, facts: Facts, machine: Machine = WIDE) -> Expr:
    """Legalize `e` until only primitives are left."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            step = legalize(node, facts, machine)
            done[node] = visit(step) if step is not node else node.with_args(tuple(map(visit, node.args)))
        return done[node]

    return visit(e)


def instructions(e: Expr) -> int:
    """The primitives in `e` that cost something. Reading an input is free, and so is widening a subscript."""
    free = (Kind.CONST, Kind.CODE, Kind.FROM_CODE, Kind.BITCAST, Kind.INDEX, Kind.DIM)
    return sum(
        node.kind not in free
        and not (node.kind is Kind.LOAD and node.tensor.role is Role.INPUT)
        and not (node.kind is Kind.CAST and node.type == I64)
        for node in walk(e)
    )


def _to_int(whole: Array) -> Array:
    return np.where((whole >= -(2.0**31)) & (whole < 2.0**31), whole.astype(np.int32), _GARBAGE)


def _shift(function: Callable[..., Array]) -> Callable[..., Array]:
    def shift(value: Array, count: Array) -> Array:
        assert np.all((count >= 0) & (count < value.itemsize * 8))
        return function(value, count)

    return shift


def _divide(function: Callable[..., Array]) -> Callable[..., Array]:
    def divide(left: Array, right: Array) -> Array:
        assert np.all(left >= 0) and np.all(right > 0)
        return function(left, right)

    return divide


def _half_to_float(code: Array) -> Array:
    assert np.all((code >= 0) & (code <= 0xFFFF))
    return code.astype(np.uint16).view(np.float16)


_FUNCTIONS: dict[Kind | str, Callable[..., Array]] = {
    Kind.ADD: np.add,
    Kind.SUB: np.subtract,
    Kind.MUL: np.multiply,
    Kind.DIV: np.divide,
    Kind.NEG: np.negative,
    Kind.ABS: np.abs,
    Kind.SQRT: np.sqrt,
    Kind.FMA: lambda a, b, c: add_product(exact_product(a, b), c),
    Kind.FLOOR: np.floor,
    Kind.CEIL: np.ceil,
    Kind.ROUND: np.rint,
    Kind.MIN: np.minimum,
    Kind.MAX: np.maximum,
    Kind.AND: np.bitwise_and,
    Kind.OR: np.bitwise_or,
    Kind.XOR: np.bitwise_xor,
    Kind.NOT: np.logical_not,
    Kind.SHL: _shift(np.left_shift),
    Kind.SHR: _shift(np.right_shift),
    Kind.FLOORDIV: _divide(np.floor_divide),
    Kind.MOD: _divide(np.mod),
    Kind.LT: np.less,
    Kind.LE: np.less_equal,
    Kind.EQ: np.equal,
    Kind.NE: np.not_equal,
    Kind.WHERE: np.where,
    Kind.CODE: np.asarray,
    "shift_right_unsigned": _shift(lambda value, count: value.view(np.uint32) >> count.view(np.uint32)),
    "lesser": lambda a, b: np.where(a < b, a, b),
    "greater": lambda a, b: np.where(a > b, a, b),
    "scale": lambda value, power: np.where(power < -150, 0, value * np.exp2(power.astype(np.float64))),
    "lesser_magnitude": lambda a, b: np.minimum(abs(a), abs(b)),
    "zero_if_nan": lambda a: np.where(np.isnan(a), 0, a),
    "round_to_int": lambda value: _to_int(np.rint(value)),
    "truncate_to_int": lambda value: _to_int(np.trunc(value)),
    "half_to_float": _half_to_float,
    "float_to_half": lambda value: value.astype(np.float16).view(np.uint16),
}


def _apply(node: Expr, args: list[Array]) -> Array:
    types = (*(arg.type for arg in node.args), node.type)
    match node.kind:
        case Kind.CONST:
            return np.uint32(node.attr).view(np.float32) if node.type == F32 else node.attr
        case Kind.BITCAST:
            assert set(types) == {I32, F32}
            return args[0].view(_REGISTERS[node.type])
        case Kind.CAST:
            assert types in ((BOOL, I32), (I32, I64), (I64, I32), (I32, F32), (I64, F32))
            assert node.type != I32 or np.all(args[0].astype(np.int32) == args[0])
            return args[0]
        case Kind.FROM_CODE:
            lowest = node.type.min if isinstance(node.type, IntType) else 0
            assert node.type.bits == 32 or np.all((args[0] - lowest) >> node.type.bits == 0)
            return args[0]
        case Kind.MIN | Kind.MAX:
            assert node.type != F32
    return _FUNCTIONS[node.attr if node.kind is Kind.INTRINSIC else node.kind](*args)


def run(e: Expr, arrays: Mapping[str, Array], indices: Mapping[Expr, Array]) -> Array:
    """The register that holds `e`, which is made of primitives."""
    values = dict(indices)
    for node in walk(e, enter=lambda node: node.kind not in (Kind.REDUCE, Kind.INDEX)):
        if node.kind is Kind.LOAD:
            tensor, subscripts = node.tensor, tuple(values[arg] for arg in node.args)
            assert all(np.all(subscript >= 0) for subscript in subscripts)
            data = np.array([entry.value for entry in tensor.data]) if tensor.data else arrays[tensor.name]
            result = data[subscripts]
        elif node.kind is Kind.REDUCE:
            result = _reduce(node, arrays, indices)
        else:
            result = values[node] if node in indices else _apply(node, [values[arg] for arg in node.args])
        values[node] = np.atleast_1d(result).astype(_REGISTERS[register_type(node.type)])
    return values[e]


def _reduce(node: Expr, arrays: Mapping[str, Array], indices: Mapping[Expr, Array]) -> Array:
    over, operand = node.args
    assert isinstance(node.type, IntType)
    combine, total = {"max": (np.maximum, node.type.min), "min": (np.minimum, node.type.max)}[node.attr]
    for position in range(over.lo.value, over.hi.value):
        total = combine(total, run(operand, arrays, {**indices, over: np.array([position])}))
    return np.asarray(total)


class Rows:
    """Inputs with one leading axis, on which an expression is both legalized and interpreted."""

    def __init__(self, count: int) -> None:
        self.row = index("i", 0, count)
        self.arrays: dict[str, Array] = {}
        self.tensors: list[Tensor] = []

    def tensor(self, type_: Type, codes: Array) -> Tensor:
        tensor = Tensor(f"x{len(self.tensors)}", type_, tuple(map(const, codes.shape)), Role.INPUT)
        self.tensors.append(tensor)
        self.arrays[tensor.name] = codes.astype(code_dtype(type_))
        return tensor

    def input(self, type_: Type, codes: Array) -> Expr:
        return load(self.tensor(type_, codes), self.row)

    def check(self, e: Expr, machine: Machine = WIDE) -> None:
        """Compare bits, with all NaNs as one in types of more than 8 bits."""
        result = Tensor("y", e.type, (self.row.hi,), Role.RESULT)
        op = Op("op", tuple(self.tensors), (result,), (), (Stage(result, (self.row,), (self.row,), e),))
        expected = interpret(op, self.arrays, {})["y"]
        with np.errstate(all="ignore"):
            held = run(
                to_primitives(e, Facts(None), machine), self.arrays, {self.row: np.arange(len(expected))}
            )
        actual = np.broadcast_to(held, expected.shape).astype(expected.dtype)
        wrong = actual.view(f"u{actual.itemsize}") != expected.view(f"u{actual.itemsize}")
        if e.type.bits > 8 and not isinstance(e.type, IntType):
            wrong &= ~(np.isnan(decode(e.type, actual)) & np.isnan(decode(e.type, expected)))
        inputs = [array[wrong][:4] for array in self.arrays.values()]
        assert not wrong.any(), (
            f"{e!r} {e.attr} of {inputs} gives {actual[wrong][:4]}, not {expected[wrong][:4]}"
        )


def with_neighbours(values: Array) -> Array:
    """As `f32`, with the floats on either side, and both signs."""
    with np.errstate(over="ignore"):
        bits = np.asarray(values).astype(np.float32).view(np.uint32)
    near = np.concatenate([bits - np.uint32(1), bits, bits + np.uint32(1)])
    return np.concatenate([near, near ^ np.uint32(1 << 31)]).view(np.float32)


SPECIALS = np.array(
    [sign | bits for sign in (0, 1 << 31) for bits in (0, 1, 0x400000, 0x600000, 0x800000, 0x3F800000)]
    + [sign | 0x7F800000 + step for sign in (0, 1 << 31) for step in (-1, 0, 1, 0x400000, 0x7FFFFF)],
    np.uint32,
).view(np.float32)


def edge_integers(type_: IntType) -> Array:
    powers = [1 << bits for bits in range(type_.bits + 1)]
    near = {sign * power + step for power in powers for sign in (1, -1) for step in range(-3, 4)}
    return np.array(sorted(value for value in near if type_.min <= value <= type_.max))
