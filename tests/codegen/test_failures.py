"""A kernel that stops early releases its memory, which the driver checks; bad loop IR is refused."""

import numpy as np
import pytest

from qcc.codegen.source import print_source
from qcc.codegen.targets import TARGETS
from qcc.ir import loops
from qcc.ir.expr import const, dim, equal, intrinsic, minimum
from qcc.ir.types import F32, I32, I64
from tests.codegen.building import get, kernel, put
from tests.codegen.running import Call, Program, Toolchain

GENERIC = TARGETS["generic"]
OUT_OF_MEMORY = -1
ASKED = loops.Buffer("asked", I64)


@pytest.fixture(scope="module")
def call():
    """`asked` holds the check that is to fail and two sizes; it is overwritten on success."""
    kept, first, second = (loops.Buffer("room", I32) for _ in range(3))
    checks = [loops.If(equal(get(ASKED, 0), status), (loops.Fail(status),)) for status in (1, 2, 3, 4)]
    prepare = loops.Allocate(first, (const(9),)), loops.Allocate(kept, (const(9),), kept_slot=0), checks[0]
    run = (
        checks[1],
        loops.Allocate(first, (const(3),)),
        checks[2],
        loops.If(get(ASKED, 0) < 9, (loops.Allocate(second, (get(ASKED, 1), get(ASKED, 2))), checks[3])),
        put(ASKED, 0, const(-7)),
    )
    program = Program({"stops": kernel([ASKED], *run, prepare=prepare, kept_slots=1)}, GENERIC)

    def call(*asked, **options):
        ((status, _, (after,)),) = program.run([Call("stops", [np.int64(asked)], **options)])
        assert (after[0] == -7) == (status == 0)
        return status

    return call


@pytest.mark.parametrize("status", range(5))
def test_a_failed_check_is_returned(call, status):
    assert call(status, 1, 1) == status


@pytest.mark.parametrize("allowed", range(5))
def test_each_allocation_may_fail(call, allowed):
    assert call(0, 1, 1, allocations_allowed=allowed) == (0 if allowed == 4 else OUT_OF_MEMORY)


@pytest.mark.parametrize("sizes", [(1 << 31, 1 << 31), (1 << 62, 1), ((1 << 61) - 1, 1), (1 << 40, 1)])
def test_a_size_that_is_too_large_does_not_wrap(call, sizes):
    assert call(0, *sizes) == OUT_OF_MEMORY


def test_an_empty_array_fits_whatever_its_other_sizes(call):
    assert call(0, 1 << 62, 0) == 0


def test_room_that_is_claimed_in_a_loop_does_not_leak():
    """An outer tile's scratch is, if its size comes from the data. The driver fails on any leaked block."""
    turn, room = loops.Variable("turn", I64), loops.Buffer("room", I64)
    body = loops.Allocate(room, (turn.expr + 1,)), put(room, turn.expr, turn.expr), put(ASKED, 0, turn.expr)
    program = Program({"turns": kernel([ASKED], loops.For(turn, const(0), const(3), body))}, GENERIC)
    calls = [Call("turns", [np.int64([-7])], allocations_allowed=allowed) for allowed in (2, 3)]
    assert [(status, after[0]) for status, _, (after,) in program.run(calls)] == [(OUT_OF_MEMORY, 1), (0, 2)]


_OUTER, _REAL = loops.Variable("outer", I64), const(1, F32)


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (put(ASKED, 0, dim("N")), "DIM is not a primitive"),
        (
            loops.Let(loops.Variable("x", F32), minimum(_REAL, _REAL)),
            r"min_f32\(f32, f32\) is not a primitive",
        ),
        (put(ASKED, 0, intrinsic("vpdpbusd", I64, const(1))), "not a primitive of target generic"),
        (put(ASKED, 0, loops.Variable("stray", I64).expr), "stray is used where it is not declared"),
        (loops.Assign(_OUTER, get(ASKED, 0, vector=True)), "cannot hold"),
        (put(ASKED, 0, _REAL), "cannot write"),
        (put(ASKED, 0, get(ASKED, 0, vector=True)), "cannot write"),
        (loops.Outline("r", (loops.Assign(_OUTER, const(1)),)), "outer is assigned outside"),
        (loops.Outline("r", (loops.Fail(1),)), "neither fail nor allocate"),
    ],
)
def test_bad_loop_ir_is_refused(instruction, message):
    with pytest.raises(ValueError, match=message):
        print_source(
            {"bad": kernel([ASKED], loops.Let(_OUTER, const(0), mutable=True), instruction)}, GENERIC
        )


def test_a_symbol_must_be_a_c_name():
    with pytest.raises(ValueError, match="not a C name"):
        print_source({"a()": kernel([ASKED])}, GENERIC)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_fast_math_is_refused(compiler):
    with pytest.raises(AssertionError, match="need IEEE 754"):
        Toolchain(compiler, flags=("-ffast-math",)).assembly({"empty": kernel([ASKED])}, GENERIC)
