"""Every primitive and instruction of the loop IR gives NumPy's bits, with every template and compiler."""

from dataclasses import replace
from functools import cache

import pytest

from qcc.codegen.targets import TARGETS
from qcc.jit.targets import named_target
from tests.codegen.arithmetic_cases import arithmetic_cases
from tests.codegen.building import assert_same_bits
from tests.codegen.control_cases import control_cases
from tests.codegen.machine_cases import machine_cases
from tests.codegen.memory_cases import memory_cases
from tests.codegen.running import HOST, SANITIZERS, Call, Program, Toolchain


@cache
def common_cases(lanes):
    return arithmetic_cases(lanes) | memory_cases(lanes) | control_cases(lanes)


def check(cases, target, toolchain=None):
    program = Program({name: case.kernel for name, case in cases.items()}, target, toolchain)
    outcomes = program.run([Call(name, case.arrays, threads=3) for name, case in cases.items()])
    for (name, case), outcome in zip(cases.items(), outcomes, strict=True):
        assert outcome.status == 0, name
        assert_same_bits(outcome.arrays[-1], case.expected, name, case.keeps_nans)


def distinct(names):
    """Keep the least demanding of the targets that differ only in their optional intrinsics."""

    def without_dots(target):
        names = [name for dot in target.machine.dots for name in (dot.name, dot.widen)]
        dots = tuple(f"vec_{name}" for name in (*names, *target.machine.intrinsics))
        return target.machine.lanes, frozenset(
            item for item in target.templates.items() if not item[0].startswith(dots)
        )

    return list({without_dots(named_target(name)): name for name in names}.values())


EMULATED = [f"{name}:emulated" for name in TARGETS]


@pytest.mark.parametrize(
    ("name", "compiler"),
    [(name, "gcc") for name in distinct([*TARGETS, *EMULATED])]
    + [(name, "clang") for name in distinct(TARGETS)],
)
def test_primitives(name, compiler):
    target = named_target(name)
    check(common_cases(target.machine.lanes), target, Toolchain.of(target, compiler))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", [*TARGETS, *EMULATED])
def test_the_intrinsics_of_each_machine(name, compiler):
    target = named_target(name)
    check(machine_cases(target.machine), target, Toolchain.of(target, compiler))


def test_avx_vnni_in_its_avx512_encoding():
    """Few CPUs have both, so this runs the same text on many more."""
    target, wide = TARGETS["avxvnni"], TARGETS["avx512vnni"]
    templates = {
        name: body.replace("%{vex%} ", "") for name, body in target.templates.items() if "vpdp" in name
    }
    assert templates.items().isdisjoint(target.templates.items())
    target = replace(
        wide, machine=target.machine, templates=target.templates | templates, has_mask_registers=False
    )
    check(machine_cases(target.machine), target)


def test_generic_on_another_architecture():
    target = TARGETS["generic"]
    toolchain = Toolchain(architecture="aarch64" if HOST == "x86_64" else "x86_64")
    check(common_cases(target.machine.lanes) | machine_cases(target.machine), target, toolchain)


def test_sanitizers_find_nothing():
    """Emulation, since they cannot see into assembly."""
    target = TARGETS["avx2"].emulated()
    check(
        common_cases(target.machine.lanes) | machine_cases(target.machine),
        target,
        Toolchain(flags=SANITIZERS),
    )
