"""An op run as a plain loop nest, one element at a time: what the interpreter's array code must equal."""

import math

import numpy as np

from qcc.ir.errors import BoundsError
from qcc.ir.expr import Expr, Kind, const, elementary, fma, maximum, minimum
from qcc.ir.interpreter.arithmetic import constant, pointwise, reader, settled, value_dtype
from qcc.ir.interpreter.memory import Memory
from qcc.ir.interpreter.program import Program
from qcc.ir.storage import code_dtype
from qcc.ir.tensor import Check
from qcc.ir.types import F32


class LoopNest:
    """Tensors are dictionaries, so a subscript is out of range if it is not a key."""

    def __init__(self, op, arrays, dims):
        self.dims = dims
        self.tensors = {t: dict(np.ndenumerate(arrays[t.name])) for t in op.params}
        with np.errstate(all="ignore"):
            for statement in op.body:
                self.run(statement)

    def array(self, tensor):
        shape = [int(self.value(size, {})) for size in tensor.shape]
        elements = [self.tensors[tensor][place] for place in np.ndindex(*shape)]
        return np.array(elements, code_dtype(tensor.type)).reshape(shape)

    def run(self, statement):
        if isinstance(statement, Check):
            if not self.value(statement.condition, {}):
                raise BoundsError(statement.message)
            return
        new = dict(self.tensors.get(statement.target, {}))
        for point in self.points(statement.axes, {}):
            if self.value(statement.condition, point):
                place = tuple(int(self.value(subscript, point)) for subscript in statement.subscripts)
                if statement.is_scatter and place not in new:
                    raise BoundsError(statement.target.name)
                new[place] = settled(statement.value)(self.value(statement.value, point))
        self.tensors[statement.target] = new

    def points(self, indices, outer):
        if not indices:
            yield outer
            return
        for position in range(self.value(indices[0].lo, outer), self.value(indices[0].hi, outer)):
            yield from self.points(indices[1:], {**outer, indices[0]: np.int64(position)})

    def value(self, e, point):
        if e in point:
            return point[e]
        match e.kind:
            case Kind.CONST:
                return constant(e)
            case Kind.DIM:
                return np.int64(self.dims[e.name])
            case Kind.WHERE:
                side = e.args[1] if self.value(e.args[0], point) else e.args[2]
                return settled(side)(self.value(side, point))
            case Kind.REDUCE:
                return self.reduction(e, point)
        operands = [self.value(arg, point) for arg in e.args]
        if e.kind is Kind.ELEMENTARY:
            return Program([elementary(e.attr, _HOLE)], [_HOLE]).run(Memory({}), operands)[0][0]
        if e.kind is not Kind.LOAD:
            return pointwise(e)(*operands)
        element = self.tensors[e.tensor].get(tuple(map(int, operands)))
        if element is None and not e.attr.guarded:
            raise BoundsError(e.tensor.name)
        return reader(e.type)(np.asarray(0 if element is None else element, code_dtype(e.type)))

    def reduction(self, e, outer):
        over, *operands = e.args
        points = list(self.points([over], outer))
        type_ = operands[0].type
        if e.attr in ("sum", "dot") and type_ != F32:
            factors = operands[0].args if e.attr == "sum" and operands[0].kind is Kind.MUL else operands
            products = [math.prod(int(self.value(factor, point)) for factor in factors) for point in points]
            if not type_.min <= sum(products) <= type_.max or not all(
                -(2**63) <= p < 2**63 for p in products
            ):
                raise BoundsError("the sum overflows")
            return value_dtype(type_).type(sum(products))
        terms = [[self.value(operand, point) for operand in operands] for point in points]
        number = value_dtype(type_).type
        if e.attr == "dot":
            total = number(0)
            for a, b in terms:
                total = _FMA(a, b, total)
            return total
        if e.attr == "sum":
            partials = np.zeros(32, number)
            for position, (term,) in enumerate(terms):
                partials[position % 32] += term
            for half in (16, 8, 4, 2, 1):
                partials[:half] += partials[half : 2 * half]
            return partials[0]
        is_max = e.attr.endswith("max")
        best = number((np.inf, -np.inf)[is_max] if type_ == F32 else (type_.max, type_.min)[is_max])
        better = pointwise((maximum if is_max else minimum)(const(0, type_), 0))
        for (term,) in terms:
            best = better(best, term)
        if not e.attr.startswith("arg"):
            return best
        winners = (
            p[over] for p, (t,) in zip(points, terms, strict=True) if t != t or t.tobytes() == best.tobytes()
        )
        return next(winners, np.int64(-1))


_HOLE = Expr(Kind.VARIABLE, F32)
_FMA = pointwise(fma(_HOLE, _HOLE, _HOLE))


def outcome(run):
    """The bits of the outputs that `run` gives, or None if a subscript is out of range."""
    try:
        return {name: (array.shape, array.tobytes()) for name, array in run().items()}
    except BoundsError:
        return None
