"""What the C compiler makes of the loops that matter."""

import pytest

from qcc.codegen.source import print_source
from qcc.codegen.targets import TARGETS
from qcc.ir import loops
from qcc.ir.expr import cast, fma, intrinsic
from qcc.ir.types import F32, I8, I32
from tests.codegen.assembly import inner_loops
from tests.codegen.building import get, kernel, length, loop, put
from tests.codegen.running import Toolchain


def tile(operation, type_, rows, vectors, lanes):
    """Build a microkernel: read the accumulators, add each row times each vector per step, write them."""
    factor = F32 if "fm" in operation else I32
    a, b, c = buffers = [loops.Buffer(*each) for each in (("a", factor), ("b", factor), ("c", type_))]
    sums = {(i, j): loops.Variable("sum", type_, True) for i in range(rows) for j in range(vectors)}
    places = {(i, j): length(2) * i + j * lanes for i, j in sums}

    def step(k):
        columns = [loops.Variable("column", factor, True) for _ in range(vectors)]
        for j, column in enumerate(columns):
            yield loops.Let(column, get(b, (k * vectors + j) * lanes, vector=True))
        for i in range(rows):
            row = loops.Variable("row", factor)
            yield loops.Let(row, get(a, length(1) * i + k))
            for j, column in enumerate(columns):
                total, factors = sums[i, j], (row.expr, column.expr)
                value = (
                    fma(*factors, total.expr)
                    if factor == F32
                    else intrinsic(operation, type_, total.expr, *factors)
                )
                yield loops.Assign(total, value)

    body = (
        *(loops.Let(total, get(c, places[at], vector=True), mutable=True) for at, total in sums.items()),
        loop(length(0), step, "k"),
        *(put(c, places[at], total.expr, vector=True) for at, total in sums.items()),
    )
    return kernel(buffers, loops.Outline("tile", body))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("name", "operation", "rows", "vectors", "cost"),
    [
        ("avx512vnni", "vpdpbusd", 6, 4, 1),
        ("avx512vnni", "vfmadd", 6, 4, 1),
        ("avx512", "vpmaddwd", 6, 4, 2),
        ("avxvnni", "vpdpbusd", 6, 2, 1),
        ("avx2", "vfmadd", 6, 2, 1),
        ("avx2", "vpmaddwd", 6, 2, 2),
        ("avx2", "vpmaddubsw", 6, 2, 2),
        ("neon", "sdot", 6, 4, 1),
        ("neon", "fmla", 6, 4, 1),
        ("neoni8mm", "smmla", 6, 4, 1),
        ("avx512bf16", "vdpbf16ps", 6, 4, 1),
    ],
)
def test_a_tile_stays_in_registers(compiler, name, operation, rows, vectors, cost):
    target, type_ = TARGETS[name], F32 if "fm" in operation or "bf16" in operation else I32
    kernels = {"tile": tile(operation, type_, rows, vectors, target.machine.lanes)}
    (inner,) = inner_loops(Toolchain.of(target, compiler).assembly(kernels, target))
    assert inner.count(operation) == rows * vectors
    assert (inner.spills, inner.copies) == ([], [])
    broadcasts = rows if operation == "smmla" else 0  # it cannot take a factor from one lane
    assert len(inner.vector_instructions) <= cost * rows * vectors + rows + vectors + broadcasts
    assert len(inner.instructions) - len(inner.vector_instructions) <= rows + 4


def test_a_tile_that_is_too_large_is_seen_to_spill():
    for name in ("avx2", "neon"):
        target = TARGETS[name]
        kernels = {"tile": tile("fma", F32, 9, 4, target.machine.lanes)}
        assert next(inner_loops(Toolchain.of(target).assembly(kernels, target))).spills


def test_avx_vnni_asks_for_its_own_encoding():
    target = TARGETS["avxvnni"]
    (inner,) = inner_loops(Toolchain.of(target).assembly({"tile": tile("vpdpbusd", I32, 2, 2, 8)}, target))
    assert sum(line.startswith("{vex} vpdpbusd") for line in inner.instructions) == 4


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("architecture", "opcodes"),
    [("x86_64", ("cvtdq2ps", "mulps", "minps", "cvtps2dq")), ("aarch64", ("scvtf v", "fmul v", "fcvtzs v"))],
)
def test_generic_is_vectorised(compiler, architecture, opcodes):
    source, out = buffers = [loops.Buffer(name, I8) for name in "ab"]

    def requantize(i):
        scaled = cast(F32, get(source, i * 4, vector=True)) * 0.3
        rounded = intrinsic("round_to_int", I32, intrinsic("lesser", F32, scaled, cast(F32, length(1))))
        return [put(out, i * 4, rounded, vector=True)]

    kernels = {"scale": kernel(buffers, loop(length(0), requantize))}
    (inner,) = inner_loops(Toolchain(compiler, architecture).assembly(kernels, TARGETS["generic"]))
    assert [inner.count(opcode) for opcode in opcodes] == [1] * len(opcodes)
    assert len(inner.instructions) < 32, inner.instructions


def test_a_file_holds_only_what_it_uses():
    source = print_source({"tile": tile("fma", F32, 1, 1, 16)}, TARGETS["avx512vnni"])
    assert "vfmadd" in source
    assert "vpdpbusd" not in source and "intrin.h" not in source
