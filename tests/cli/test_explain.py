"""`qcc explain`."""

import re
import subprocess
from pathlib import Path

import qcc
from qcc.codegen.targets import TARGETS
from qcc.ir.machine import Specialization
from qcc.passes.pipeline import compile_op

ROWS, MATMULS = (Path(__file__).parents[2] / "examples" / name for name in ("rows.q", "matmuls.q"))
OPS = Path(__file__).with_name("ops.q")


def titles(text):
    return re.findall(r"^# (.*)", text, re.MULTILINE)


def test_it_opens_with_the_summary_then_the_schedule_the_ir_and_the_loops(command):
    status, out, _ = command("explain", MATMULS, "linear", "--target", "avx2", "--bind", "w,w_scale")
    kernels = qcc.load(MATMULS).__kernels__
    op, bound = kernels.op(kernels.instance("linear", {"X": "f32"})), frozenset({"w", "w_scale"})
    compilation = compile_op(op, TARGETS["avx2"].machine, Specialization(bound=bound))
    summary, schedule = compilation.explain(is_detailed=False), compilation.explain()
    title = "# linear<X = f32> bind(w, w_scale) on avx2"
    assert status == 0
    assert out.startswith(f"{title}\n\n{summary}\n\n## Schedule\n\n{schedule}\n\n## IR as written\n")
    assert out.index("\n## IR after ") < out.index("\n## Loop nest after build\n\nprepare:\n")
    assert "## Vector loops" not in out


def test_the_loop_nest_is_shown_after_each_pass(command):
    Path("ops.q").write_text(
        "op twice(x: f32[N]) -> (y: f32[N]) { y[n] = x[n] * 2.0 }\n"
        "op peaks(x: f32[N]) -> (y: f32[cdiv(N, 32)]) { y[b] = max[n in block(b, 32)](x[n]) }"
    )
    plain, blocked = (
        command("explain", "ops.q", name, "--show=loops", "--target=avx2").out for name in ("twice", "peaks")
    )
    assert plain.endswith("## Loop nest after peel\n\nThis pass changed nothing.\n")
    assert re.search(r"vector for n in .*:\n +y\[n\] = x\[n\] \* 2.0", plain)
    built, peeled = blocked.split("## Loop nest after peel")
    assert "; peel at " in built and "; peel at " not in peeled and "run:" in peeled


def test_the_vector_loops_are_shown_on_request(command):
    out = command("explain", MATMULS, "w8a8", "--target=avx512vnni", "--bind=w", "--show=vector").out
    assert re.findall("^## (.*)", out, re.MULTILINE) == ["Vector loops"]
    assert "vpdpbusd(" in out and "read<vector i32>(@" in out


def test_it_covers_each_op_and_export_of_the_file(command):
    out = command("explain", OPS, "--show", "summary", "--target", "generic").out
    ops = ["layer<X = f32>", "pick", "halve", "reverse"]
    exports = ["layer<X = f32> bind(w, w_scale)", *ops[1:]]
    assert titles(out) == [f"{name} on generic" for name in ops + exports]
    assert "##" not in out


def test_parameters_are_chosen(command, monkeypatch):
    monkeypatch.setenv("QCC_TARGET", "neon")
    out = command("explain", ROWS, "block_quant", "--set", "X=bf16, Q = e5m2", "--set", "B=0x20").out
    assert titles(out) == ["block_quant<X = bf16, Q = e5m2, B = 32> on neon"]
    assert "op block_quant(x: bf16[*T, K]) -> (y: e5m2[*T, K]" in out

    given, omitted = (
        command("explain", OPS, "dense", "--show=ir", *more).out for more in ([], ["--omit=bias"])
    )
    assert "bias[" in given.rpartition("## IR")[2].partition("{")[2]
    assert "bias[" not in omitted.rpartition("## IR")[2].partition("{")[2]


def test_an_op_with_no_usual_instance_asks_for_one(command):
    Path("ops.q").write_text("op low<X>(x: X[N]) -> (y: i32[N]) { y[n] = i32(x[n] & 1) }")
    assert command("explain", "ops.q") == (0, "# low is skipped: choose X with --set\n", "")
    assert command("explain", "ops.q", "low").status == 2
    assert titles(command("explain", "ops.q", "--set=X=u8", "--target=avx2").out) == ["low<X = u8> on avx2"]


def test_the_c_and_the_assembly_can_go_to_a_file(command):
    for part, file in (("c", "kernel.c"), ("assembly", "kernel.s")):
        out = command("explain", MATMULS, "w8a8", "--target=avx512vnni", "--bind=w", "--show", part).out
        assert "vpdpbusd" in out
        Path(file).write_text(out)
        subprocess.run(
            ["cc", "-fsyntax-only" if part == "c" else "-c", *TARGETS["avx512vnni"].flags, file], check=True
        )
