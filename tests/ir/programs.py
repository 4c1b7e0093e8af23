"""Random IR with inputs to match, rich in the shapes that the analyses have rules for."""

import math

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qcc.ir import elementary as functions
from qcc.ir.expr import (
    FALSE,
    TRUE,
    Kind,
    binary,
    bitcast,
    cast,
    cdiv,
    const,
    convert,
    dim,
    elementary,
    equal,
    fma,
    index,
    load,
    minimum,
    reduce,
    unary,
    where,
)
from qcc.ir.interpreter import evaluate
from qcc.ir.storage import code_dtype, encode, from_bits
from qcc.ir.tensor import Check, Op, Role, Stage, Tensor
from qcc.ir.types import BOOL, BUILTIN_TYPES, F32, I32, I64, IntType, code_book, floating, widened

TYPES = [
    *BUILTIN_TYPES.values(),
    floating("e3m4", 3, 4, 3, "ieee"),
    floating("e4m0", 4, 0, 2, "fnuz"),
    code_book("ternary", (-1.0, 0.0, 1.0)),
    code_book("odd", (3.0, -1.0, 1.0, -3.0)),
]
M, K = dim("M"), dim("K")
ROUNDINGS = ("even", "even", "even", "away", "floor", "ceil", "trunc")
SMALL = (0, 1, 2, 3, 4, 8, -1, 2, 4, 7, 16, -3)
LARGE = (
    15,
    31,
    32,
    63,
    127,
    255,
    -128,
    1 << 24,
    2**31 - 1,
    -(2**31),
    2**32 - 1,
    1 << 62,
    2**63 - 1,
    -(2**63),
)
FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 1.5, -2.5, 0.1, 127.0, 448.0, 2.0**24, 2.0**31, 1e-45, 3e38)
FLOATS += (math.inf, -math.inf, math.nan)
RING = (Kind.ADD, Kind.SUB, Kind.MUL)
EXTREMES = (Kind.MIN, Kind.MAX)
DIVISIONS = (Kind.FLOORDIV, Kind.MOD)
BITWISE = (Kind.AND, Kind.OR, Kind.XOR)
COMPARISONS = (Kind.LT, Kind.LE, Kind.LT, Kind.LE, Kind.EQ, Kind.NE)


def for_random_programs(count):
    """Run a test on `count` of `Programs`, the same ones each time."""
    chosen = settings(
        max_examples=count, deadline=None, derandomize=True, database=None, suppress_health_check=HealthCheck
    )
    return lambda test: chosen(given(st.randoms(use_true_random=True).map(Programs))(test))


