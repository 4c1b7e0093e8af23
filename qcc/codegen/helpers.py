"""The C functions that printed code calls, each with a portable body that works lane by lane."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from qcc.codegen.intrinsics import Intrinsic, intrinsics_of
from qcc.codegen.target import Target
from qcc.ir.types import BOOL, F32, I32, I64, Type

SCALAR_TYPES: dict[Type, str] = {BOOL: "_Bool", I32: "int32_t", I64: "int64_t", F32: "float"}
EACH_LANE = "for (int i = 0; i < QCC_LANES; i++)"


class Helper(NamedTuple):
    result: str
    name: str
    parameters: str
    body: str  # an expression, or statements
    is_small: bool = True  # always inlined


def c_type(type_: Type, is_vector: bool) -> str:
    return f"vec_{type_}" if is_vector else SCALAR_TYPES[type_]


def lane(target: Target, name: str, type_: Type) -> str:
    """Return lane `i` of a vector, as a scalar of its type."""
    if type_ == BOOL:
        return f"({name} >> i & 1)" if target.has_mask_registers else f"({name}[i] != 0)"
    return f"{name}[i]" if type_ == F32 else f"({SCALAR_TYPES[type_]}){name}[i]"


def by_lanes(target: Target, type_: Type, value: str) -> str:
    """Return a body that returns the vector whose lane `i` is `value`."""
    step = f"r[i] = {value}"
    if type_ == BOOL:
        step = f"r |= ({value}) << i" if target.has_mask_registers else f"r[i] = -({value})"
    return f"RESULT r = {{0}};\n{EACH_LANE} {step};\nreturn r;"


def _intrinsic_helpers(target: Target, intrinsic: Intrinsic) -> Iterator[Helper]:
    yield _vector_helper(target, intrinsic)
    if not intrinsic.is_lanewise:
        return
    scalars = ", ".join(f"{c_type(type_, False)} {name}" for name, type_ in intrinsic.operands)
    result, is_small = c_type(intrinsic.result, False), intrinsic.meaning.count(";") < 4
    yield Helper(result, f"qcc_{intrinsic.name}", scalars, intrinsic.meaning, is_small)
    for name, _ in intrinsic.operands:
        if intrinsic.vector_helper(name) in target.templates:
            yield _vector_helper(target, intrinsic, name)


def _vector_helper(target: Target, intrinsic: Intrinsic, scalar: str = "") -> Helper:
    """Return the helper for vectors, or its variant for when the operand `scalar` is a scalar."""
    scalars = (*intrinsic.uniform, scalar)
    parameters = ", ".join(f"{c_type(t, name not in scalars)} {name}" for name, t in intrinsic.operands)
    lanes = ", ".join(name if name in scalars else lane(target, name, t) for name, t in intrinsic.operands)
    each = by_lanes(target, intrinsic.result, f"qcc_{intrinsic.name}({lanes})")
    body = each if intrinsic.is_lanewise else intrinsic.meaning
    return Helper(c_type(intrinsic.result, True), intrinsic.vector_helper(scalar), parameters, body, False)


def _splats(target: Target) -> Iterator[Helper]:
    copies = f"(RESULT){{{', '.join('a' * target.machine.lanes)}}}"
    for type_ in (I32, I64, F32):
        yield Helper(f"vec_{type_}", f"vec_splat_{type_}", f"{SCALAR_TYPES[type_]} a", copies)
    everywhere = "-a" if target.has_mask_registers else "(vec_bool)vec_splat_i32(-a)"
    yield Helper("vec_bool", "vec_splat_bool", "_Bool a", everywhere)


def _horizontal_reduction(reduction: str, type_: Type) -> Helper:
    scalar = SCALAR_TYPES[type_]
    combine = "add" if reduction == "sum" else reduction
    combined = "a[i] + a[i + half]" if type_ == F32 else f"qcc_{combine}_{type_}(a[i], a[i + half])"
    body = (
        "for (int half = QCC_LANES / 2; half > 0; half /= 2)\n"
        f"    for (int i = 0; i < half; i++) a[i] = {combined};\n"
        "return a[0];"
    )
    return Helper(scalar, f"vec_{reduction}_across_{type_}", f"vec_{type_} a", body, is_small=False)


def _cross_lane_helpers(target: Target) -> Iterator[Helper]:
    yield _horizontal_reduction("sum", F32)
    yield from (
        _horizontal_reduction(reduction, type_) for type_ in (I32, I64) for reduction in ("sum", "min", "max")
    )
    for type_ in (I32, I64, F32):
        body = by_lanes(target, type_, "a[from[i] % QCC_LANES]")
        yield Helper(f"vec_{type_}", f"vec_permute_{type_}", f"vec_{type_} a, vec_i32 from", body, False)
    body = f"_Bool r = 0;\n{EACH_LANE} r |= {lane(target, 'mask', BOOL)};\nreturn r;"
    yield Helper("_Bool", "vec_any", "vec_bool mask", body, is_small=False)
    body = by_lanes(target, BOOL, "first <= i && i < end")
    yield Helper("vec_bool", "vec_span", "int64_t first, int64_t end", body, is_small=False)


def arithmetic_helpers(target: Target) -> Iterator[Helper]:
    for intrinsic in intrinsics_of(target.machine).values():
        yield from _intrinsic_helpers(target, intrinsic)
    yield from _splats(target)
    yield from _cross_lane_helpers(target)
