"""`qcc bench`. What is counted is tested exactly, and what is timed only for sense."""

import json
import re
import sys
from pathlib import Path

import pytest

import qcc
from qcc.bench.inputs import ordinary_codes
from qcc.bench.limits import _probes
from qcc.bench.sizes import choose_sizes
from qcc.bench.work import Work, count_work
from qcc.codegen.targets import TARGETS
from qcc.jit.targets import named_target
from tests.targets import runnable

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAM = f"""
use "{EXAMPLES / "rows.q"}"
use "{EXAMPLES / "matmuls.q"}"
op scores(q: f32[T, D], keys: f16[L, D], pos: i32[T]) -> (y: f32[T]) {{
    length[t] = pos[t] + 1
    s[t, j in 0..length[t]] = dot[d](q[t, d], keys[j, d])
    y[t] = max[j](s[t, j])
}}
op lookup(table: i4[V, D], ids: i32[T], shift: f32[D] = 0) -> (y: f32[T, D]) {{
    y[t, d] = table[ids[t], d] + shift[d]
}}
op heads(x: f32[W], count: u8, size: i32) -> (y: f32[W]) {{
    require W == 3 * count * size and count % 7 == 0
    y[w] = x[w]
}}
op chance(p: f32) -> (y: f32) {{
    require p < 1
    y = p
}}
"""
NEGATE = """
op negate(x: f32[N]) -> (y: f32[N]) {
    require N % 3 == 0
    y[n] = -x[n]
}
op put(inout cache: i8[L], pos: i32[1], new: i8[S]) { cache[pos[0] + s] = new[s] }
op tiled<B>(x: i32[N, B]) -> (y: i32[N]) { y[n] = sum[b](x[n, b]) }
"""


def instance(name, **statics):
    kernels = qcc.compile(PROGRAM).__kernels__
    return kernels.op(kernels.instance(name, statics))


def work(op, bound=(), omitted=(), **given):
    sizes = choose_sizes(op, given)
    return count_work(op, next(ordinary_codes(op, sizes)), sizes, frozenset(bound), frozenset(omitted))


def test_open_sizes_meet_the_requires():
    assert choose_sizes(instance("w8a8"), {}) == {"M": 1024, "K": 1024, "N": 1024}
    assert choose_sizes(instance("w8a8"), {"K": 4096, "N": 4096})["M"] == 256
    assert choose_sizes(instance("q4_0_linear"), {"K": 576})["B"] == 18
    assert choose_sizes(instance("q4_0_linear"), {"B": 5})["K"] == 160
    sizes = choose_sizes(instance("heads"), {})
    assert sizes["W"] == 3 * sizes["count"] * sizes["size"] and sizes["count"] in range(7, 256, 7)
    with pytest.raises(qcc.ArgumentError, match="for K=33, B="):
        choose_sizes(instance("q4_0_linear"), {"K": 33})


def test_a_require_that_no_size_can_meet_does_not_ask_for_one():
    with pytest.raises(qcc.ArgumentError, match="requires p < 1, but a scalar is timed at its default"):
        choose_sizes(instance("chance"), {})


def test_a_matmul_has_2mnk_operations_and_each_byte_once():
    read = 3 * 7 * 4 + 5 * 7 + 5 * 4 + 5 * 4
    assert work(instance("linear", X="f32"), M=3, N=5, K=7) == Work(2 * 3 * 5 * 7, 0, read, 3 * 5 * 4)
    assert work(instance("q4_0_linear"), ["w"], M=1, N=5, K=64) == Work(2 * 5 * 64, 0, 256 + 5 * 2 * 18, 20)


def test_a_norm_counts_each_operation_where_it_varies_and_none_that_bind_does():
    op = instance("quant_rms_norm", X="f16")
    assert work(op, T=10, H=100) == Work(0, 7 * 1000 + 3 * 10, 2 * 1200, 1000)
    assert work(instance("swiglu_quant"), ["x"], T=10, W=100).other == 10 * 50  # the division by a result


def test_ragged_ranges_gathers_and_scatters_count_what_they_touch():
    assert work(instance("scores"), T=2, D=8, L=1000, pos=9) == Work(0, 2 * 2 * 10 * 8, 64 + 160 + 8, 8)
    assert work(instance("scores"), T=2, D=8, L=11).other == 2 * (6 + 11) * 8
    assert work(instance("lookup"), omitted=["shift"], V=1000, D=8, T=3) == Work(0, 24, 12 + 12, 96)
    assert work(instance("cache_append"), B=2, H=3, L=1000, D=8, S=1).written == 2 * 3 * 8


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_has_a_probe_for_each_dot_instruction(name):
    target = named_target(runnable(name))
    assert all(_probes(target).address(f"peak_{dot.name}") for dot in target.machine.dots)


def test_the_table_and_the_roofline(command):
    Path("ops.q").write_text(NEGATE)
    status, out, err = command("bench", "ops.q", "--size=N=0,N=3000,L=64,S=8", "--seconds=0", "--plot=p.svg")
    assert (status, err) == (0, "tiled is skipped: choose B with --set\n")
    assert re.search(rf", {qcc.targets()[0]}, \d+ threads?\nlimits: memory \d+ GB/s; f32 \d+, ", out)
    rows = re.findall(r"\n  (\S+) +[\d,.]+ us +[\d.]+ GB/s +[\d.]+ GOP/s +\d+% of ", out)
    assert rows == ["N=0", "N=3000", "L=64,S=8"]
    assert "negate, N=3000: " in Path("p.svg").read_text()


def test_json_holds_the_results_that_could_be_had(command):
    words = ["--bind=w", "--size=M=64,N=64,K=64,K=33", "--threads=1", "--target=generic", "--seconds=0.01"]
    status, out, err = command("bench", EXAMPLES / "matmuls.q", "q4_0_linear", *words, "--json")
    assert status == 1 and "for K=33" in err
    report = json.loads(out)
    assert (report["format"], report["target"], report["threads"]) == (1, "generic", 1)
    (result,) = report["results"]
    assert (result["op"], result["sizes"]) == ("q4_0_linear bind(w)", {"M": 64, "K": 64, "N": 64, "B": 2})
    assert (result["operations"], result["instruction"]) == (2 * 64**3, "dot_pairs")
    peak = report["limits"]["operations_per_second"]["dot_pairs"]
    assert result["share"] * result["seconds"] >= 0.999 * result["operations"] / peak > 0


def test_a_plot_without_matplotlib_names_the_fix(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, out, err = command("bench", EXAMPLES / "rows.q", "--plot")
    assert (status, out) == (1, "") and "pip install matplotlib" in err


def test_a_loop_counts_each_round():
    kernels = qcc.compile("""op f(inout y: f32[T], x: f32[N]) {
        for i in 0..N {
            e[k in 0..i32(y[0])] = x[i]
            y[t] = y[t] * y[t] + x[i]
        }
    }""").__kernels__
    assert work(kernels.op(kernels.instance("f", {})), T=3, N=5) == Work(0, 2 * 3 * 5, 32, 12)
