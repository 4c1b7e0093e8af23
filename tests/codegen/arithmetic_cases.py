"""Every lane-wise primitive beside its meaning in NumPy: on scalars, on vectors, and on a mixture."""

import itertools
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from qcc.ir.expr import Kind, binary, bitcast, cast, const, fma, intrinsic, unary, unequal, where
from qcc.ir.types import BOOL, F32, I32, I64, Type
from tests.codegen.building import DTYPES, Case, buffers_for, get, kernel, length, loop, put, random_bits

COUNT = 2048
_FLOAT_EDGES = (
    *(0.0, 2.0**-149, 2.0**-126, 2.0**-25, 1.5 * 2.0**-24, 2.0**-14, 0.49999997, 0.5, 1.0, 1 + 2.0**-11, 1.5),
    *(2.5, 65504.0, 65519.996, 65520.0, 2.0**23 - 0.5, 2.0**23 + 1, 2.0**31 - 128),
    *(3.4028235e38, np.inf, np.nan),
)
# Just over a tie of f32, by less than an f64 can hold.
_ROUNDS_TWICE = (1 << 60) + (1 << 36) + 1


class Domain(NamedTuple):
    """The values of an operand: those of its type, through `fit`."""

    type: Type
    fit: Callable = lambda values: values


class Primitive(NamedTuple):
    name: str
    operands: tuple[Domain, ...]
    build: Callable
    meaning: Callable
    keeps_nans: bool = False
    is_lanewise: bool = True


def _edges(type_):
    if type_ == BOOL:
        return np.array([0, 1], np.int32)
    if type_ == F32:
        return np.array([sign * edge for edge in _FLOAT_EDGES for sign in (1, -1)], np.float32)
    edges = (0, 1, 2, 127, 0x7C00, 0x8000, 0x7F7F7F7F, 0x80808080, 1 << 31, 1 << 32, _ROUNDS_TWICE, type_.max)
    return np.array([value for edge in edges for value in (edge, ~edge)]).astype(DTYPES[type_])


