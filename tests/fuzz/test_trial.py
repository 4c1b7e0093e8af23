"""The rig against kernels written by hand, each with one fault."""

import os
from functools import cache, partial

import pytest

from qcc.frontend import parse
from qcc.fuzz import guest
from qcc.fuzz.host import NativeHost
from qcc.fuzz.inputs import draw_samples
from qcc.fuzz.isolation import environment, isolated
from qcc.fuzz.trial import Callee, trial
from qcc.ir.machine import Specialization
from qcc.ir.resources import runtime_folder
from qcc.jit.toolchain import find_compiler
from tests.tools import need_arm

COPY = "op f(x: i32[M, K]) -> (y: i32[M, K]) { y[m, k] = x[m, k] }"
PRELUDE = """
#define X(m, k) ((volatile int32_t *)a[0].data)[(m) * a[0].stride[0] + (k)]
#define Y(m, k) ((volatile int32_t *)a[1].data)[(m) * a[1].stride[0] + (k)]
#define M a[0].shape[0]
#define K a[0].shape[1]
#define EACH for (int64_t m = 0; m < M; m++) for (int64_t k = 0; k < K; k++)
#define COPY EACH Y(m, k) = X(m, k);
static void last_wins(void *slot, int64_t task, int64_t worker) { *(int64_t *)slot = task; }
"""
KERNELS = {
    "right": ("COPY", None),
    "reads_past_the_end": ("COPY if (M) X(M - 1, K);", "crash"),
    "reads_before_the_start": ("COPY if (M) X(0, -1);", "crash"),
    "drops_a_tail": ("EACH if (k < K / 16 * 16 || X(m, k)) Y(m, k) = X(m, k);", "mismatch"),
    "ignores_strides": ("EACH Y(m, k) = X(a[0].stride[0] > K ? 0 : m, k);", "mismatch"),
    "writes_between_rows": ("COPY if (M > 1 && K && a[1].stride[0] > K) Y(0, K) = 0;", "memory"),
    "writes_its_input": ("COPY EACH X(m, k) = 7;", "memory"),
    "leaks": ("COPY c->allocate(c->user, 64);", "memory"),
    "trusts_new_memory": (
        "int32_t *p = c->allocate(c->user, 64); EACH Y(m, k) = X(m, k) + *p; c->release(c->user, p);",
        "mismatch",
    ),
    "needs_tasks_in_order": (
        "int64_t t = 7; if (c->threads > 1) c->parallel_for(c->user, last_wins, &t, 8, 2);"
        "EACH Y(m, k) = X(m, k) + t - 7;",
        "mismatch",
    ),
    "needs_a_large_cache": ("EACH Y(m, k) = X(m, k) + (c->l2_bytes < 99999);", "mismatch"),
    "fails_for_nothing": ("return 1;", "bounds"),
    "never_ends": ("for (volatile int forever = 1; forever;) {}", "hang"),
    "right_after_the_others": ("COPY", None),
}


@pytest.fixture(scope="module", params=["native", "qemu"])
def findings(request):
    source = (runtime_folder() / "qcc_abi.h").read_text() + PRELUDE
    for name, (body, _) in KERNELS.items():
        source += (
            f"int {name}_run(const qcc_context *c, const qcc_tensor *a, void **kept) {{ {body} return 0; }}\n"
        )
    if request.param == "native":
        host = cache(partial(NativeHost, find_compiler().build_library(source)))
    else:
        need_arm()
        guest.driver()
        host = cache(
            partial(guest.GuestHost, guest.cross_compiler(find_compiler()).build_library(source), 0.05)
        )
    op = parse(COPY).instantiate("f", {})
    samples = draw_samples(op, 40)

    def task(name):
        return lambda: trial(Callee(op, Specialization(), name, [("bounds", "")], 0), host(), samples, 0)

    # Only what never ends gets a short limit: making the host counts against it too.
    ending = [name for name in KERNELS if KERNELS[name][1] != "hang"]
    found = dict(zip(ending, isolated(list(map(task, ending))), strict=True))
    return found | {name: isolated([task(name)], seconds=2)[0] for name in KERNELS.keys() - ending}


@pytest.mark.parametrize("name", KERNELS)
def test_each_fault_is_a_finding_of_its_kind(findings, name):
    assert (findings[name] and findings[name].kind) == KERNELS[name][1]


def test_the_environment_is_put_back(monkeypatch):
    monkeypatch.setenv("CC", "mine")
    before, variables = dict(os.environ), {"CC": "other", "QCC_NEW": "1"}
    with environment(variables):
        assert os.environ == before | variables
    assert os.environ == before