class Programs:
    """Makes expressions and ops. Plain loads stay in range unless `is_reckless`."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.dims = {"M": self.pick((0, 1, 2, 3, 4, 5, 6)), "K": self.pick((0, 1, 3, 4, 8, 8, 9, 12, 16))}
        self.is_reckless = False
        self.constant_share = self.pick((0.3, 0.3, 0.8))
        self.params, self.arrays, self.readable, self.made = [], {}, [], []
        self.scalar = convert(I64, load(self.tensor(I32, (), is_tame=True)))
        n = self.scalar
        claims = [equal(K % 4, 0), equal(K % 8, 0), M <= K, M > 0, K <= 16, n >= 0, n < K, equal(K, 2 * M)]
        claims += [
            equal(K % 2, 0),
            (M > 0) & equal(K % M, 0),
            equal(n, M),
            equal(K % 4, 1),
            M * K < 64,
            n + M <= K,
        ]
        true = [claim for claim in random.sample(claims, 4) if evaluate(claim, self.dims, self.arrays)]
        self.requires = tuple(Check(claim, "required") for claim in true)

    def chance(self, share):
        return self.random.random() < share

    def tensor(self, type_, shape, role=Role.INPUT, is_tame=False):
        tensor = Tensor(f"x{len(self.params)}", type_, shape, role)
        sizes = [evaluate(size, self.dims) for size in shape]
        count, dtype = math.prod(sizes), code_dtype(type_)
        if is_tame:
            codes = encode(type_, np.array(self.random.choices((0, 0, 1, 1, 2, 3, 4, -1), k=count), np.int64))
        elif self.chance(0.4) and type_ != BOOL:
            codes = from_bits(type_, np.frombuffer(self.random.randbytes(count * dtype.itemsize), dtype))
        else:
            pool = SMALL + LARGE if isinstance(type_, IntType) else FLOATS
            codes = encode(type_, np.array(self.random.choices(pool, k=count)), saturate=False)
        self.params.append(tensor)
        self.arrays[tensor.name] = codes.reshape(sizes)
        return tensor

    def size(self):
        return self.pick((M, K, K, const(4), const(3), cdiv(K, 4), K // 4))

    def axes(self):
        axes = []
        for name in "ijl"[: self.pick((1, 2, 2, 3))]:
            ragged = [axes[-1] + 1, minimum(K - 4 * axes[-1], 4)] if axes and self.chance(0.3) else []
            axes.append(index(name, 0, self.pick(ragged) if ragged else self.size()))
        return tuple(axes)

    def loop(self, scope):
        start = self.pick((*scope, self.scalar))
        loaded = convert(I64, self.load(BUILTIN_TYPES["i4"], scope, 0))
        blocks = (4 * start, minimum(4 * start + 4, K))
        ranges = [
            (0, self.size()),
            (0, self.size()),
            blocks,
            (0, start + 1),
            (start, K),
            (0, loaded),
            (-2, 2),
        ]
        return index("k", *self.pick(ranges))

    def position(self, scope, depth):
        """Arithmetic of the kind that subscripts are made of."""
        if depth <= 0:
            return self.pick((*scope * 4, M, K, self.scalar, const(self.pick(SMALL))))
        a, b, n = self.position(scope, depth - 1), self.position(scope, depth - 2), self.pick((2, 3, 4, 4, 8))
        options = [a * n + b, a + b, a - b, a + self.pick(SMALL), a // n, a % n, a * self.pick((M, K)) + b]
        options += [binary(self.pick(EXTREMES), a, b), binary(self.pick(DIVISIONS), a, b), a, a >> 1, a & 3]
        return where(a < b, a, self.position(scope, 0)) if self.chance(0.05) else self.pick(options)

    def subscript(self, scope, depth):
        if self.readable and self.chance(0.15):
            tensor = self.pick(self.readable)
            return cast(I64, load(tensor, *[self.pick(scope) for _ in tensor.shape])) % 4
        if self.chance(0.3):
            return convert(I64, load(self.tensor(I32, (M,), is_tame=True), self.position(scope, 0)))
        return self.position(scope, self.pick((0, 0, 1, depth)))

    def load(self, type_, scope, depth):
        if self.is_reckless and self.chance(0.4):
            known = [tensor for tensor in self.readable if tensor.type == type_]
            tensor = self.pick(known) if known else self.tensor(type_, (self.size() + self.pick((0, 4, 9)),))
            return load(tensor, *[self.subscript(scope, depth) for _ in tensor.shape])
        fitting = [over for over in scope if over.lo is const(0) and over.hi in (M, K, const(3), const(4))]
        if fitting and self.chance(0.8):
            used = self.random.sample(fitting, self.pick((1, len(fitting))))
            return load(self.tensor(type_, tuple(over.hi for over in used)), *used)
        return load(self.tensor(type_, (K,)), self.position(scope, depth), guarded=True)

    def value(self, type_, scope, depth):
        again = [e for e in self.made if e.type == type_ and e.free <= set(scope)]
        if again and self.chance(0.15):
            return self.pick(again)
        self.made.append(self._new_value(type_, scope, depth))
        return self.made[-1]

    def _new_value(self, type_, scope, depth):
        def operand(of=type_, inside=scope):
            if of in (I32, F32) and self.chance(0.15):
                return const(self.pick((0.0, -0.0, 1, -1)), of)
            return self.value(of, inside, depth - self.pick((1, 1, 2)))

        if type_ == BOOL and self.chance(0.85):
            return self.condition(scope, depth)
        if type_ == I64 and self.chance(0.3):
            return self.position(scope, depth)
        is_wide = type_ in (I32, I64, F32)
        if depth <= 0:
            if is_wide and self.chance(self.constant_share):
                return const(self.pick(FLOATS if type_ == F32 else self.pick((SMALL, LARGE))), type_)
            if not is_wide and self.chance(self.constant_share / 2):
                return cast(type_, const(self.pick(FLOATS), F32))
            source = self.pick([t for t in TYPES if widened(t) == type_]) if is_wide else type_
            return convert(type_, self.load(source, scope, 1))
        form = self.pick(["cast"] * 4 + ["where", "bitcast"] + (["reduce"] * 2 + ["other"] * 12) * is_wide)
        if form == "cast":
            source = self.pick(self.pick((TYPES, (I32, I64, F32))))
            return cast(type_, operand(source), self.pick(ROUNDINGS), self.pick((None, None, True, False)))
        if form == "where":
            return where(operand(BOOL), operand(), operand())
        if form == "bitcast":
            return bitcast(
                type_, operand(self.pick([t for t in TYPES if t.storage_bits == type_.storage_bits]))
            )
        if form == "reduce":
            over = self.loop(scope)
            name = self.pick(("sum", "dot", "max", "min", *("argmax", "argmin") * (type_ == I64)))
            of = self.pick((I32, F32)) if name.startswith("arg") else type_
            return reduce(name, over, *[operand(of, (*scope, over)) for _ in range(1 + (name == "dot"))])
        return self._arithmetic(type_, operand)

    def _arithmetic(self, type_, operand):
        if type_ != F32:
            if self.chance(0.1):
                return unary(self.pick((Kind.NEG, Kind.ABS)), operand())
            kind = self.pick((*RING, *RING, *EXTREMES, *DIVISIONS, *BITWISE, Kind.SHL, Kind.SHR))
            return binary(kind, operand(), operand())
        if self.chance(0.25):
            kinds = (Kind.NEG, Kind.ABS, Kind.SQRT, Kind.FLOOR, Kind.CEIL, Kind.ROUND)
            return unary(self.pick(kinds), operand())
        if self.chance(0.1):
            return elementary(self.pick(functions.NAMES), operand())
        if self.chance(0.1):
            return fma(operand(), operand(), operand())
        return binary(self.pick((*RING, *EXTREMES, Kind.DIV)), operand(), operand())

    def condition(self, scope, depth):
        if depth > 0 and self.chance(0.3):
            a, b = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            return self.pick((a & b, a | b, a ^ b, where(a, b, FALSE), where(a, TRUE, b), unary(Kind.NOT, a)))
        if self.chance(0.5):
            return binary(
                self.pick(COMPARISONS), self.position(scope, depth), self.position(scope, depth - 1)
            )
        type_ = self.pick((I32, I64, F32))
        return binary(self.pick(COMPARISONS), *[self.value(type_, scope, depth - 1) for _ in range(2)])

    def any_type(self):
        return self.pick((I32, I64, F32, F32, BOOL, self.pick(TYPES)))

    def expression(self):
        return self.value(self.any_type(), self.axes(), self.pick((2, 3, 4)))

    def op(self):
        """A few definitions and scatters, which read each other."""
        types = (F32, I32, self.pick(TYPES))
        self.readable.append(self.tensor(self.pick(types), (K + 2,), Role.INOUT))
        stages = []
        for number in range(self.pick((1, 2, 3))):
            axes = self.axes()
            if self.chance(0.35):
                target = self.pick(self.readable)
                place = tuple(self.subscript(axes, 1) for _ in target.shape)
                inside = (place[0] >= 0) & (place[0] < target.shape[0])
                condition = self.pick((TRUE, inside, self.condition(axes, 1)))
                value = self.value(target.type, axes, 2)
                stages.append(Stage(target, axes, place, value, is_scatter=True, condition=condition))
                continue
            value = self.value(self.pick(types), axes, 3)
            is_ragged = any(axis.hi.free for axis in axes)
            role = Role.INTERMEDIATE if is_ragged or self.chance(0.3) else Role.RESULT
            target = Tensor(f"t{number}", value.type, tuple(axis.hi for axis in axes), role, axes * is_ragged)
            stages.append(Stage(target, axes, axes, value))
            self.readable.append(target)
        results = tuple(tensor for tensor in self.readable if tensor.role is Role.RESULT)
        return Op("random", tuple(self.params), results, self.requires, tuple(stages))