def _samples(operands):
    """Each pair of edges of the first two operands, then random bits and random small numbers."""
    columns = []
    for position, (type_, fit) in enumerate(operands):
        edges, random = _edges(type_), np.random.default_rng(position)
        values = random_bits(edges.dtype, COUNT, seed=position).copy()
        values[::2] = random.normal(0, 4, COUNT // 2) * 2.0 ** random.integers(-8, 12, COUNT // 2)
        picks = np.arange(len(edges) ** min(len(operands), 2))
        picks = [picks, picks // len(edges), random.permutation(picks)][min(position, 2)]
        values[: len(picks)] = edges[picks % len(edges)]
        columns.append(fit(values & 1 if type_ == BOOL else values).astype(edges.dtype))
    return columns


def _nearest_f32(exact):
    """By way of an f64 that is rounded to odd."""
    near = np.float64(float(exact))
    if Fraction(near) != exact and not near.view(np.int64) & 1:
        near = np.nextafter(near, np.inf if exact > Fraction(near) else -np.inf)
    return np.float32(near)


@cache
def _fused_element(*bits):
    a, b, c = np.array(bits, np.uint32).view(np.float32).tolist()
    rough = a * b + c
    return _nearest_f32(Fraction(a) * Fraction(b) + Fraction(c)) if rough and np.isfinite(rough) else rough


def fused(*operands):
    return np.array(list(map(_fused_element, *(x.view(np.uint32).tolist() for x in operands))), np.float32)


def _integer_primitives(t):
    any_, count = Domain(t), Domain(t, lambda x: x & t.bits - 1)
    natural, positive = Domain(t, lambda x: x & t.max), Domain(t, lambda x: np.maximum(x & t.max, 1))
    for kind, meaning, operands in (
        *((kind, meaning, (any_, any_)) for kind, meaning in _BITWISE.items()),
        (Kind.MIN, np.minimum, (any_, any_)),
        (Kind.MAX, np.maximum, (any_, any_)),
        (Kind.SHL, operator.lshift, (any_, count)),
        (Kind.SHR, operator.rshift, (any_, count)),
        (Kind.FLOORDIV, operator.floordiv, (natural, positive)),
        (Kind.MOD, operator.mod, (natural, positive)),
    ):
        yield Primitive(f"{kind.name}_{t}", operands, partial(binary, kind), meaning)
    # Lanes past a row's end, and loops that never run, may hold any divisor.
    for kind in (Kind.FLOORDIV, Kind.MOD):
        yield Primitive(f"unused_{kind.name}_{t}", (any_, any_), partial(_unused, kind), lambda a, b: a * 0)


def _unused(kind, a, b):
    return where(unequal(b, 0) & unequal(b, -1), 0, where(unequal(a, a), binary(kind, a, b), 0))


_BITWISE = {Kind.AND: operator.and_, Kind.OR: operator.or_, Kind.XOR: operator.xor}
_BINARY = {
    **{Kind.ADD: operator.add, Kind.SUB: operator.sub, Kind.MUL: operator.mul},
    **{Kind.LT: operator.lt, Kind.LE: operator.le, Kind.EQ: operator.eq, Kind.NE: operator.ne},
}
FLOAT, WORD, FLAG = Domain(F32), Domain(I32), Domain(BOOL)


def _popcount(a):
    return sum(a >> bit & 1 for bit in range(8 * a.itemsize))


def _shared_primitives():
    for t in (I32, I64, F32):
        for kind, meaning in _BINARY.items():
            yield Primitive(f"{kind.name}_{t}", (Domain(t),) * 2, partial(binary, kind), meaning)
        for kind, meaning in ((Kind.NEG, np.negative), (Kind.ABS, np.abs)):
            yield Primitive(f"{kind.name}_{t}", (Domain(t),), partial(unary, kind), meaning, keeps_nans=True)
    for t in (I32, I64):
        yield Primitive(f"popcount_{t}", (Domain(t),), partial(unary, Kind.POPCOUNT), _popcount)
    for t in (BOOL, I32, I64, F32):
        yield Primitive(f"where_{t}", (FLAG, Domain(t), Domain(t)), where, np.where, keeps_nans=True)
    for name, t, zero in (("i32", I32, 0), ("f32", F32, 0.0), ("negative", F32, -0.0)):
        build, meaning = (lambda mask, a, f=f, zero=zero: f(mask, a, zero) for f in (where, np.where))
        yield Primitive(f"where_else_zero_{name}", (FLAG, Domain(t)), build, meaning, keeps_nans=True)
    for kind, meaning in _BITWISE.items():
        yield Primitive(f"{kind.name}_bool", (FLAG, FLAG), partial(binary, kind), meaning)
    for kind in (Kind.EQ, Kind.NE):
        build, meaning = (lambda a, b, f=f: f(a & b, 0) for f in (partial(binary, kind), _BINARY[kind]))
        yield Primitive(f"{kind.name}_of_and", (WORD, WORD), build, meaning)
    yield Primitive("not", (FLAG,), partial(unary, Kind.NOT), np.logical_not)
    for source, t in ((FLAG, I32), (WORD, I64), (WORD, F32), (Domain(I64), F32)):
        yield Primitive(
            f"{t}_from_{source.type}", (source,), partial(cast, t), partial(np.asarray, dtype=DTYPES[t])
        )
    yield Primitive("i32_from_i64", (Domain(I64, np.int32),), partial(cast, I32), np.int32)
    yield Primitive("as_i32", (FLOAT,), partial(bitcast, I32), lambda a: a.view(np.int32))
    yield Primitive("as_f32", (WORD,), partial(bitcast, F32), lambda a: a.view(np.float32), keeps_nans=True)


def _float_primitives():
    yield Primitive("div", (FLOAT, FLOAT), operator.truediv, operator.truediv)
    for kind, meaning in (
        (Kind.SQRT, np.sqrt),
        (Kind.FLOOR, np.floor),
        (Kind.CEIL, np.ceil),
        (Kind.ROUND, np.rint),
    ):
        yield Primitive(kind.name, (FLOAT,), partial(unary, kind), meaning)
    for name, formula in {
        "fma": lambda f, a, b, c: f(a, b, c),
        "fma_of_negated_a": lambda f, a, b, c: f(-a, b, c),
        "fma_of_negated_b": lambda f, a, b, c: f(a, -b, c),
        "fma_of_negated_c": lambda f, a, b, c: f(a, b, -c),
        "error_of_product": lambda f, a, b: f(a, b, -(a * b)),
        # Compilers have been seen to get these wrong: by contracting, or in the sign of a zero.
        "product_then_sum": lambda f, a, b, c: a * b + c,
        "negated_fma": lambda f, a, b: -f(a, b, -(a * b)),
        "fma_times_minus_one": lambda f, a, b: f(a, b, -(a * b)) * -1.0,
        "zero_minus_size": lambda f, a: 0.0 - (abs(a) if f is fused else unary(Kind.ABS, a)),
    }.items():
        operands = (FLOAT,) * (formula.__code__.co_argcount - 1)
        yield Primitive(name, operands, partial(formula, fma), partial(formula, fused))
    yield Primitive("zero_minus_int", (WORD,), lambda a: 0.0 - cast(F32, a), lambda a: 0 - np.float32(a))
    yield Primitive(
        "zero_minus_flag", (FLAG,), lambda a: 0.0 - cast(F32, cast(I32, a)), lambda a: 0 - np.float32(a)
    )
    # (1 + u) * (1 - u) + c lies just under a tie, by less than an f64 can hold.
    steps = np.arange(COUNT) % 16 * 2.0**-23
    near_tie = (Domain(F32, lambda _: 1 + steps), Domain(F32, lambda _: 1 - steps))
    yield Primitive(
        "fma_near_a_tie", (*near_tie, Domain(F32, lambda _: 2.0**24 + 2 + steps * 2**24)), fma, fused
    )


def intrinsic_case(name, type_, operands, meaning, keeps_nans=False):
    return Primitive(name, operands, partial(intrinsic, name, type_), meaning, keeps_nans)


def _intrinsics():
    fitting = Domain(F32, lambda x: np.where(abs(x) < 2.0**31, x, -(2.0**31)))
    yield intrinsic_case("lesser", F32, (FLOAT, FLOAT), lambda a, b: np.where(a < b, a, b), keeps_nans=True)
    yield intrinsic_case("greater", F32, (FLOAT, FLOAT), lambda a, b: np.where(a > b, a, b), keeps_nans=True)
    yield intrinsic_case("round_to_int", I32, (fitting,), np.rint)
    yield intrinsic_case("truncate_to_int", I32, (fitting,), np.trunc)
    nans = Domain(F32, lambda x: (x.view(np.int32) | 0x7F800001).view(np.float32))
    for name in ("round_to_int", "truncate_to_int"):
        yield Primitive(
            f"{name}_of_nan", (nans,), lambda a, name=name: intrinsic(name, I32, a) & 0xFFFF, lambda _: 0
        )
    yield intrinsic_case("half_to_float", F32, (WORD,), lambda a: np.uint16(a).view(np.float16))
    short_nans = Domain(F32, lambda x: np.where(x == x, x, np.copysign(np.float32(np.nan), x)))
    yield intrinsic_case("float_to_half", I32, (short_nans,), lambda a: np.float16(a).view(np.uint16))
    count = Domain(I32, lambda x: x & 31)
    yield intrinsic_case(
        "shift_right_unsigned", I32, (WORD, count), lambda a, b: np.uint32(a) >> np.uint32(b)
    )
    yield intrinsic_case(
        "spread_bytes", I32, (WORD,), lambda a: np.uint16(np.uint16(a).view(np.uint8)).view(np.int32)
    )
    table = random_bits(np.int32, 4)
    yield Primitive(
        "lookup_bytes",
        (Domain(I32, lambda x: x & 0x0F0F0F0F),),
        lambda a: intrinsic("lookup_bytes", I32, a, *(const(word, I32) for word in table)),
        lambda a: table.view(np.uint8)[a.view(np.uint8)].view(np.int32),
    )


def _forms(arity):
    """For each operand: `v`ector, `s`calar or `c`onstant."""
    mixed = ("v" * at + form + "v" * (arity - at - 1) for at in range(arity) for form in "sc" if arity > 1)
    return ["s" * arity, "v" * arity, *mixed, *(["sc", "cs"] if arity == 2 else [])]


def _operand(form, type_, buffer, values, offset, lanes):
    """An operand's expression, and the value that each element sees."""
    if form == "c":
        chosen = values[-2 if type_ == F32 else -1]
        return const(chosen, type_), np.full_like(values, chosen)
    value = get(buffer, offset, vector=form == "v")
    seen = values if form == "v" else values[::lanes].repeat(lanes)
    return unequal(value, 0) if type_ == BOOL else value, seen


def _case(primitive, lanes):
    inputs, forms = _samples(primitive.operands), _forms(len(primitive.operands))
    forms = [form for form in forms if primitive.is_lanewise or "v" in form]
    type_ = primitive.build(*(const(0, domain.type) for domain in primitive.operands)).type
    expected = np.zeros((len(forms), COUNT), DTYPES.get(type_, np.int32))
    *sources, out = buffers = buffers_for(*inputs, expected)

    def writes(is_vector, counter):
        step = lanes if is_vector else 1
        for at, form in enumerate(forms):
            if ("v" in form) == is_vector:
                parts = zip(
                    form, [domain.type for domain in primitive.operands], sources, inputs, strict=True
                )
                operands, values = zip(
                    *(_operand(*part, counter * step, step) for part in parts), strict=True
                )
                expected[at] = primitive.meaning(*values)
                yield put(out, counter * step + at * COUNT, primitive.build(*operands), vector=is_vector)

    body = loop(length(0), partial(writes, False)), loop(length(0) // lanes, partial(writes, True))
    return Case(kernel(buffers, *body), [*inputs, np.zeros_like(expected)], expected, primitive.keeps_nans)


def cases_of(primitives, lanes):
    with np.errstate(all="ignore"):
        return {primitive.name: _case(primitive, lanes) for primitive in primitives}


def arithmetic_cases(lanes):
    groups = (*map(_integer_primitives, (I32, I64)), _shared_primitives(), _float_primitives(), _intrinsics())
    return cases_of(itertools.chain(*groups), lanes)
